"""Can the job resume from the checkpoint that it would find?"""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from verlc.assets.adapters import ADAPTER_CONFIG
from verlc.assets.model_config import read_model_config
from verlc.assets.quoting import quoted
from verlc.assets.reading import DamagedFileError, read_head, read_json_object
from verlc.core.diagnostics import Rule, Severity
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.local_job import LocalJob

RESUME_CHECKPOINT = Rule(
    "resume-checkpoint",
    "error",
    """The job would resume from a checkpoint that does not fit it.

    Both systems resume by themselves from the latest step in their checkpoint folder. Each GPU then opens files that
    are named for the number of GPUs (`verl/utils/checkpoint/fsdp_checkpoint_manager.py`). The job fails if that
    number, the engine, the model or its LoRA rank has changed, or if a part was not saved.

    It is a warning if the job runs but loses work: it has no step left, it skips an epoch, or it overlooks the saved
    steps and starts again.""",
)

_STEP = r"global_step_([0-9]+)"
_SHARD = r"(model|optim|extra_state)_world_size_([0-9]+)_rank_([0-9]+)\.pt"
_PARTS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
_GPUS = ("trainer.n_gpus_per_node", "trainer.nnodes")
_AFRESH = "to start afresh, name another checkpoint folder"


class Resumed(NamedTuple):
    folder: Path
    step: int
    keys: tuple[str, ...]

    def __str__(self) -> str:
        return f"the job resumes from {quoted(f'{self.folder.parent.name}/{self.folder.name}')}"


def resumed(job: LocalJob) -> Resumed | None:
    """None if the job starts afresh."""
    facts = job.overlay["checkpoints"]
    if not (is_named := job.holds(facts["uses_path"])) and not job.holds(facts["resumes"]):
        return None
    key = facts["path"] if is_named else facts["folder"]
    if not (folder := job.files.find(job.value(key))):
        raise UndecidableError
    if not is_named and not (folder := folder / f"global_step_{_latest(folder / facts['tracker'])}").is_dir():
        return None
    if not (found := re.fullmatch(_STEP, folder.name)):
        raise UndecidableError
    return Resumed(folder, int(found[1]), (key,))


def _latest(tracker: Path) -> str | None:
    if not tracker.exists():
        return None
    text = read_head(tracker, 1 << 16).decode(errors="replace")
    if not (found := re.search(r'(?:^|"last_global_step":)\s*([0-9]+)', text)):
        raise UndecidableError
    return found[1]


def check(job: LocalJob) -> None:
    job.run(_check_named_step)
    if not (found := resumed(job)):
        _check_overlooked(job)
        return
    known = len(job.diagnostics)
    for part in (_check_shards, _check_critic, _check_model, _check_adapter, _check_fsdp, _check_steps):
        try:
            job.run(part, found)
        except DamagedFileError:
            continue
        if len(job.diagnostics) > known:
            return


def _report(job: LocalJob, found: Resumed, fault: str, keys: list[str], remedy: str, warns: bool = False) -> None:
    # A fork, or another entry point, may load checkpoints in its own way.
    severity: Severity | None = "warning" if warns or not job.config.is_stock else None
    job.report(RESUME_CHECKPOINT, f"{found}, {fault}", [*keys, *found.keys], remedy, severity=severity)


def _steps_in(folder: Path) -> list[int]:
    return sorted(int(found[1]) for each in folder.iterdir() if (found := re.fullmatch(_STEP, each.name)))


def _check_named_step(job: LocalJob) -> None:
    facts = job.overlay["checkpoints"]
    path = job.value(key := facts["path"])
    if not (isinstance(path, str) and job.holds(facts["uses_path"])) or job.files.find(path):
        return
    folder = paths.existing_folder(job, path)
    if folder and (steps := _steps_in(folder)) and not paths.script_may_create(job, path):
        message = f"`{key}` names {quoted(Path(path).name)}, which is not among the steps in its folder"
        job.report(RESUME_CHECKPOINT, message, [key], f"the latest is `global_step_{steps[-1]}`")


def _check_overlooked(job: LocalJob) -> None:
    facts = job.overlay["checkpoints"]
    folder = job.files.find(job.value(key := facts["folder"]))
    if folder and job.holds(facts["resumes"]) and (steps := _steps_in(folder)):
        message = f"`{key}` holds step {steps[-1]}, but no `{facts['tracker']}` there names a saved step, "
        remedy = f"resume from that step with `{facts['path']}`; {_AFRESH}"
        job.report(RESUME_CHECKPOINT, message + "so the job starts again from 0", [key], remedy, severity="warning")


def _check_shards(job: LocalJob, found: Resumed) -> None:
    facts, names = job.overlay["checkpoints"], [each.name for each in (found.folder / "actor").iterdir()]
    ranks: dict[tuple[str, int], set[int]] = defaultdict(set)
    for shard in filter(None, (re.fullmatch(_SHARD, name) for name in names)):
        ranks[shard[1], int(shard[2])].add(int(shard[3]))
    strategy = f"{job.overlay['models']['actor']['trainer']}.strategy"
    is_sharded = job.holds(facts["sharded"])
    if (ranks and job.value(strategy) == "megatron") or (is_sharded and not ranks and "dist_ckpt" in names):
        remedy = "export it as a Hugging Face model and start from that"
        _report(job, found, f"which {'FSDP' if ranks else 'Megatron'} saved", [strategy], remedy)
    elif is_sharded and names:
        _check_ranks(job, found, ranks)


def _check_ranks(job: LocalJob, found: Resumed, ranks: dict[tuple[str, int], set[int]]) -> None:
    per_node, nodes = map(job.size, _GPUS)
    gpus, saved = per_node * nodes, {size for _, size in ranks}
    key = job.overlay["checkpoints"].get("contents", "")
    loaded, keys = job.value(key) or list(_PARTS), [key] if key else []
    if not isinstance(loaded, list):
        return
    needed = {part: len(ranks[prefix, gpus]) for part, prefix in _PARTS.items() if part in loaded}
    if needed and saved and gpus not in saved:
        remedy = f"use {max(saved)} GPUs, or merge the shards into a Hugging Face model and start from that; {_AFRESH}"
        _report(job, found, f"which has shards for {max(saved)} GPUs, but the job has {gpus}", list(_GPUS), remedy)
    elif absent := [part for part, count in needed.items() if not count]:
        remedy = f"take that out of `{key}`" if key and "model" not in absent else "start from its weights instead"
        _report(job, found, f"which has no shards for {quoted(*absent)}", keys, f"{remedy}; {_AFRESH}")
    # On several nodes, each may hold only its own shards.
    elif nodes == 1 and (short := [part for part, count in needed.items() if count < gpus]):
        fault = f"which has only {needed[short[0]]} of the {gpus} shards for {quoted(short[0])}"
        _report(job, found, fault, [], "resume from an earlier step, since this save was interrupted")
    elif "model" not in loaded:
        fault = f"but `{key}` lacks `model`, so it goes on from step {found.step} with the untrained weights"
        _report(job, found, fault, keys, f"save and load `model` too; {_AFRESH}", warns=True)


def _check_critic(job: LocalJob, found: Resumed) -> None:
    if job.holds("use_critic") and (found.folder / "actor").is_dir() and not (found.folder / "critic").is_dir():
        _report(job, found, "which has no critic, but the job trains one", ["algorithm.adv_estimator"], _AFRESH)


def _check_model(job: LocalJob, found: Resumed) -> None:
    saved = read_model_config(found.folder / "actor/huggingface")
    for name in ("hidden_size", "num_hidden_layers", "vocab_size"):
        if (own := job.fact(f"hf.{name}")).value not in (None, saved.size(name)):
            fault = f"whose model has a `{name}` of {saved.size(name)}, but the job's has {own.value}"
            _report(job, found, fault, list(own.keys), _AFRESH, warns=bool(own.doubt))
            return


def _check_adapter(job: LocalJob, found: Resumed) -> None:
    files = (found.folder / "actor" / name for name in (f"lora_adapter/{ADAPTER_CONFIG}", "lora_train_meta.json"))
    saved = next((read_json_object(file).get("r") for file in files if file.exists()), None)
    key = job.key("model.lora")
    is_own_rank = job.holds(job.overlay["checkpoints"]["sharded"]) and not job.value(job.key("model.lora.adapter"))
    if type(saved) is int and key and is_own_rank and saved != (rank := job.number(key) or 0):
        fault = f"which has LoRA adapters of rank {saved}, but `{key}` is {rank}"
        _report(job, found, fault, [key], f"set `{key}={saved}`; {_AFRESH}")


def _check_fsdp(job: LocalJob, found: Resumed) -> None:
    key = f"{job.overlay['models']['actor']['trainer']}.strategy"
    version = read_json_object(found.folder / "actor/fsdp_config.json").get("FSDP_version")
    saved = {"1": "fsdp", "2": "fsdp2"}.get(str(version))
    if saved and job.value(key) in {"fsdp", "fsdp2"} - {saved}:
        fault = f"which `{saved}` saved with another layout of the optimizer's state"
        _report(job, found, fault, [key], f"set `{key}={saved}`; {_AFRESH}", warns=True)


def _check_steps(job: LocalJob, found: Resumed) -> None:
    if not (job.config.is_stock and job.holds("trains")):
        return
    facts, steps_key, epochs_key = (
        job.overlay["checkpoints"],
        job.key("schedule.max_iterations"),
        "trainer.total_epochs",
    )
    if (steps := job.number(steps_key)) and found.step >= steps:
        fault = f"but `{steps_key}` is {steps}, so the run is already over"
        _report(job, found, fault, [steps_key], f"raise `{steps_key}`; {_AFRESH}", warns=True)
        return
    per_epoch, epochs = job.fact("job.rows").value // job.size(paths.batch_key(job)), job.size(epochs_key)
    if not per_epoch or (steps and not job.overlay["data"]["epochs_end_training"]):
        return
    state = found.folder / facts["loader_state"]
    if found.step >= per_epoch * epochs:
        fault = f"but {epochs} epochs of {per_epoch} steps end there or earlier, so the run is already over"
        _report(job, found, fault, [epochs_key], f"raise `{epochs_key}`; {_AFRESH}", warns=True)
    elif facts.get("skips_epoch_at_boundary") and found.step % per_epoch == 0 and state.exists():
        fault = "which ends an epoch, and this release restores the used-up loader and skips the whole next epoch"
        remedy = f"delete the `{state.name}` in that step's folder, or move to verl 0.8.0, which fixes this"
        _report(job, found, fault, [epochs_key], remedy, warns=True)
