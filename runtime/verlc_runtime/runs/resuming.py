"""Deciding where a run goes on from, and that it is still the same run."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from verlc.assets.adapters import SET_BY_THE_ADAPTER
from verlc.core.errors import InputError, VerlcError
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.recipe.adapters import starting_adapters
from verlc.recipe.model import Recipe
from verlc_runtime.runs.checkpoints import Checkpoint, list_checkpoints, read_checkpoint
from verlc_runtime.runs.reading import DamageError
from verlc_runtime.runs.records import CHECKPOINTS, MANIFEST, Manifest

MAY_CHANGE = ("placement", "logging", "checkpoints")


def run_of(checkpoint: Path) -> Path:
    folder = checkpoint.resolve()
    if folder not in list_checkpoints(folder.parent.parent):
        raise InputError(
            f"{checkpoint} is not one of a run's checkpoints",
            f"give a folder such as runs/ID/{CHECKPOINTS}/step-000002",
        )
    return checkpoint.parent.parent if checkpoint.parent.name == CHECKPOINTS else folder.parent.parent


def verified(folder: Path, *, with_logs: bool = True) -> Checkpoint:
    """A resume needs the logs to match the checkpoint. An export needs only the checkpoint's own files."""
    checkpoint = read_checkpoint(folder)
    checkpoint.check_files()
    if with_logs:
        checkpoint.check_logs()
    return checkpoint


def latest_checkpoint(run: Path, warn: Callable[[str], None], *, with_logs: bool = True) -> Checkpoint | None:
    """The newest that is sound. None if the run never saved one."""
    damage = []
    for folder in reversed(list_checkpoints(run)):
        try:
            checkpoint = verified(folder, with_logs=with_logs)
        except DamageError as error:
            damage.append(error.message)
            continue
        for message in damage:
            warn(f"passing over a checkpoint: {message}")
        return checkpoint
    if damage:
        raise DamageError("\n".join([f"{run} has no sound checkpoint:", *damage]))
    return None


def check_same_recipe(run: Path, manifest: Manifest, recipe: Recipe) -> None:
    given = {name: section for name, section in recipe.model_dump().items() if name not in MAY_CHANGE}
    before = {name: manifest.recipe[name] for name in given if name in manifest.recipe}
    for section, lora in starting_adapters(before):
        if now := (given[section] or {}).get("lora"):
            now |= {key: lora[key] for key in SET_BY_THE_ADAPTER}
    check_same(run, "recipe", before, given)


def check_same(run: Path, what: str, before: Any, now: Any) -> None:
    # How the reward is called changes no score, and a longer timeout is a usual reason to resume.
    free = ("reward.timeout_seconds:", "reward.concurrency:", "episodes.timeout_seconds:", "episodes.concurrency:")
    if differences := [one for one in _differences("", before, now) if not one.startswith(free)]:
        raise VerlcError(
            "\n  ".join([f"{run} cannot resume, because its {what} has changed:", *differences]),
            f"undo the change, or start a new run; only {', '.join(f'`{name}`' for name in MAY_CHANGE)} may differ. "
            f"If you changed nothing, the earlier values in {run / MANIFEST} are damaged",
        )


def _stands_for(masked: Any, value: Any) -> bool:
    """Whether `masked` is `value` with placeholders for its secrets. A secret may change between resumes."""
    if not isinstance(masked, str) or not is_unknown(masked):
        return False
    return re.fullmatch(".+".join(map(re.escape, PLACEHOLDER.split(masked)[::2])), str(value), re.DOTALL) is not None


def _differences(key: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from _differences(f"{key}.{name}" if key else name, before.get(name), now.get(name))
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now) and is_unknown([before, now]):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(f"{key}.{index}", *pair)
    elif before is None and now == {}:
        return  # A key that is newer than the run.
    elif before != now and not (_stands_for(before, now) or _stands_for(now, before)):
        yield f"{key}: was {before!r}, is now {now!r}"
