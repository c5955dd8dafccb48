"""Every problem in a recipe, with secrets masked."""

from collections.abc import Sequence
from dataclasses import dataclass

from verlc.core.secrets import Secrets
from verlc.frontend.launch import Analysis
from verlc.lint.results import ReportedDiagnostic, reported_diagnostic
from verlc.recipe.load import check_recipe
from verlc.upstream.masking import mask_analysis


@dataclass(frozen=True)
class RecipeCheck:
    valid: bool
    diagnostics: list[ReportedDiagnostic]


def validate(path: str, settings: Sequence[str]) -> tuple[RecipeCheck, Analysis]:
    """The second part holds the same diagnostics with their sources, for showing each in its place."""
    checked = check_recipe(path, settings)
    analysis, secrets = Analysis(diagnostics=checked.diagnostics, sources=checked.sources), Secrets()
    for source in analysis.sources.values():
        secrets.scan(source.text)
    mask_analysis(analysis, secrets)
    diagnostics = [reported_diagnostic(found, analysis.sources) for found in analysis.diagnostics]
    return RecipeCheck(checked.recipe is not None, diagnostics), analysis
