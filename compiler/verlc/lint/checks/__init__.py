"""The checks of `faults.toml`, with one module for each kind."""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.checks import arithmetic, choices, conflicts, moves, sections, teachers, value_types, written_types
from verlc.lint.view import View
from verlc.upstream.config import Config

# A value that one step rejects is unknown to the later ones, so the more specific findings come first.
_STEPS = (
    moves.apply,
    sections.build,
    value_types.check,
    choices.check,
    sections.check_mandatory,
    written_types.check,
    conflicts.check,
    arithmetic.check,
    teachers.check,
)


def check(config: Config) -> list[Diagnostic]:
    """Every fault that the composed config alone decides, with one diagnostic for each cause."""
    if config.role == "other":
        return []
    view = View(config)
    for step in _STEPS:
        step(view)
    return view.findings()
