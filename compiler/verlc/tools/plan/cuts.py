"""The micro-batches that are part of an upstream job's maths, which `diff` counts as learned."""

from __future__ import annotations

from typing import TYPE_CHECKING

from verlc.core.errors import VerlcError
from verlc.tools.plan.subject import subject_of

if TYPE_CHECKING:
    from verlc.lint.job import Job


def cuts_in_the_maths(job: Job) -> dict[str, str]:
    """The size of one micro-batch, for each of the `actor` and the `critic` whose loss depends on it."""
    try:
        subject = subject_of(job)
    except VerlcError:
        return {}
    cuts = {}
    for name in ("actor", "critic") if subject.recipe.active_critic else ("actor",):
        if subject.layout and subject.layout.why_fixed(name, subject.values) and (cut := subject.upstream_pieces(name)):
            size = cut.micro_sequences
            cuts[name] = f"{size} sequence{'s' * (size != 1)}" if size else f"{cut.micro_tokens * cut.ways} tokens"
    return cuts
