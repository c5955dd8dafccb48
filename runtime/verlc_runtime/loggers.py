"""Sending metrics to experiment trackers. One that cannot work is reported and left out, and the run goes on."""

import json
import netrc
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from verlc.recipe.model import Recipe
from verlc_runtime.failures import cause
from verlc_runtime.runs.records import ValidationSample

Samples = Sequence[ValidationSample]


class Logger(Protocol):
    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None: ...

    def close(self) -> None: ...


class File:
    """One line a step, in the form that upstream's file logger writes."""

    def __init__(self, recipe: Recipe, run: Path) -> None:
        self._file = (run / "log.jsonl").open("a", buffering=1, encoding="utf-8")

    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None:
        self._file.write(json.dumps({"step": step, "data": metrics}) + "\n")

    def close(self) -> None:
        self._file.close()


class TensorBoard:
    def __init__(self, recipe: Recipe, run: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer: Any = SummaryWriter(os.environ.get("TENSORBOARD_DIR") or run / "tensorboard")

    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)
        if samples:
            # Indented, because TensorBoard reads text as Markdown.
            self._writer.add_text("val/generations", "    " + _as_text(samples).replace("\n", "\n    "), step)

    def close(self) -> None:
        self._writer.close()


class Wandb:
    def __init__(self, recipe: Recipe, run: Path) -> None:
        import wandb

        self._table: Any = wandb.Table
        name, config = recipe.name or run.name, _settings(recipe)
        self._run = wandb.init(project=recipe.logging.project, name=name, group=run.name, dir=run, config=config)

    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None:
        rows = [[sample.prompt, sample.response, sample.score] for sample in samples]
        table = {"val/generations": self._table(["input", "output", "score"], rows)} if rows else {}
        self._run.log({**metrics, **table}, step=step)

    def close(self) -> None:
        self._run.finish()


class Mlflow:
    def __init__(self, recipe: Recipe, run: Path) -> None:
        from mlflow import MlflowClient

        self._client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{run.absolute()}/mlflow.db")
        project = recipe.logging.project
        known = self._client.get_experiment_by_name(project)
        artifacts = None if os.environ.get("MLFLOW_TRACKING_URI") else (run.absolute() / "mlflow").as_uri()
        experiment = known.experiment_id if known else self._client.create_experiment(project, artifacts)
        self._id = self._client.create_run(experiment, run_name=recipe.name or run.name).info.run_id

    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        # MLflow refuses `@` in a name.
        entries = [Metric(name.replace("@", "_at_"), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, entries)
        if samples:
            self._client.log_text(self._id, _as_text(samples), f"generations/step-{step}.txt")

    def close(self) -> None:
        self._client.set_terminated(self._id)


class Swanlab:
    def __init__(self, recipe: Recipe, run: Path) -> None:
        import swanlab

        self._swanlab: Any = swanlab
        names = {"project": recipe.logging.project, "experiment_name": recipe.name or run.name}
        self._swanlab.init(**names, config=_settings(recipe), logdir=str(run / "swanlab"))

    def log(self, step: int, metrics: Mapping[str, float], samples: Samples) -> None:
        text = {"val/generations": self._swanlab.Text(_as_text(samples))} if samples else {}
        self._swanlab.log({**metrics, **text}, step=step)

    def close(self) -> None:
        self._swanlab.finish()


LOGGERS: dict[str, Callable[[Recipe, Path], Logger]] = {
    "file": File,
    "mlflow": Mlflow,
    "swanlab": Swanlab,
    "tensorboard": TensorBoard,
    "wandb": Wandb,
}


def _settings(recipe: Recipe) -> dict[str, Any]:
    """A reward's arguments stay here, because they are where a judge's key would be."""
    return recipe.model_dump(exclude={"reward": {"kwargs"}})


def _as_text(samples: Samples) -> str:
    return "\n\n".join(f"input: {one.prompt}\noutput: {one.response}\nscore: {one.score:g}" for one in samples)


def _obstacle(name: str) -> str | None:
    """Found without the network, and without asking anyone to type a key."""
    if name != "file" and not find_spec(name):
        return f"it is not installed; run `pip install '.[{name}]'` in a clone of verlc"
    prefix = name.upper()
    stays_here = os.environ.get(f"{prefix}_MODE", "online") not in ("online", "cloud", "shared")
    if name not in ("wandb", "swanlab") or stays_here or os.environ.get(f"{prefix}_API_KEY") or _has_login(name):
        return None
    return f"it is not logged in; run `{name} login`, or set {prefix}_API_KEY or {prefix}_MODE=offline"


def _has_login(name: str) -> bool:
    if name == "swanlab":
        return any((folder / ".swanlab" / ".netrc").is_file() for folder in (Path.cwd(), Path.home()))
    with suppress(OSError, netrc.NetrcParseError):
        host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False


class Loggers:
    def __init__(self, recipe: Recipe, warn: Callable[[str], None]) -> None:
        """Only checks them: they start once there is a run folder."""
        self._recipe, self._warn = recipe, warn
        self._open: dict[str, Logger] = {}
        self._usable = []
        for name in filter(LOGGERS.__contains__, dict.fromkeys(recipe.logging.to)):
            if obstacle := _obstacle(name):
                warn(f"not logging to {name}: {obstacle}")
            else:
                self._usable.append(name)

    def start(self, run: Path) -> None:
        for name in self._usable:
            try:
                self._open[name] = LOGGERS[name](self._recipe, run)
            except Exception as error:
                self._warn(f"not logging to {name}: {cause(error)}")

    def log(self, step: int, metrics: Mapping[str, float | None], samples: Samples = ()) -> None:
        known = {name: value for name, value in metrics.items() if value is not None}
        for name, logger in self._open.items():
            try:
                logger.log(step, known, samples)
            except Exception as error:
                self._warn(f"{name} missed step {step}: {cause(error)}")

    def close(self) -> None:
        for name, logger in self._open.items():
            try:
                logger.close()
            except Exception as error:
                self._warn(f"{name} did not finish cleanly: {cause(error)}")
