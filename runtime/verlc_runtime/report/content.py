"""What a report says, apart from how it is written."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verlc.core.secrets import Secrets
from verlc.recipe.model import Recipe
from verlc_runtime.runs import tables
from verlc_runtime.runs.figures import figure
from verlc_runtime.runs.inspection import Inspection
from verlc_runtime.runs.tables import Table

ROWS_SHOWN = 12
LONGEST_TEXT = 4000


@dataclass(frozen=True)
class Report:
    runs: Sequence[Inspection]

    @property
    def labels(self) -> list[str]:
        """The runs' ids, or their paths where ids repeat."""
        ids = [found.run.run_id for found in self.runs]
        return ids if len(set(ids)) == len(ids) else [found.run.path for found in self.runs]

    @property
    def title(self) -> str:
        return ", ".join(self.labels) if len(self.runs) <= 3 else f"{len(self.runs)} runs"

    @property
    def overview(self) -> Table:
        rows = [["run", "status", "iterations", "trajectories", "first reward", "last reward", "seconds", "warnings"]]
        for label, found in zip(self.labels, self.runs, strict=True):
            run = found.run
            ends = (run.history[0].reward, run.history[-1].reward) if run.history else (None, None)
            figures = map(figure, (*ends, sum(run.phase_seconds.values())))
            done = f"{run.iterations} of {run.planned.iterations}"
            rows.append([label, run.status, done, str(run.trajectories), *figures, str(len(warnings(found)))])
        return rows

    @property
    def differences(self) -> Table:
        """Of the settings that some run takes off their default. A section that a run lacks shows as `-`."""
        recipes = [_settings(found.recipe) for found in self.runs]
        chosen = (found.recipe.model_dump(exclude_defaults=True) for found in self.runs)
        keys = dict.fromkeys(key for tree in chosen for key, _ in _leaves(tree, ""))
        rows = [[key, *(recipe.get(key, "-") for recipe in recipes)] for key in keys]
        return [["setting", *self.labels], *(row for row in rows if len(set(row[1:])) > 1)]


def warnings(found: Inspection) -> list[tuple[str, str, str]]:
    """Each one's code, message and remedy."""
    damage = [entry.damage for entry in found.checkpoints if entry.damage]
    return [
        *(("damaged-checkpoint", message, "restore it from a copy, or replay from a sound one") for message in damage),
        *((symptom.code, symptom.message, symptom.help) for symptom in found.symptoms),
    ]


def details(found: Inspection) -> list[Table]:
    return tables.details(found, ROWS_SHOWN)


def shortened(text: str) -> str:
    """Without the middle, as an answer is usually at the end."""
    half, left_out = LONGEST_TEXT // 2, len(text) - LONGEST_TEXT
    return f"{text[:half]}\n[{left_out} characters left out]\n{text[-half:]}" if left_out > 0 else text


def _settings(recipe: Recipe) -> dict[str, str]:
    values, secrets = dict(_leaves(recipe.model_dump(), "")), Secrets()
    secrets.scan_tree(values)
    masked = secrets.mask_value(values)
    return {key: "(secret)" if masked[key] != value else _spelt(value) for key, value in values.items()}


def _spelt(value: Any) -> str:
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _leaves(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
