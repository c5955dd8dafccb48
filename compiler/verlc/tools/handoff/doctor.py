"""Checking a bundle where it has arrived. Its files are read, and none is run or imported."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.errors import VerlcError
from verlc.core.source import Source
from verlc.core.unknown import is_unknown
from verlc.frontend.yaml import YamlError, read_yaml
from verlc.lint.job import Job, load_job
from verlc.recipe.model import Recipe
from verlc.recipe.problems import shown
from verlc.tools.diff.comparison import differing, is_learned
from verlc.tools.diff.meaning import is_under
from verlc.tools.diff.sides import Side, side_of_job
from verlc.tools.handoff.imports import outside_imports
from verlc.tools.handoff.launch import translate_bundle
from verlc.tools.handoff.layout import OUTPUTS, RECIPE
from verlc.tools.handoff.listing import BUNDLE, EXPORT_AGAIN, files_in, mark_of, read_listing
from verlc.tools.handoff.reward import SOURCE
from verlc.tools.translate.outputs import SCRIPT
from verlc.upstream.profiles import Profile, load_profile, profile_ids

# A stray file in these could be loaded in place of the run's own.
_LOADED = ("model/", "critic/", "data/", "reward/")
# A quote ends Hydra's value, `datasets` expands variables and patterns, and EasyR1 takes `@` for a split.
_AWKWARD = {"verl": re.compile(r"['$*?\[]"), "easyr1": re.compile(r"['$*?\[@]")}
_LOCAL_LOGGERS = ("console", "file")


@dataclass
class Verdict:
    profile: str
    files: int
    not_carried: list[str]
    problems: list[str]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    remaining: list[str] = field(default_factory=list)

    @property
    def launchable(self) -> bool:
        return not self.problems and not errors_in(self.diagnostics)


def examine(folder: Path, words: Sequence[str] = ()) -> Verdict:
    """`words` are the overrides that the launch will be given."""
    listing = read_listing(folder, BUNDLE)
    profile, marks = _profile_of(folder, listing), listing["files"]
    verdict = Verdict(profile.id, len(marks), _texts(listing, "not_carried"), list(_damage(folder, marks)))
    if not (folder / SCRIPT).is_file():
        verdict.problems = verdict.problems or [f"{folder / SCRIPT} is missing"]
        return verdict
    if awkward := _AWKWARD[profile.system].search(os.path.abspath(folder)):
        verdict.problems.append(f"upstream misreads a path with `{awkward[0]}`, so move {folder} to one without")
        return verdict
    job = load_job(str(folder / SCRIPT), profile=profile.id)
    launched = load_job(str(folder / SCRIPT), words, profile=profile.id) if words else job
    verdict.diagnostics = [found for found in launched.diagnostics if found.severity != "info"]
    try:
        verdict.problems += _departures(folder, profile, job)
        verdict.remaining = list(_remaining(folder, profile, side_of_job(launched), _texts(listing, "packages")))
    except VerlcError as error:
        # Whatever is already named is the likelier cause.
        verdict.problems += [error.message] if verdict.launchable else []
    return verdict


def _profile_of(folder: Path, listing: Mapping[str, Any]) -> Profile:
    if listing.get("profile") not in profile_ids():
        message = f"{folder / BUNDLE} is for {shown(listing.get('profile'))}, a release that this verlc does not know"
        raise VerlcError(message, f"upgrade verlc, or {EXPORT_AGAIN}")
    return load_profile(listing["profile"])


def _texts(listing: Mapping[str, Any], key: str) -> list[str]:
    return list(map(str, listing[key])) if isinstance(listing.get(key), list) else []


def _damage(folder: Path, marks: Mapping[str, Any]) -> Iterator[str]:
    # Only what the walk finds is opened, so a listed name cannot lead out of the folder.
    present = set(files_in(folder))
    for name, mark in marks.items():
        if name not in present or not (folder / name).is_file():
            yield f"{folder / name} is missing"
        elif mark_of(folder / name) != mark:
            yield f"{folder / name} does not match its checksum"
    strays = sorted(name for name in present - marks.keys() if name.startswith(_LOADED))
    yield from (f"{folder / name} is not a part of the bundle, and the job could load it" for name in strays)


def _departures(folder: Path, profile: Profile, job: Job) -> list[str]:
    """The recipe is translated anew, and the script must learn as that does."""
    whole, found = Path(os.path.abspath(folder)), side_of_job(job)
    sizes = [size if isinstance(size, int) else None for size in (found.cluster.nodes, found.cluster.gpus_per_node)]
    translation = translate_bundle(_recipe_of(folder), whole, profile, RECIPE, *sizes)
    wanted, given = (
        side_of_job(load_job(None, translation.words(str(whole)), profile=profile.id)).meaning,
        found.meaning,
    )
    return [
        f"{folder / SCRIPT} has `{key}: {shown(given.get(key))}`, where {RECIPE} comes to {shown(wanted.get(key))}"
        for key in differing(wanted, given)
        if (is_learned(key) or is_under(key, "validation.data")) and not is_unknown([wanted.get(key), given.get(key)])
    ]


def _recipe_of(folder: Path) -> Recipe:
    """`load_recipe` would refuse the placeholder of a secret."""
    try:
        return Recipe.model_validate(read_yaml(Source.read(folder / RECIPE)).data)
    except (YamlError, ValidationError):
        raise VerlcError(f"{folder / RECIPE} is not a recipe; `verlc validate` says why") from None


def _remaining(folder: Path, profile: Profile, side: Side, packages: Sequence[str]) -> Iterator[str]:
    nodes, gpus = side.cluster.nodes, side.cluster.gpus_per_node
    yield f"Install {profile.id} with vLLM and flash-attn. transformers 5 wrote the model's config and tokenizer."
    yield f"Provide the GPUs, {gpus} on each node; `verlc plan {SCRIPT}` estimates their memory."
    if nodes != 1:
        yield f"Put the bundle at one path on all {nodes} nodes, start Ray across them, and run {SCRIPT} on the head."
    if modules := sorted({*packages, *outside_imports(folder / SOURCE)}):
        yield f"Install what the reward imports: {', '.join(modules)}."
    if variables := sorted({name for text in side.unknowns.values() for name in re.findall(r"\$\{(\w+)", text)}):
        yield f"Export {', '.join(variables)}, which the bundle does not store."
    if loggers := [name for name in side.meaning.get("logging.to", []) if name not in _LOCAL_LOGGERS]:
        yield f"Install and set up {', '.join(loggers)}."
    if side.meaning.get("model.trust_remote_code"):
        yield "Review the model's own code, which the job trusts and runs."
    if files_in(folder / OUTPUTS):
        yield f"Empty {folder / OUTPUTS} for a fresh start: the job resumes from a checkpoint that it finds there."
