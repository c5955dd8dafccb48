"""A bundle's job as translate writes it, with nothing that ties it to the folder where it was made."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from verlc.core.errors import VerlcError
from verlc.core.secrets import without_secrets
from verlc.core.trees import map_text
from verlc.core.unknown import placeholder
from verlc.recipe.dump import dump_tree
from verlc.recipe.model import Recipe
from verlc.tools.handoff.layout import OUTPUTS, RECIPE, rooted
from verlc.tools.importing.normalised import normalise_recipe
from verlc.tools.importing.outputs import json_text
from verlc.tools.importing.report import KeyReport, key_report
from verlc.tools.translate import Translation, translate
from verlc.tools.translate.outputs import CONFIG, SCRIPT, script_text, yaml_text
from verlc.upstream.profiles import Profile
from verlc.upstream.raising.state import HERE

FOLDER_VARIABLE = "VERLC_BUNDLE"


@dataclass(frozen=True)
class BundleFields:
    report_format: Literal[1]
    to: str
    module: str
    fields: list[KeyReport]
    notes: list[str]


def translate_bundle(
    recipe: Recipe, folder: Path, profile: Profile, name: str, nodes: int | None, gpus: int | None
) -> Translation:
    """`folder` is absolute, and holds the reward already. The result names it as `HERE`."""
    source = normalise_recipe(rooted(recipe, folder), name)
    # Upstream would resume from whatever its default folder for checkpoints holds.
    placement = replace(source.placement, checkpoint_folder=str(folder / OUTPUTS))
    translation = translate(replace(source, placement=placement), profile, nodes, gpus)
    if refusal := translation.refusal:
        message = refusal.message.replace(f"{folder}/", "")
        raise VerlcError(message, "change those settings with --set KEY=VALUE, or choose another target")
    entries = [entry._replace(value=_with_prefix(entry.value, f"{folder}/", "")) for entry in translation.entries]
    return replace(translation, values=_with_prefix(translation.values, str(folder), HERE), entries=entries)


def launch_texts(translation: Translation, recipe: Recipe) -> dict[str, str]:
    # YAML cannot find its own folder, so it reads a variable.
    mark = placeholder(FOLDER_VARIABLE)
    source = replace(translation.source, unknowns={**translation.source.unknowns, mark: f"${{{FOLDER_VARIABLE}}}"})
    by_variable = replace(translation, source=source, values=_with_prefix(translation.values, HERE, mark))
    profile, fields = translation.profile, list(map(key_report, translation.entries))
    return {
        SCRIPT: script_text(translation),
        f"recipe/{CONFIG}": yaml_text(by_variable, Path()),
        RECIPE: dump_tree(without_secrets(recipe.model_dump())),
        "recipe/fields.json": json_text(BundleFields(1, profile.id, profile.module, fields, translation.notes)),
    }


def _with_prefix(value: Any, old: str, new: str) -> Any:
    return map_text(value, lambda text: new + text.removeprefix(old) if text.startswith(old) else text)
