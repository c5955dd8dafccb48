"""What one step is made of: prompts, sequences, mini-batches and micro-batches."""

from __future__ import annotations

from typing import NamedTuple

from verlc.tools.plan.layout import Pieces
from verlc.tools.plan.subject import Subject

_BATCH, _MINI, _SAMPLES = "schedule.prompts_per_iteration", "schedule.prompts_per_update", "sampling.samples_per_prompt"
_LENGTHS = ("data.max_prompt_tokens", "sampling.max_response_tokens")


class Updates(NamedTuple):
    """How the actor or the critic learns from a step. None is a figure that is not known."""

    mini_batches: int | None
    sequences_per_mini_batch: int | None
    passes: int | None
    updates: int | None
    sequence_parallel: int | None = None
    sequences_per_gpu: int | None = None
    micro_batches_per_gpu: int | None = None
    """An upper bound where micro-batches go by tokens."""
    micro_batch_sequences: int | None = None
    micro_batch_tokens: int | None = None


def updates_of(subject: Subject, name: str) -> Updates:
    """`name` is `actor` or `critic`."""
    schedule, critic = subject.recipe.schedule, subject.recipe.active_critic if name == "critic" else None
    mini = (critic and critic.prompts_per_update) or schedule.prompts_per_update
    passes = (critic and critic.passes) or schedule.passes
    sizes = [_BATCH, _MINI, *(["critic.prompts_per_update"] if critic else [])]
    count = -(-schedule.prompts_per_iteration // mini) if subject.knows(*sizes) else None
    known_passes = passes if subject.knows("schedule.passes", *(["critic.passes"] if critic else [])) else None
    sequences = subject.sequences_in(name) if subject.knows(*sizes, _SAMPLES) else None
    whole = Updates(count, sequences, known_passes, count and known_passes and count * known_passes)
    if sequences is None or not subject.knows(*_LENGTHS):
        return whole
    cut = subject.upstream_pieces(name) if subject.layout else packed(subject, sequences)
    if cut is None:
        return whole
    return Updates(*whole[:4], cut.ways, cut.sequences, cut.micro_batches, cut.micro_sequences, cut.micro_tokens)


def packed(subject: Subject, sequences: int) -> Pieces:
    """How our runtime packs one worker's share: each prompt once with as many of its responses as fit."""
    recipe = subject.recipe
    ways = recipe.placement.sequence_parallel or 1
    samples, budget = recipe.sampling.samples_per_prompt, ways * recipe.placement.tokens
    # A response's last token is predicted and never read.
    prompt, response = recipe.data.max_prompt_tokens, recipe.sampling.max_response_tokens - 1
    own = -(-sequences * ways // recipe.placement.workers)
    groups, samples = -(-own // samples), min(samples, own)
    together = max(1, min(samples, (budget - prompt) // response if response else samples * (prompt <= budget)))
    rows = [(groups * (samples // together), together), (groups * bool(samples % together), samples % together)]
    widths = [(count, prompt + responses * response) for count, responses in rows]
    micro_batches = sum(-(-count // max(1, budget // width)) for count, width in widths)
    # Shorter sequences can fill a micro-batch to its limit.
    tokens = min(max(budget, prompt + response), sum(count * width for count, width in widths))
    return Pieces(ways, own, None, -(-tokens // ways), micro_batches)


def count_checkpoints(subject: Subject, iterations: int | None) -> int | None:
    """Those that are written, of which `checkpoints.keep` stay."""
    every, limit = subject.recipe.checkpoints.every, subject.recipe.schedule.max_iterations
    always_saves_end = subject.layout is None or subject.layout.always_saves_end
    if not subject.knows("checkpoints.every"):
        return None
    if iterations == 0 or every is None:
        return int(always_saves_end and iterations != 0)
    if iterations is None:
        return None
    # verl knows a step for the last only by its limit, which the epochs may never reach.
    saves_end = always_saves_end or limit in (None, iterations)
    return iterations // every + (saves_end and iterations % every > 0)
