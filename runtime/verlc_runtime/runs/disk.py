"""The disk under a run: what the run will need of it, and what helps once it is full."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from verlc.core.errors import VerlcError
from verlc.recipe.model import Recipe
from verlc_runtime.failures import explained
from verlc_runtime.plan import Plan
from verlc_runtime.runs.records import CHECKPOINTS, TAILS

# A worker's error and a library's arrive as text, without a number.
_FULL = ("No space left", "quota exceeded")
# Bytes for each trained parameter: in float32, with and without Adam's two moments.
_STATE, _WEIGHTS = 12, 4
# Bytes that the logs take for a response, and for a token as text and as figures.
_RECORDS, _TEXT, _PROMPT_FIGURES, _RESPONSE_FIGURES, _CRITIC_FIGURES = 600, 5, 7, 20, 30


@dataclass(frozen=True)
class Need:
    """In bytes, at the run's peak."""

    checkpoints: int
    """How many there are then, with the final one."""
    saved: int
    logs: int

    def __str__(self) -> str:
        kept = f"{self.checkpoints} checkpoint{'s' * (self.checkpoints != 1)}"
        return f"{spelt_size(self.saved)} for {kept}, and up to {spelt_size(self.logs)} for logs"


def disk_need(recipe: Recipe, plan: Plan, trained_parameters: int, longest: int) -> Need:
    """`longest` is the most tokens that a prompt and its response will have."""
    settings, iterations, response = recipe.checkpoints, plan.iterations or 0, recipe.sampling.max_response_tokens
    steps = (iterations // settings.every if settings.every else 0) + (2 if settings.minutes else 0)
    steps = min(steps, settings.keep or steps, iterations)
    figures = (longest - response) * _PROMPT_FIGURES + response * _RESPONSE_FIGURES
    figures += response * _CRITIC_FIGURES * bool(recipe.active_critic)
    logs = (plan.trajectories or 0) * (_RECORDS + longest * _TEXT + figures * recipe.logging.token_records)
    saved = trained_parameters * (steps * _STATE + (_STATE + _WEIGHTS) * bool(iterations))
    return Need(steps + bool(iterations), saved, int(logs))


def spelt_size(size: float) -> str:
    power = min(4, (int(size) | 1).bit_length() // 10)
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@contextmanager
def writing(run: Path, what_failed: str) -> Iterator[None]:
    """For every write into the folder `run`."""
    try:
        with explained(what_failed, f"check the permissions and the disk, then `{_resume(run)}`"):
            yield
    except VerlcError as error:
        if any(text in error.message for text in _FULL):
            error.remedy = _room(run)
        raise


def _room(run: Path) -> str:
    """Only what would be enough is offered."""
    sizes = [size_of(folder) for folder in (run / CHECKPOINTS).glob("step-*")]
    elsewhere = f"move {run} to a larger disk and resume it there"
    if sizes:
        final, spare = max(sizes) * (_STATE + _WEIGHTS) // _STATE, sum(sizes) - max(sizes)
        if spare and spare + shutil.disk_usage(run).free > final:
            return (
                f"`{_resume(run)} --set checkpoints.keep=1` first removes all checkpoints but the newest, "
                f"which frees {spelt_size(spare)}; or {elsewhere}"
            )
    amount = f"at least {spelt_size(final)}" if sizes else "space"
    tails = f" ({run / TAILS} holds {spelt_size(size)}, and can go)" if (size := size_of(run / TAILS)) else ""
    return f"free {amount} on that disk{tails}, then `{_resume(run)}`; or {elsewhere}"


def _resume(run: Path) -> str:
    return f"verlc train --resume {shlex.quote(str(run))}"
