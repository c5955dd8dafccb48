"""Each logger against its real library, writing to local files."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.runtime.workspace import QUESTIONS, verl_row, write_jsonl
from verlc_runtime import loggers
from verlc_runtime.failures import WorkerLostError
from verlc_runtime.trainer.checkpointing import CheckpointManager

VALIDATED = "validation={data: [rows.jsonl], logged_samples: 1}"
SCORE = "critic/score/mean"
STAY_HERE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "SWANLAB_MODE": "offline",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture(autouse=True)
def _no_account(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "SWANLAB_", "MLFLOW_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def test_every_logger_gets_the_metrics(workspace):
    settings = [VALIDATED, "logging={to: [file, tensorboard, wandb, mlflow, swanlab], project: sums, entity: lab7}"]
    reward = "def f(solution_str, api_key, **rest):\n    print(api_key)\n    return len(solution_str)"
    (workspace.folder / "judge.py").write_text(reward)
    settings += ["reward.function=judge.py:f", "reward.kwargs.api_key=FAKE9Zk41Lm0Qx7"]
    words = ["train", "recipe.yaml", "--run-id", "r", *(f"--set={setting}" for setting in settings)]
    environment = {**os.environ, **STAY_HERE}
    done = subprocess.run([sys.executable, "-m", "verlc", *words], env=environment, capture_output=True, text=True)
    assert (done.returncode, "warning: " in done.stderr, "iteration 1/2" in done.stderr) == (0, False, False), (
        done.stderr
    )
    run = workspace.run("r")
    assert not [file for file in run.folder.rglob("*") if file.is_file() and b"FAKE9Z" in file.read_bytes()]
    scores = list(enumerate(run.metric(SCORE), start=1))

    assert [(line["step"], line["data"][SCORE]) for line in run.log("log") if SCORE in line["data"]] == scores

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [(event.step, pytest.approx(event.value)) for event in board.Scalars(SCORE)] == scores
    assert [event.step for event in board.Scalars("val-core/tiny/acc/mean@1")] == [0, 2]

    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{run.folder}/mlflow.db")
    (tracked,) = client.search_runs([client.get_experiment_by_name("sums").experiment_id])
    assert [(entry.step, entry.value) for entry in client.get_metric_history(tracked.info.run_id, SCORE)] == scores

    for pattern in ("wandb/offline-run-*/*.wandb", "swanlab/run-*/*.swanlab"):
        (stored,) = run.folder.glob(pattern)
        assert all(text in stored.read_bytes() for text in (SCORE.encode(), b"sums", b"val/generations")), pattern
    assert b"lab7" in next(run.folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()


@pytest.mark.parametrize("how", ["resume", "restart"])
def test_a_tracker_ends_with_each_step_once_as_it_was_replayed(workspace, verlc, monkeypatch, how):
    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    sources = ["a+b (hard)", "a,b (hard)", "/abs//x/..", "x" * 300, "tiny", "tiny"]
    write_jsonl("held.jsonl", [verl_row(text, data_source=name) for text, name in zip(QUESTIONS, sources, strict=True)])
    job = ["logging.to=[file, tensorboard, mlflow]", "validation.data=[held.jsonl]", "checkpoints.every=1"]
    if how == "restart":
        save, losses = CheckpointManager.save_if_due, [WorkerLostError("a worker died")]

        def lose_the_second_iteration(self):
            if self.position.iteration == 2 and losses:
                self._is_consistent = False
                raise losses.pop()
            save(self)

        monkeypatch.setattr(CheckpointManager, "save_if_due", lose_the_second_iteration)
    run = workspace.train(*job)
    if how == "resume":
        assert "missed step" not in verlc("train", "--resume-from", run.final.parent / "step-000002").stderr
    assert "run_resumed" in run.column("events", "event")
    # No two attempts take the same time.
    took = list(enumerate(run.metric(name := "timing_s/step"), start=1))

    assert [(line["step"], line["data"][name]) for line in run.log("log") if name in line["data"]] == took
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [(event.step, pytest.approx(event.value)) for event in board.Scalars(name)] == took
    client = MlflowClient(f"sqlite:///{run.folder}/mlflow.db")
    newest, _ = client.search_runs([client.get_experiment_by_name("verlc").experiment_id])
    assert [(entry.step, entry.value) for entry in client.get_metric_history(newest.info.run_id, name)] == took
    assert sum(key.startswith("val-core/") for key in newest.data.metrics) == 5


REPLAY = """
import sys
from pathlib import Path
from verlc_runtime.loggers import Loggers
from verlc_runtime.runs.inspection import recipe_of
from verlc_runtime.runs.reading import read_manifest

run = Path("r")
recipe = recipe_of(run, read_manifest(run))
logging = recipe.logging.model_copy(update={"to": sys.argv[1:]})
loggers = Loggers(recipe.model_copy(update={"logging": logging}), sys.exit)
for attempt in ("lost", "kept"):
    loggers.start(run)
    loggers.log(3, {attempt: 1.0, "critic/score/mean": 0.5})
loggers.close()
"""


def test_wandb_and_swanlab_get_a_replayed_step_and_those_before_it(finished_run, tmp_path):
    from swanlab.converter.wb.wbdatastore import WBDataStoreReader
    from wandb.proto.wandb_internal_pb2 import Record

    run = shutil.copytree(finished_run.folder, tmp_path / "r")
    command = [sys.executable, "-c", REPLAY, "wandb", "swanlab"]
    done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **STAY_HERE}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    def newest(pattern):
        (file,) = (file for file in run.glob(pattern) if b"kept" in file.read_bytes())
        return file

    with WBDataStoreReader() as reader:
        reader.open(newest("wandb/offline-run-*/*.wandb"))
        records = list(map(Record.FromString, iter(reader.scan, None)))
    assert [record.history.step.num for record in records if record.HasField("history")] == [1, 2, 3]
    # One record declares the column, and one holds each step.
    assert newest("swanlab/run-*/*.swanlab").read_bytes().count(SCORE.encode()) >= 3


@pytest.mark.parametrize("name", ["wandb", "swanlab"])
def test_a_logger_without_a_login_is_reported_before_the_model_loads(workspace, name):
    shutil.copytree(workspace.model, "weightless", ignore=shutil.ignore_patterns("*.safetensors"))
    message = workspace.refusal("model.path=weightless", f"logging.to=[{name}]")
    assert message.index(f"not logging to {name}: it is not logged in") < message.index("cannot load the weights")


def test_a_missing_or_failing_logger_does_not_stop_the_run(workspace, monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    monkeypatch.setattr(loggers.FileLogger, "log", lambda *given: 1 / 0)
    result = workspace.invoke("logging.to=[tensorboard, file]", options=["--json"])
    assert "not logging to tensorboard: it is not installed; run `pip install '.[tensorboard]'`" in result.stderr
    assert "file missed step 2: ZeroDivisionError" in result.stderr
    assert json.loads(result.stdout)["status"] == "completed"


def test_token_records_can_be_thinned(workspace):
    whole, thin = (workspace.train("advantage.estimator=gae", f"logging.token_records={share}") for share in (1, 0.34))
    assert thin.column("trajectories", "response") == whole.column("trajectories", "response")
    for log, field in (("trajectories", "response_tokens"), ("advantages", "returns")):
        assert None not in whole.column(log, field)
        assert [value is not None for value in thin.column(log, field)] == ([False] * 6 + [True] * 3) * 2
