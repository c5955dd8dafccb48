"""Packing sequences into micro-batches, and trying again with less memory when it runs out."""

import gc
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from verlc.recipe.model import Placement
from verlc_runtime.failures import is_out_of_memory
from verlc_runtime.learner.models import Models
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.backbone import Backbone
from verlc_runtime.models.packing import Context, Group, TokenSequence
from verlc_runtime.rollout.decoder import release

DUMMY_INDEX = -1
# It has several tokens, since a compiled layer would be compiled again for a single one.
DUMMY_MICRO_BATCH = [Group(Context((0,) * 8), {DUMMY_INDEX: (0,) * 8})]

T = TypeVar("T")


class MicroBatcher:
    def __init__(self, placement: Placement, models: Models, ranks: Ranks) -> None:
        self._placement, self._models, self._ranks = placement, models, ranks
        self._tokens, self._sequence_parallel = placement.tokens, placement.sequence_parallel or 1
        self._reshard = placement.reshard is not False or ranks.count == 1

    def run(
        self, backbone: Backbone, sequences: Sequence[TokenSequence], passes: Callable[[list[list[Group]]], T]
    ) -> T:
        """Call `passes` with the groups of each micro-batch. If memory runs out, call it again, to use less."""
        while True:
            packed = backbone.pack(sequences, self._tokens * self._sequence_parallel)
            # Of two micro-batches that are equally wide, one with a single sequence counts as the wider.
            shapes = [
                (sum(group.width for group in groups), sum(len(group.responses) for group in groups) == 1)
                for groups in packed
            ]
            found = self._ranks.all_gather((len(packed), max(shapes, default=(0, True))))
            count, (widest, is_single) = max(own[0] for own in found), max(own[1] for own in found)
            try:
                with self._ranks.synchronised(backbone, self._reshard):
                    # Ranks gather each layer together, so all must run the same number of micro-batches.
                    return passes(packed + [DUMMY_MICRO_BATCH] * (count - len(packed)))
            except Exception as error:
                if not (is_out_of_memory(error) and (change := self._use_less(backbone, 0 if is_single else widest))):
                    raise
            self._models.warnings.append(f"memory ran out, so the run goes on with {change}")
            for train_state in self._models.train_states.values():
                train_state.forget_gradients()
            gc.collect()

    def _use_less(self, backbone: Backbone, widest: int) -> str | None:
        """Make the cheapest change that is left, and name it. `widest` is 0 if that micro-batch cannot be divided."""
        if self._models.actor.step_recorder:
            self._models.actor.step_recorder = None
            release(self._models.actor)
            return "no CUDA graphs, which kept the decoder's cache"
        if widest:
            self._tokens = max(1, widest // 2 // self._sequence_parallel)
            if self._tokens * self._sequence_parallel < widest:
                return f"`placement.micro_batch_tokens: {self._tokens}`"
        # The changes below may leave room for micro-batches of the first size.
        self._tokens = self._placement.tokens
        if not self._reshard:
            self._reshard = True
            return "`placement.reshard: true`"
        if torch.is_grad_enabled() and backbone.layers and not backbone.is_checkpointed:
            backbone.checkpoint_layers()
            return "`placement.gradient_checkpointing: true`"
        return None
