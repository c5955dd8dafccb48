"""From what a scan saw to what the user is told: the root cause first, with its overrides."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from verlc.tools.diagnose import fixes as mends
from verlc.tools.diagnose import memory
from verlc.tools.diagnose.scan import Scan, Sighting
from verlc.tools.diagnose.settings import Evidence
from verlc.tools.diagnose.signatures import Signature
from verlc.tools.diagnose.tuner import Override, Tuner

UNRECOGNISED = Signature(
    id="unrecognised-exception",
    title="a process raised an exception that verlc does not know",
    cause="The failures below follow from a process that has stopped, so this one is the likely start.",
    remedy="Read its traceback, above this line of the log.",
    source="",
)
_TIERS = ("cause", "symptom", "aftermath")


@dataclass(frozen=True)
class Finding:
    signature: Signature
    sighting: Sighting
    role: Literal["root", "other", "outlived"]
    overrides: list[Override]
    consequences: list[tuple[Signature, Sighting]]


def findings(found: Scan, evidence: Evidence | None) -> list[Finding]:
    seen = _merged({signature: sighting for signature, sighting in found.sightings.items() if signature})
    order = sorted(seen, key=lambda signature: (_TIERS.index(signature.tier), seen[signature].line))
    outlived = _merged(found.outlived)
    if found.finished:
        # Workers are torn down noisily. EasyR1 still has a checkpoint to save, so a real cause stands.
        outlived = {each: seen.pop(each) for each in order if each.tier != "cause"} | outlived
        order = [each for each in order if each in seen]
    stranger = found.sightings.get(None)
    if order and stranger and _explains(stranger, order[0], seen[order[0]]):
        seen[UNRECOGNISED] = stranger
        order.insert(0, UNRECOGNISED)

    def overrides(signature: Signature, sighting: Sighting) -> list[Override]:
        return _overrides(signature, sighting, found, evidence) if evidence else []

    result = []
    if order:
        root, *rest = order
        following = sorted(((each, seen[each]) for each in rest if each.tier != "cause"), key=lambda pair: pair[1].line)
        result.append(Finding(root, seen[root], "root", overrides(root, seen[root]), following))
        others = (each for each in rest if each.tier == "cause")
        result += [Finding(each, seen[each], "other", overrides(each, seen[each]), []) for each in others]
    earlier = ((each, sighting) for each, sighting in outlived.items() if each not in seen)
    return result + [Finding(*pair, "outlived", overrides(*pair), []) for pair in earlier]


def _merged(sightings: dict[Signature, Sighting]) -> dict[Signature, Sighting]:
    """An error repeated without its traceback counts towards the one whose traceback tells the phase."""
    merged = dict(sightings)
    for general, plain in sightings.items():
        if special := next((each for each in sightings if each.like == general.id), None):
            merged[special].count += plain.count
            del merged[general]
    return merged


def _explains(exception: Sighting, signature: Signature, sighting: Sighting) -> bool:
    # Ray reports an actor's death before the exception that it died of.
    return signature.tier == "aftermath" or (signature.tier == "symptom" and exception.line < sighting.line)


def _overrides(signature: Signature, sighting: Sighting, found: Scan, evidence: Evidence) -> list[Override]:
    """Those that are right under every release that the job may have run on."""
    if signature.mend is None:
        return []
    mend = getattr(memory, signature.mend, None) or getattr(mends, signature.mend)
    first, *rivals = (list(mend(Tuner(settings, sighting, found.rows))) for settings in evidence.readings)
    agreed = (each for each in first if all(each.word in (other.word for other in rival) for rival in rivals))
    # A value that came from the log cannot be trusted to survive quoting.
    return list({each.key: each for each in agreed if not re.search(r"'.*'.*'|\\", each.word)}.values())
