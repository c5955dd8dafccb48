"""Will upstream run this config as written? What the rules apply to is in `checks.toml` and `late.toml`."""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules import arithmetic, choices, conflicts, migration, sections, teachers, value_types, written_types
from verlc.lint.view import View
from verlc.upstream.config import Config

__all__ = ["check"]

# A value that one family rejects is unknown to the later ones, so the more specific findings come first.
_FAMILIES = (
    migration.apply,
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
    """Every fault that the composed config alone decides, one diagnostic for each cause."""
    if config.role == "other":
        return []
    view = View(config)
    for family in _FAMILIES:
        family(view)
    return view.findings()
