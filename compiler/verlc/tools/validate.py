"""Every problem in a recipe, with secrets masked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from verlc.core.secrets import Secrets
from verlc.frontend.launch import Reading
from verlc.lint.results import ReportedDiagnostic, reported_diagnostic
from verlc.recipe.load import check_recipe
from verlc.upstream.masking import mask_reading


@dataclass(frozen=True)
class RecipeCheck:
    valid: bool
    diagnostics: list[ReportedDiagnostic]


SCHEMAS = {"validate": ("A recipe's faults", RecipeCheck)}


def validate(path: str, settings: Sequence[str]) -> tuple[RecipeCheck, Reading]:
    """The second part holds the same diagnostics with their sources, for showing each in its place."""
    checked = check_recipe(path, settings)
    reading, secrets = Reading(diagnostics=checked.diagnostics, sources=checked.sources), Secrets()
    for source in reading.sources.values():
        secrets.scan(source.text)
    mask_reading(reading, secrets)
    diagnostics = [reported_diagnostic(found, reading.sources) for found in reading.diagnostics]
    return RecipeCheck(checked.recipe is not None, diagnostics), reading
