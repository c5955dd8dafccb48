"""Inspecting a run: its summary, its checkpoints checked against its logs, and its problems."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from verlc.recipe.model import Recipe
from verlc_runtime.runs.checkpoints import POSITION, Checkpoint, list_checkpoints, read_checkpoint
from verlc_runtime.runs.diagnoses import RunProblem, diagnose
from verlc_runtime.runs.reading import RESTORE, DamageError, find_run
from verlc_runtime.runs.records import CHECKPOINTS, FINAL, LOGS, MANIFEST, Manifest
from verlc_runtime.runs.summary import RunSummary, read_run
from verlc_runtime.runs.trajectories import MergedRecord, Sample, find_samples

BLOCK = 1 << 16


@dataclass(frozen=True)
class CheckpointSummary:
    name: str
    iteration: int | None
    actor_updates: int | None
    identity: str | None
    """The checksum of its weights and optimisers."""
    bytes: int | None
    damage: str | None
    """Null if it is sound."""


@dataclass(frozen=True)
class InspectedRun(RunSummary):
    checkpoints: list[CheckpointSummary]
    diagnoses: list[RunProblem]
    samples: list[MergedRecord]
    """The responses that --trajectory names."""


@dataclass(frozen=True)
class Inspection:
    run: RunSummary
    recipe: Recipe
    checkpoints: list[CheckpointSummary]
    problems: list[RunProblem]
    best: list[Sample]
    worst: list[Sample]

    @property
    def damage(self) -> list[str]:
        return [checkpoint.damage for checkpoint in self.checkpoints if checkpoint.damage]

    def samples(self, names: Iterable[str]) -> list[Sample]:
        """Each name is `best`, `worst` or ITERATION[.GROUP[.SAMPLE]]."""
        extremes, found = {"best": self.best, "worst": self.worst}, []
        for name in names:
            is_completed = self.run.status == "completed"
            found += extremes[name] if name in extremes else find_samples(Path(self.run.path), is_completed, name)
        return found

    def result(self, samples: Iterable[Sample]) -> InspectedRun:
        merged = [sample.merged() for sample in samples]
        return InspectedRun(**vars(self.run), checkpoints=self.checkpoints, diagnoses=self.problems, samples=merged)


def inspect_run(folder: Path, *, by_digest: bool = False) -> Inspection:
    """Logs are always checked by digest, and checkpoints' large files by size unless `by_digest`."""
    try:
        return _inspect(find_run(folder), by_digest)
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
                continue  # A live run has just removed it.
            damage = error.message if isinstance(error, DamageError) else f"{error.filename} is missing"
        readable += [checkpoint] if checkpoint else []
        checkpoints.append(_summarised(path.name, checkpoint, damage))
    if run.status == "completed" and run.iterations and FINAL not in (entry.name for entry in checkpoints):
        checkpoints.append(_summarised(FINAL, None, f"{folder / CHECKPOINTS / FINAL} is missing"))
    for log in LOGS:
        _check_log(folder / log.file, readable)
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
        return CheckpointSummary(name, None, None, None, None, damage)
    at, size = checkpoint.position, sum(mark.size for mark in checkpoint.contents.files.values())
    return CheckpointSummary(name, at.iteration, at.actor_updates, checkpoint.identity, size, damage)


def _check_log(path: Path, checkpoints: Sequence[Checkpoint]) -> None:
    """Against all the checkpoints in one pass, since a pass for each would take quadratic time."""
    if other := next((one for one in checkpoints if path.name not in one.position.logs), None):
        raise DamageError(f"{other.folder / POSITION} is corrupt: it has no checksum for {path.name}")
    digest = hashlib.sha256()
    with path.open("rb") as log:
        for checkpoint in sorted(checkpoints, key=lambda one: one.position.logs[path.name].size):
            mark = checkpoint.position.logs[path.name]
            while block := log.read(min(BLOCK, max(0, mark.size - log.tell()))):
                digest.update(block)
            # A replay moves a checkpoint away before it cuts the logs.
            if digest.hexdigest() != mark.sha256 and checkpoint.folder.exists():
                raise DamageError(
                    f"the first {mark.size} bytes of {path} are not those that {checkpoint.folder} recorded"
                )
