"""Applying the overlay's limits and rules, and listing the report's fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from verlc.config import flatten
from verlc.lower.overlay import Claim, Limit
from verlc.lower.state import Lowering, Verdict
from verlc.recipe.problems import is_open
from verlc.source import Position

UNCLASSIFIED = Verdict("unsupported", "verlc does not know what this key does; if it changes nothing, remove it")
_WORTH_REPORTING_UNSET = ("approximate", "needs-input", "unsupported")


class Field(NamedTuple):
    key: str
    value: Any
    verdict: Verdict
    position: Position | None
    is_default: bool


def apply_limits(job: Lowering) -> None:
    """Mark what the runtime lacks. It runs before the dialect, which leaves those keys be."""
    for limit in job.overlay.limits:
        if not _applies(job, limit, unknown_passes=bool(limit.unless)):
            continue
        thrown = [key for key, harmless in limit.unless.items() if job.get(key) not in harmless]
        switches = thrown if limit.unless else [next(iter(limit.when))]
        doubts = [key for key in (*switches, *limit.when) if is_open(job.get(key))]
        if switches and doubts and limit.kind == "unsupported":
            for key in doubts:
                reason = f"{job.why_open(job.get(key))}, and the recipe assumes a value that the runtime supports"
                job.note(key, Verdict("needs-input", reason))
        elif switches:
            for key in (*switches, *filter(limit.matches, job.settings)):
                # A critic's path may follow the actor's, which is not at fault.
                job.note(key, Verdict(limit.kind, limit.reason), spread=key in switches)


def list_fields(job: Lowering) -> Iterator[Field]:
    """Every key that the user set, then each default that the runtime cannot honour."""
    for key, setting in job.settings.items():
        value = job.get(key) if key in job.config.values or setting.action == "delete" else setting.value
        yield Field(key, value, verdict_for(job, key), setting.position, is_default=False)
    for key, verdict in job.verdicts.items():
        origin = job.config.origins.get(key)
        is_covered = bool(origin and origin.follows) or any(key.startswith(f"{other}.") for other in job.settings)
        if verdict.kind in _WORTH_REPORTING_UNSET and key not in job.settings and not is_covered:
            yield Field(key, job.get(key), verdict, None, is_default=True)


def verdict_for(job: Lowering, key: str) -> Verdict:
    if key in job.verdicts:
        return job.verdicts[key]
    # A section that was deleted or given whole stands for the keys in it.
    inner = [verdict for other, verdict in job.verdicts.items() if other.startswith(f"{key}.")]
    if isinstance(section := job.get(key), dict):
        inner += [verdict_for(job, leaf) for leaf in flatten(section, f"{key}.")]
    if inner:
        return max(inner, key=lambda verdict: verdict.weight)
    return _dormant(job, key) or _by_rule(job, key) or _structural(job, key) or UNCLASSIFIED


def _dormant(job: Lowering, key: str) -> Verdict | None:
    for limit in job.overlay.limits:
        if limit.name and _covers(job, limit, key):
            return Verdict("informational", f"the job does not use {limit.name}")
    return None


def _covers(job: Lowering, limit: Limit, key: str) -> bool:
    return (key in limit.unless or limit.matches(key)) and (limit.engines is None or job.engine in limit.engines)


def _by_rule(job: Lowering, key: str) -> Verdict | None:
    for rule in job.overlay.rules:
        if rule.matches(key) and _applies(job, rule) and (key in job.settings or not rule.only_if_set):
            return Verdict(rule.kind, rule.reason, rule.target)
    return None


def _structural(job: Lowering, key: str) -> Verdict | None:
    """Keys that only shape the config, whose effect shows in other keys."""
    action = job.settings[key].action if key in job.settings else None
    if action == "group":
        return Verdict("informational", "it picks a group of defaults, and the recipe is made from the result")
    if action and job.get(key) is None and key not in job.config.values:
        return Verdict("informational", "it is not in the final config")
    for other, origin in job.config.origins.items():
        if any(f"{key}.".startswith(f"{followed}.") for followed in origin.follows):
            return Verdict("informational", f"it acts through `{other}`")
    outer = next((verdict for other, verdict in job.verdicts.items() if key.startswith(f"{other}.")), None)
    return outer if isinstance(job.get(key.rpartition(".")[0]), list) else None


def _applies(job: Lowering, claim: Claim, unknown_passes: bool = False) -> bool:
    def meets(conditions: Mapping[str, list[Any]], unknown_passes: bool) -> bool:
        values = ((job.get(key), wanted) for key, wanted in conditions.items())
        return all(value in wanted or (unknown_passes and is_open(value)) for value, wanted in values)

    if claim.engines is not None and job.engine not in claim.engines:
        return False
    return meets(claim.when, unknown_passes) and not (claim.exception and meets(claim.exception, False))
