"""The faults that upstream finds only after start-up, or never."""

from collections.abc import Callable

from verlc.config import Config
from verlc.diagnostics import Diagnostic
from verlc.lint import at_hand, environment, ignored

_LATER: tuple[Callable[[Config], list[Diagnostic]], ...] = (
    ignored.check,
    at_hand.check,
    environment.check,
)


def check_later(config: Config) -> list[Diagnostic]:
    return [found for family in _LATER for found in family(config)]
