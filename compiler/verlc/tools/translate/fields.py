"""The translation's verdict on every key that the source sets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from verlc.core.source import Position
from verlc.tools.diff.meaning import is_under
from verlc.tools.diff.sides import Side
from verlc.tools.translate.state import Raising
from verlc.upstream.lower.classify import Field
from verlc.upstream.lower.report import FieldClass
from verlc.upstream.lower.state import Verdict
from verlc.upstream.placement import placement_keys
from verlc.upstream.verl.lower.reward import BUILT_IN_SCORERS

_PLACEMENT = ("lowered", "distributed-only")


class Entry(NamedTuple):
    key: str
    value: Any
    kind: FieldClass
    target: str | None
    """The target's key, or the file that carries the value."""
    reason: str
    position: Position | None = None
    is_default: bool = False


def list_entries(source: Side, job: Raising, quirks: list[Field]) -> list[Entry]:
    """`quirks` are the target's; one that the source has too changes nothing."""
    own = source.fields or [
        Field(key, source.meaning.get(key), _recipe_verdict(source, key), None, False) for key in sorted(source.given)
    ]
    theirs = {entry.verdict.reason for entry in quirks}
    ours = {entry.verdict.reason for entry in own if entry.verdict.kind == "approximate"}
    carried = job.keys_of.get("weights_dtype", [])
    for quirk in quirks:
        if quirk.verdict.reason not in ours and quirk.key not in carried:
            about = quirk.verdict.target or next((s for s, keys in job.keys_of.items() if quirk.key in keys), quirk.key)
            job.approximations.setdefault(about, _from_the_target(quirk.verdict.reason))
    entries = [entry for each in own if (entry := _entry(source, job, each, theirs))]
    return [*entries, *_unclaimed(job, entries)]


def _recipe_verdict(source: Side, key: str) -> Verdict:
    if is_under(key, "placement") and key != "placement.gradient_checkpointing":
        return Verdict("lowered", "", key)
    if key in source.meaning or is_under(key, "kl", "filter", "loss.dual_clip", "optimizer.max_grad_norm"):
        return Verdict("exact", "", key)
    return Verdict("informational", "it has no effect on this job upstream")


def _entry(source: Side, job: Raising, field: Field, target_quirks: set[str]) -> Entry | None:
    verdict, about = field.verdict, field.verdict.target
    placed = _cluster_field(source, field.key)
    keys = job.keys_of.get(placed or about or "", [])
    if not keys and about and verdict.kind not in _PLACEMENT:
        keys = [
            key
            for other, each in job.keys_of.items()
            if is_under(about, other) or is_under(other, about)
            for key in each
        ]
    file = next((name for section, name in job.stand_ins.items() if about and is_under(about, section)), None)
    kind: FieldClass
    if verdict.kind == "unsupported":
        kind, reason = "unsupported", f"a translation passes through a recipe, and {verdict.reason}"
    elif refusal := _reason_for(about, job.refusals):
        kind, reason = "unsupported", refusal
    elif placed and keys:
        kind, reason = "lowered", "placement, fitted to the target's rules"
    elif verdict.kind in ("ignored-upstream", "informational") and not (about and keys and about in job.meaning):
        kind, reason = verdict.kind, _without_the_runtime(verdict.reason)
    elif approximation := _reason_for(about, job.approximations):
        kind, reason = "approximate", approximation
    elif verdict.kind == "approximate" and verdict.reason not in target_quirks:
        kind, reason = "approximate", _from_the_source(verdict.reason)
    elif verdict.kind in _PLACEMENT and about != "placement.gradient_checkpointing":
        kind, reason, keys = "distributed-only", "placement that the target chooses for itself", []
    elif file:
        kind, reason, keys = "conformant", f"{file} carries it over", [file]
    elif keys and job.values[keys[0]] == field.value:
        kind, reason = "exact", "the same value"
    else:
        kind, reason = "conformant", "the same meaning, in the target's terms"
    if field.is_default and kind not in ("approximate", "unsupported"):
        return None
    return Entry(field.key, field.value, kind, keys[0] if keys else None, reason, field.position, field.is_default)


def _cluster_field(source: Side, key: str) -> str | None:
    if not source.config:
        names = {"workers": "gpus_per_node", "offload": "offload_parameters", "micro_batch_tokens": "update_tokens"}
        name = key.rpartition(".")[2]
        return names.get(name, name) if is_under(key, "placement") and name != "gradient_checkpointing" else None
    table = placement_keys(source.config.profile)
    return next((name for name, keys in table.items() if key in keys or f"+{key}" in keys), None)


def _reason_for(key: str | None, reasons: dict[str, str]) -> str | None:
    return next((reason for other, reason in reasons.items() if key and is_under(key, other)), None)


def _unclaimed(job: Raising, entries: list[Entry]) -> Iterator[Entry]:
    """What falls on no key that the user set, under the recipe's name for it."""
    given = {entry.reason for entry in entries}
    tables: list[tuple[FieldClass, dict[str, str]]] = [
        ("unsupported", job.refusals),
        ("approximate", job.approximations),
    ]
    for kind, reasons in tables:
        for key, reason in reasons.items():
            if reason not in given:
                given.add(reason)
                yield Entry(
                    key, job.get(key), kind, next(iter(job.keys_of.get(key, [])), None), reason, is_default=True
                )


def _from_the_source(reason: str) -> str:
    """Lowering's reasons set upstream against the runtime, and a translation follows the runtime's recipe."""
    if reason == BUILT_IN_SCORERS:
        return reason.replace("the runtime", "the adapter")
    return reason.replace("the runtime", "the translation").replace("the recipe", "the translation")


def _from_the_target(reason: str) -> str:
    return reason.replace("the runtime", "the source").replace("the recipe", "the source")


def _without_the_runtime(reason: str) -> str:
    return "it does not change what is learned, and is left to the target" if "runtime" in reason else reason
