"""A bundle's job as translate writes it, with nothing that ties it to the folder where it was made."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from verlc.core.errors import VerlcError
from verlc.core.secrets import without_secrets
from verlc.core.unknown import placeholder
from verlc.recipe.dump import dump_tree
from verlc.recipe.model import Recipe
from verlc.tools.diff.sides import side_of_recipe
from verlc.tools.diff.stand_ins import HERE
from verlc.tools.handoff.layout import OUTPUTS, RECIPE, rooted
from verlc.tools.translate import Translation, translate
from verlc.tools.translate.outputs import CONFIG, SCRIPT, report_of, script_text, yaml_text
from verlc.upstream.profiles import Profile

FOLDER_VARIABLE = "VERLC_BUNDLE"
_REPORTED = ("report_format", "to", "module", "fields", "notes")


def translate_bundle(
    recipe: Recipe, folder: Path, profile: Profile, name: str, nodes: int | None = None, gpus: int | None = None
) -> Translation:
    """`folder` is absolute, and holds the reward already. The result names it as `HERE`."""
    side = side_of_recipe(rooted(recipe, folder), name)
    sizes = {"nodes": nodes or side.cluster.nodes, "gpus_per_node": gpus or side.cluster.gpus_per_node}
    # A fresh folder for checkpoints, or upstream would resume from whatever its default one holds.
    cluster = replace(side.cluster, **sizes, checkpoint_folder=str(folder / OUTPUTS))  # type: ignore[arg-type]
    translation = translate(side, profile, cluster)
    if refusal := translation.refusal:
        message = refusal.message.replace(f"{folder}/", "")
        raise VerlcError(message, "change those settings with --set KEY=VALUE, or choose another target")
    entries = [entry._replace(value=_swapped(entry.value, f"{folder}/", "")) for entry in translation.entries]
    return replace(translation, values=_swapped(translation.values, str(folder), HERE), entries=entries)


def launch_texts(translation: Translation, recipe: Recipe) -> dict[str, str]:
    # YAML cannot find its own folder, so it reads a variable.
    mark = placeholder(FOLDER_VARIABLE)
    source = replace(translation.source, unknowns={**translation.source.unknowns, mark: f"${{{FOLDER_VARIABLE}}}"})
    by_variable = replace(translation, source=source, values=_swapped(translation.values, HERE, mark))
    report = report_of(translation, None)
    return {
        SCRIPT: script_text(translation),
        f"recipe/{CONFIG}": yaml_text(by_variable, Path()),
        RECIPE: dump_tree(without_secrets(recipe.model_dump())),
        "recipe/fields.json": json.dumps({key: report[key] for key in _REPORTED}, indent=2) + "\n",
    }


def _swapped(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, old, new) for item in value]
    return new + value.removeprefix(old) if isinstance(value, str) and value.startswith(old) else value
