"""`translate --to recipe`: what `import` makes, without its other files."""

from collections.abc import Sequence
from pathlib import Path

from verlc import __version__
from verlc.core.errors import InputError, VerlcError
from verlc.recipe.dump import dump_tree
from verlc.tools.importing import import_job
from verlc.tools.importing.normalised import NormalisedJob
from verlc.tools.importing.outputs import json_text
from verlc.tools.importing.report import key_report
from verlc.tools.importing.stand_ins import REPORT_NAME
from verlc.tools.translate.local_paths import LocalPaths
from verlc.tools.translate.outputs import write_texts
from verlc.tools.translate.report import RecipeTranslationReport


def to_recipe(
    source: NormalisedJob, out: Path | None, overwrite: bool, harmless: Sequence[str] = ()
) -> tuple[str, RecipeTranslationReport, list[Path]]:
    """The recipe's text, the report, and the files that were written to `out`."""
    if source.job is None:
        raise InputError(f"{source.name} is already a recipe", "give --to a profile, such as `verl` or `easyr1`")
    result = import_job(source.job, harmless=harmless)
    if result.recipe is None:
        causes = {entry.reason: entry.key for entry in result.fields if entry.kind == "unsupported"}
        lines = [f"{source.name} cannot be translated to a recipe", *(f"{key}: {why}" for why, key in causes.items())]
        raise VerlcError("\n  ".join(lines), "change those settings after `--`")
    imported = result.recipe, result.comments, result.fields
    recipe, comments, entries = LocalPaths(source).from_working_directory(imported, home="~")
    text, fields = dump_tree(recipe, comments=comments), list(map(key_report, entries))
    report = RecipeTranslationReport(1, __version__, result.status, source.profile_id, "recipe", None, fields, recipe)
    texts = {"recipe.yaml": text, REPORT_NAME: json_text(report)}
    return text, report, write_texts(texts, out, overwrite, source.input_files) if out else []
