"""One job taken from its source to a target profile."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError, VerlcError
from verlc.core.trees import MISSING, flatten
from verlc.frontend.quoting import join_command
from verlc.recipe.model import Recipe
from verlc.tools.diff.sides import Side, side_of_recipe
from verlc.tools.diff.stand_ins import StandIn
from verlc.tools.translate.checking import check
from verlc.tools.translate.easyr1 import raise_to_easyr1
from verlc.tools.translate.fields import Entry, list_entries
from verlc.tools.translate.placing import put_cluster
from verlc.tools.translate.state import Raising
from verlc.tools.translate.verl import raise_to_verl
from verlc.tools.translate.words import needed_values, words_of
from verlc.upstream.placement import UpstreamPlacement
from verlc.upstream.profiles import Profile, load_profile

_DIALECTS = {"verl": raise_to_verl, "easyr1": raise_to_easyr1}
_REFUSALS_SHOWN = 8


@dataclass(frozen=True)
class Translation:
    source: Side
    profile: Profile
    values: dict[str, Any]
    """What differs from the target's defaults, by its dotted key."""
    entries: list[Entry]
    stand_in: StandIn
    files: dict[str, str] = field(default_factory=dict)
    """The reward adapter and the chat template, where the job needs them."""
    conversions: dict[str, list[str]] = field(default_factory=dict)
    """The words after `verlc data convert`, by the file that they make."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What the launch must export for the adapter."""
    notes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def refusal(self) -> VerlcError | None:
        """Why there is no job to launch, if so."""
        refused = {entry.reason: entry for entry in reversed(self.entries) if entry.kind == "unsupported"}
        if not refused:
            return None
        lines = [
            f"{entry.key}: {reason}" if self.source.config and not entry.is_default else reason
            for reason, entry in reversed(refused.items())
        ]
        more = [f"and {len(lines) - _REFUSALS_SHOWN} more"] if len(lines) > _REFUSALS_SHOWN else []
        heading = f"{self.source.name} cannot be translated to {self.profile.id}"
        remedy = "change those settings after `--`, or choose another target"
        if self.source.system == self.profile.system:
            remedy += "; `verlc migrate` moves a job between releases without a recipe"
        return VerlcError("\n  ".join([heading, *lines[:_REFUSALS_SHOWN], *more]), remedy)

    def words(self, folder: str = ".") -> list[str]:
        """Those after the module, for a job whose own files are in `folder`."""
        return words_of(self.values, self.profile, folder)

    def command(self, folder: str = ".") -> str:
        program = ["python3", "-m", self.profile.module]
        return join_command(program, self.words(folder), self.source.unknowns, multiline=False)


def translate(source: Side, profile: Profile, cluster: UpstreamPlacement | None = None) -> Translation:
    """`cluster` replaces the source's own placement. What the target cannot express ends in `refusal`."""
    if profile.base:
        raise InputError("verlc knows a fork's keys and not its maths", f"translate to {profile.base.id}, its base")
    _require_values(source)
    job = Raising(source.meaning, profile)
    _DIALECTS[profile.system](job)
    put_cluster(job, cluster or source.cluster)
    values = needed_values(job.values, profile)
    checked = check(job, words_of(values, profile))
    entries = list_entries(source, job, checked.quirks)
    notes = [*source.notes, *job.notes]
    if exported := list(source.config.launch.exports) if source.config else []:
        notes.append(f"the source exports {shlex.join(exported)}, which the translation leaves to you")
    parts = (job.files, job.conversions, job.adapter_variables, notes, checked.diagnostics)
    return Translation(source, profile, values, entries, checked.stand_in, *parts)


def _require_values(source: Side) -> None:
    """An unknown that is a whole value passes into the script. One that others were worked out from cannot."""
    lost = {key for key, value in flatten(source.meaning).items() if value == MISSING}
    reasons = [
        f"{entry.key}: {entry.verdict.reason}"
        for entry in source.fields
        if entry.verdict.kind == "needs-input" and entry.verdict.target in (None, *lost)
    ]
    if reasons or lost:
        heading = f"{source.name} leaves values open that the translation depends on"
        remedy = "give variables with --env NAME=VALUE, and keys after `--`"
        raise VerlcError("\n  ".join([heading, *(reasons or sorted(lost))]), remedy)


def translate_recipe(recipe: Recipe, profile_id: str, cluster: UpstreamPlacement | None = None) -> Translation:
    """Raises VerlcError, which names what the target cannot express."""
    translation = translate(side_of_recipe(recipe), load_profile(profile_id), cluster)
    if translation.refusal:
        raise translation.refusal
    return translation
