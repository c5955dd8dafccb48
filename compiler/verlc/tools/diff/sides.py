"""A recipe or an upstream job, in the one form that `diff` and `translate` work on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from verlc.core.diagnostics import errors_in
from verlc.core.errors import VerlcError
from verlc.core.secrets import Secrets
from verlc.core.trees import flatten
from verlc.core.unknown import PLACEHOLDER, Unknowns
from verlc.frontend.project import shown
from verlc.recipe.fields import owning_key
from verlc.recipe.model import Recipe
from verlc.tools.diff.meaning import Meaning, meaning_of, values_of
from verlc.tools.diff.stand_ins import REPORT_NAME, stand_in_beside
from verlc.tools.importing import import_job
from verlc.tools.importing.job import errors_that_cloud
from verlc.upstream.config import Config
from verlc.upstream.lower.classify import Field
from verlc.upstream.lower.state import NO_MEANING
from verlc.upstream.placement import UpstreamPlacement, placement_of_config, placement_of_recipe

if TYPE_CHECKING:
    from verlc.lint.job import Job

LABELS = {"name": "trainer.experiment_name", "logging.project": "trainer.project_name"}
"""Both systems spell these alike."""
_FAULTS_SHOWN = 3


@dataclass(frozen=True)
class Side:
    name: str
    meaning: Meaning
    cluster: UpstreamPlacement
    unknowns: Mapping[str, str]
    """The shell expression of each placeholder. Secrets are among them."""
    config: Config | None = None
    """None for a recipe."""
    fields: list[Field] = field(default_factory=list)
    """What lowering made of each key of `config`."""
    notes: list[str] = field(default_factory=list)
    given: frozenset[str] = frozenset()
    """For a recipe, the keys that it spells out."""
    cuts: Mapping[str, str] = field(default_factory=dict)
    """The size of a micro-batch of the `actor` and the `critic`, where it is part of upstream's maths."""
    code: Mapping[str, str] = field(default_factory=dict)
    """A digest of each part of its fork that is not the release's."""

    @property
    def system(self) -> str:
        return self.config.profile.system if self.config else "recipe"

    @property
    def profile_id(self) -> str:
        return self.config.profile.id if self.config else "recipe"


def longest_sequence(meaning: Meaning) -> int | None:
    prompt, response = meaning["data.max_prompt_tokens"], meaning["sampling.max_response_tokens"]
    return prompt + response if isinstance(prompt, int) and isinstance(response, int) else None


def side_of_recipe(recipe: Recipe, name: str = "the recipe") -> Side:
    unknowns, values = Unknowns(), values_of(recipe)
    # A run keeps each of its secrets as the placeholder of a variable.
    for variable in PLACEHOLDER.findall(repr(values)):
        unknowns.add(variable, f"${{{variable}}}")
    secrets = Secrets(unknowns)
    secrets.scan_tree(values)
    meaning = meaning_of(secrets.mask_value(values))
    given = frozenset(map(owning_key, flatten(recipe.model_dump(exclude_unset=True)))) & values.keys()
    return Side(name, meaning, placement_of_recipe(recipe.placement), unknowns, given=frozenset(given))


def side_of_job(job: Job) -> Side:
    name, result, config = job.input or "the job", import_job(job), job.only_config()
    if result.status == "invalid" or not config:
        errors = errors_in(result.diagnostics)
        faults = (
            errors_that_cloud(job)
            or [found for found in errors if found.code == NO_MEANING.code]
            or errors
            or result.diagnostics
        )
        lines = [f"{found.position or name}: {found.message}" for found in faults[:_FAULTS_SHOWN]]
        raise VerlcError(
            "\n  ".join([f"{name} does not describe a whole job", *lines]), "`verlc lint` shows each fault"
        )
    meaning, unknowns, notes = meaning_of(result.values), dict(job.reading.unknowns), list(result.caveats)
    # A recipe drops the unknown parts of a name, and a script can keep them.
    for key, own in LABELS.items():
        if key in result.values:
            meaning[key] = str(config.get(own))
    if job.input and (found := stand_in_beside(job.input, meaning)):
        meaning, unknowns = found[0].seen_through(meaning), {**found[1], **unknowns}
        notes.append(f"its converted data and reward adapter count as their originals, which {REPORT_NAME} names")
    notes += _passed_over_copies(job.input, config) if job.input else ()
    cluster = placement_of_config(config, longest_sequence(meaning))
    return Side(name, meaning, cluster, unknowns, config, result.fields, notes)


def _passed_over_copies(input: str, config: Config) -> Iterator[str]:
    """A script of another checkout reads this one's files, as bash would have it, and so seems to equal its twin."""
    folders = Path(os.path.abspath(input)).parents
    for file in dict.fromkeys(setting.position.file for setting in config.settings if setting.position):
        own = next((folder / file for folder in folders if os.path.isfile(folder / file)), None)
        if file != input and own and os.path.isfile(file) and not own.samefile(file):
            yield f"it reads {file} from the working directory, and not {shown(own)}; start from a folder above both"
