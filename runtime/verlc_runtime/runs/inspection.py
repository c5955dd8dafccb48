"""All that can be said of a run: its summary, its checkpoints held against its logs, and what ails it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from verlc.recipe.model import Recipe
from verlc_runtime.runs.checkpoints import POSITION, Checkpoint, list_checkpoints, read_checkpoint
from verlc_runtime.runs.reading import RESTORE, DamageError
from verlc_runtime.runs.records import CHECKPOINTS, FINAL, LOGS, MANIFEST, Manifest
from verlc_runtime.runs.samples import Sample
from verlc_runtime.runs.summary import RunSummary, read_run
from verlc_runtime.runs.symptoms import Symptom, diagnose

BLOCK = 1 << 16


@dataclass(frozen=True)
class CheckpointSummary:
    name: str
    iteration: int | None = None
    actor_updates: int | None = None
    identity: str | None = None
    bytes: int | None = None
    damage: str | None = None


@dataclass(frozen=True)
class Inspection:
    run: RunSummary
    recipe: Recipe
    checkpoints: list[CheckpointSummary]
    symptoms: list[Symptom]
    best: list[Sample]
    worst: list[Sample]


def inspect_run(folder: Path, *, by_digest: bool = False) -> Inspection:
    """Logs are always checked by digest, and checkpoints' large files by size unless `by_digest`."""
    try:
        return _inspect(folder, by_digest)
    except DamageError as error:
        error.remedy = f"{RESTORE}; if the damage is after a checkpoint, `verlc train --resume` replays from there"
        raise


def _inspect(folder: Path, by_digest: bool) -> Inspection:
    run, manifest, samples = read_run(folder)
    checkpoints, readable = [], []
    for path in list_checkpoints(folder):
        checkpoint, damage = None, None
        try:
            checkpoint = read_checkpoint(path)
            checkpoint.check_files(by_digest=by_digest)
        except (DamageError, FileNotFoundError) as error:
            if not path.exists():
                continue  # A live run has just retired it.
            damage = error.message if isinstance(error, DamageError) else f"{error.filename} is missing"
        readable += [checkpoint] if checkpoint else []
        checkpoints.append(_summarised(path.name, checkpoint, damage))
    if run.status == "completed" and run.iterations and FINAL not in (entry.name for entry in checkpoints):
        checkpoints.append(CheckpointSummary(FINAL, damage=f"{folder / CHECKPOINTS / FINAL} is missing"))
    for log in LOGS:
        _check_starts(folder / log.file, readable)
    recipe = recipe_of(folder, manifest)
    return Inspection(run, recipe, checkpoints, diagnose(run, recipe), samples.best, samples.worst)


def recipe_of(folder: Path, manifest: Manifest) -> Recipe:
    try:
        return Recipe.model_validate(manifest.recipe)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, ("recipe", *fault["loc"])))
        raise DamageError(f"{folder / MANIFEST} is corrupt: `{key}`: {fault['msg'].lower()}") from None


def _summarised(name: str, checkpoint: Checkpoint | None, damage: str | None) -> CheckpointSummary:
    if checkpoint is None:
        return CheckpointSummary(name, damage=damage)
    at, size = checkpoint.position, sum(mark.size for mark in checkpoint.contents.files.values())
    return CheckpointSummary(name, at.iteration, at.actor_updates, checkpoint.identity, size, damage)


def _check_starts(path: Path, checkpoints: Sequence[Checkpoint]) -> None:
    """One pass for all of them: a pass for each would take time quadratic in the run's length."""
    if other := next((each for each in checkpoints if path.name not in each.position.logs), None):
        raise DamageError(f"{other.folder / POSITION} is corrupt: it does not bind {path.name}")
    digest = hashlib.sha256()
    with path.open("rb") as log:
        for checkpoint in sorted(checkpoints, key=lambda each: each.position.logs[path.name].size):
            mark = checkpoint.position.logs[path.name]
            while block := log.read(min(BLOCK, max(0, mark.size - log.tell()))):
                digest.update(block)
            # A replay moves a checkpoint away before it cuts the logs.
            if digest.hexdigest() != mark.sha256 and checkpoint.folder.exists():
                raise DamageError(
                    f"the first {mark.size} bytes of {path} are not those that {checkpoint.folder} recorded"
                )
