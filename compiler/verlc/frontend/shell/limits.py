"""Bounds on the work that one script may ask for."""

from verlc.core.errors import LimitError

MAX_STEPS = 150_000
MAX_STEPS_WITHOUT_A_TRAINER = 10_000
"""For trying further paths, while nothing that has been read mentions a trainer."""
MAX_DEPTH = 60
MAX_TEXT = 1 << 20
MAX_ITEMS = 20_000
_CHARACTERS_PER_STEP = 256


class Budget:
    """Counts steps of a few microseconds each. As a context manager it counts one level of nesting."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.steps = 0
        self._depth = 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            message = f"{self.file} takes more than the limit of {MAX_STEPS:,} evaluation steps"
            raise LimitError(message, "look for a loop that never ends, or split the script")

    def check_text(self, length: int) -> None:
        if length > MAX_TEXT:
            message = f"{self.file} builds a string longer than the limit of {MAX_TEXT:,} characters"
            raise LimitError(message, "look for a value that grows in a loop")
        self.spend(length // _CHARACTERS_PER_STEP)

    def check_items(self, count: int) -> None:
        if count > MAX_ITEMS:
            message = f"{self.file} builds a list longer than the limit of {MAX_ITEMS:,} words"
            raise LimitError(message, "look for an array that grows in a loop, or a very wide range")

    def too_deep(self) -> LimitError:
        message = f"{self.file} nests deeper than the limit of {MAX_DEPTH} levels"
        return LimitError(message, "look for a function, variable or file that refers to itself")

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.too_deep()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
