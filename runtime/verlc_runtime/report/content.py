"""The content of a report, which the HTML page and the Markdown file share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verlc.core.secrets import Secrets
from verlc.core.trees import flatten
from verlc.recipe.model import Recipe
from verlc_runtime.runs import tables
from verlc_runtime.runs.diagnoses import RunProblem
from verlc_runtime.runs.episodes import Passage, conversation
from verlc_runtime.runs.formatting import format_number
from verlc_runtime.runs.inspection import Inspection
from verlc_runtime.runs.tables import Table
from verlc_runtime.runs.trajectories import Sample

ROWS_SHOWN = 12
LONGEST_TEXT = 4000


@dataclass(frozen=True)
class RunReport:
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
            figures = map(format_number, (*ends, sum(run.phase_seconds.values())))
            done = f"{run.iterations} of {run.planned.iterations}"
            rows.append([label, run.status, done, str(run.trajectories), *figures, str(len(warnings(found)))])
        return rows

    @property
    def differences(self) -> Table:
        """Among the settings that some run changes from their default. A section that a run lacks shows as `-`."""
        recipes = [_settings(found.recipe) for found in self.runs]
        chosen = (found.recipe.model_dump(exclude_defaults=True) for found in self.runs)
        keys = dict.fromkeys(key for tree in chosen for key, value in flatten(tree).items() if value != {})
        rows = [[key, *(recipe.get(key, "-") for recipe in recipes)] for key in keys]
        return [["setting", *self.labels], *(row for row in rows if len(set(row[1:])) > 1)]


def warnings(found: Inspection) -> list[RunProblem]:
    remedy = "restore it from a copy, or replay from a sound one"
    return [*(RunProblem("damaged-checkpoint", message, remedy) for message in found.damage), *found.problems]


def details(found: Inspection) -> list[Table]:
    return tables.details(found, ROWS_SHOWN)


def passages(sample: Sample) -> list[Passage]:
    """Every turn of a conversation."""
    parts = [Passage("prompt", "prompt", sample.trajectory.prompt), *conversation(sample.trajectory)]
    return [Passage(kind, shortened(label), shortened(text)) for kind, label, text in parts]


def shortened(text: str) -> str:
    """Without the middle, as an answer is usually at the end."""
    half, left_out = LONGEST_TEXT // 2, len(text) - LONGEST_TEXT
    return f"{text[:half]}\n[{left_out} characters left out]\n{text[-half:]}" if left_out > 0 else text


def _settings(recipe: Recipe) -> dict[str, str]:
    values, secrets = {key: value for key, value in flatten(recipe.model_dump()).items() if value != {}}, Secrets()
    secrets.scan_tree(values)
    masked = secrets.mask_value(values)
    return {key: "(secret)" if masked[key] != value else _as_text(value) for key, value in values.items()}


def _as_text(value: Any) -> str:
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
