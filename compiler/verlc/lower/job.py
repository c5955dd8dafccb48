"""One job taken through lowering: its status, its recipe and the verdict on each key."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from verlc.config import Config
from verlc.diagnostics import Diagnostic
from verlc.errors import InputError, VerlcError
from verlc.lower.classify import Field, apply_limits, list_fields
from verlc.lower.easyr1 import lower_easyr1
from verlc.lower.report import Status
from verlc.lower.state import Lowering, Verdict
from verlc.lower.verl import lower_verl
from verlc.profiles import Profile
from verlc.recipe.model import RECIPE_FORMAT
from verlc.recipe.problems import NEEDS_VALUE, validate_tree
from verlc.unknown import is_unknown

if TYPE_CHECKING:
    from verlc.job import Job

_DIALECTS = {"verl": lower_verl, "easyr1": lower_easyr1}


@dataclass(frozen=True)
class Import:
    status: Status
    profile: Profile | None
    diagnostics: list[Diagnostic]
    fields: list[Field] = field(default_factory=list)
    recipe: dict[str, Any] | None = None
    """Nested, with `???` or a placeholder where input is needed. None unless the status allows a recipe."""
    comments: dict[str, str] = field(default_factory=dict)
    """What to give, by the recipe key that needs it."""


def import_job(job: Job, promised_files: Collection[str] = ()) -> Import:
    """Lower the job's one launch. `promised_files` are data files that count as being on this machine."""
    if job.source and not job.is_script and re.search(r"^\ufeff?recipe_format *:", job.source.text, re.MULTILINE):
        raise InputError(f"{job.input} is already a recipe", "check it with `verlc validate`, or run `verlc train`")
    target = job.only_target()
    if not target or not target.config:
        if target and not job.load_errors:
            raise VerlcError(
                f"{job.input} starts `{target.launch.module}`, which is not a trainer that verlc can import",
                "import a script that starts `verl.trainer.main_ppo` or EasyR1's `verl.trainer.main`",
            )
        return Import("invalid", target.choice.profile if target and target.choice else None, job.diagnostics)
    profile = target.config.profile
    lowering = lower_config(target.config, job.reading.unknowns, promised_files)
    tree = _nest({"recipe_format": RECIPE_FORMAT, **lowering.recipe})
    _reject_bad_values(lowering, tree)

    fields = [*list_fields(lowering), *_unknown_words(lowering)]
    classes = {entry.verdict.kind for entry in fields}
    diagnostics = _with_meaningless(job, lowering)
    if job.load_errors or lowering.meaningless:
        return Import("invalid", profile, diagnostics, fields)
    if "unsupported" in classes:
        return Import("unsupported", profile, diagnostics, fields)
    status: Status = "needs-input" if "needs-input" in classes else "ready"
    return Import(status, profile, diagnostics, fields, tree, lowering.comments)


def lower_config(config: Config, unknowns: Mapping[str, str], promised_files: Collection[str] = ()) -> Lowering:
    lowering = Lowering(config, unknowns, promised_files)
    apply_limits(lowering)
    _DIALECTS[config.profile.system](lowering)
    return lowering


def _nest(values: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[name] = value
    return tree


def _reject_bad_values(lowering: Lowering, tree: dict[str, Any]) -> None:
    """Say of an upstream key what the recipe's own checks say of its target."""
    for problem in validate_tree(tree)[1]:
        if problem.rule is NEEDS_VALUE or not (keys := lowering.keys_of.get(problem.key)):
            continue
        if keys[0] in lowering.verdicts and lowering.verdicts[keys[0]].kind == "unsupported":
            continue
        lowering.reject(keys[0], problem.message.replace(f"`{problem.key}`", f"`{keys[0]}`"))


def _unknown_words(lowering: Lowering) -> Iterator[Field]:
    """Words such as `$EXTRA_ARGS`, which could set any key."""
    if not lowering.config.partial:
        return
    for word in lowering.config.launch.words:
        if is_unknown(key := word.text.partition("=")[0]) and key not in lowering.settings:
            reason = f"{lowering.why_open(key)}, and it could set any key; give it a value, even an empty one"
            yield Field(key, word.text, Verdict("needs-input", reason), word.position, is_default=False)


def _with_meaningless(job: Job, lowering: Lowering) -> list[Diagnostic]:
    """One mistake gives one diagnostic, so a key that upstream's checks already fault is left to them."""
    faulted = {key for found in job.diagnostics if found.severity == "error" for key in found.keys}
    faulted |= lowering.config.doubtful
    return [*job.diagnostics, *(found for key, found in lowering.meaningless.items() if key not in faulted)]
