"""When the clock calls for a checkpoint."""

from time import monotonic
from typing import Literal

AUTO_SECONDS = 15 * 60
MOST_TIME_SAVING = 0.02


class SaveClock:
    def __init__(self, minutes: float | Literal["auto"] | None) -> None:
        self._minutes = minutes
        self._saved = self._asked = self._began = monotonic()

    def is_due(self) -> bool:
        """Ask after each iteration. It is due if one more of the same length would end too late."""
        now, before = monotonic(), self._asked
        self._asked, unsaved = now, now - self._saved
        if self._minutes == "auto":
            is_cheap = self._saved - self._began <= unsaved * MOST_TIME_SAVING
            return is_cheap and unsaved + now - before > AUTO_SECONDS
        return self._minutes is not None and unsaved + now - before > self._minutes * 60

    def save_begins(self) -> None:
        self._began = monotonic()

    def save_ends(self) -> None:
        self._saved = self._asked = monotonic()
