"""How a run tells its caller what it is doing."""

from typing import Protocol

from verlc_runtime.runs.summary import IterationSummary


class Progress(Protocol):
    def activity(self, text: str) -> None:
        """What is under way. The next one replaces it."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def begin(self, iterations: int, done: int) -> None: ...

    def advance(self, summary: IterationSummary) -> None: ...
