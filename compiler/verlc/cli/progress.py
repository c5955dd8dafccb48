"""How `train` shows a run on standard error."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from verlc.cli.text import printable, wants_colour
from verlc_runtime.runs.formatting import format_number

if TYPE_CHECKING:
    from verlc_runtime.runs.summary import IterationSummary

HEADINGS = {
    "reward": "reward",
    "loss": "loss",
    "kl": "kl",
    "entropy": "entropy",
    "response_length": "length",
    "seconds": "seconds",
}


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, even if a reward prints from C, in a child process or at exit."""
    from verlc.cli.masked_output import masked_stderr

    with masked_stderr(), _stdout_to_stderr():
        yield


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    import ctypes

    stdout, descriptor = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(descriptor, 1)
        os.close(descriptor)
        # Exit handlers run last to first, so this one precedes the reward's.
        atexit.register(os.dup2, 2, 1)


class LogProgress:
    """Progress for a log file: one plain line per iteration."""

    def __init__(self, shows_iterations: bool = True) -> None:
        self._shows_iterations = shows_iterations
        self._iterations = 0

    def activity(self, text: str) -> None:
        """A log does not show it."""

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def begin(self, iterations: int, done: int) -> None:
        self._iterations = iterations

    def advance(self, summary: IterationSummary) -> None:
        values = {heading: getattr(summary, name) for name, heading in HEADINGS.items()}
        columns = "  ".join(
            f"{heading} {format_number(value)}" for heading, value in values.items() if value is not None
        )
        if self._shows_iterations:
            self.note(f"iteration {summary.iteration}/{self._iterations}  {columns}")


class TerminalProgress(LogProgress):
    """Progress for a terminal: the same lines, above a live bar."""

    def __init__(self, shows_iterations: bool, stack: ExitStack) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__(shows_iterations)
        columns = (
            progress.SpinnerColumn(),
            progress.BarColumn(24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        # Under NO_COLOR, rich by itself would keep bold and dim text.
        console = Console(file=sys.stderr, soft_wrap=True, color_system=None if wants_colour() is False else "auto")
        # Iterations can take many minutes, so the estimate must look back further than rich's half minute.
        bar = progress.Progress(*columns, console=console, transient=True, speed_estimate_period=24 * 3600)
        self._bar = stack.enter_context(bar)
        self._task = bar.add_task("", total=None)

    def activity(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text))

    def begin(self, iterations: int, done: int) -> None:
        super().begin(iterations, done)
        self._bar.reset(self._task, total=iterations, completed=done)

    def advance(self, summary: IterationSummary) -> None:
        super().advance(summary)
        self._bar.advance(self._task)
