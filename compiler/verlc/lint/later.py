"""The faults that upstream finds only after start-up, or never."""

from collections.abc import Callable

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules import environment, ignored
from verlc.lint.rules import local_files as at_hand
from verlc.upstream.config import Config

_LATER: tuple[Callable[[Config], list[Diagnostic]], ...] = (
    ignored.check,
    at_hand.check,
    environment.check,
)


def check_later(config: Config) -> list[Diagnostic]:
    return [found for family in _LATER for found in family(config)]
