"""The learner: it owns the weights, scores token sequences with them, and updates them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from verlc.recipe.model import Recipe
from verlc_runtime.algorithms.losses import LossInputs, Totals, actor_loss
from verlc_runtime.models.packing import MicroBatch, Tokens, pack
from verlc_runtime.models.policy import Policy


@dataclass(frozen=True)
class Experience:
    """One response to learn from. Each tensor has one value per response token."""

    prompt: Tokens
    response: Tokens
    advantages: Tensor
    old_logprobs: Tensor | None
    """None if the weights have not changed since it was sampled."""
    reference_logprobs: Tensor | None


@dataclass(frozen=True)
class Update:
    applied: bool
    """False if the gradient was not finite, in which case the weights and the optimiser are untouched."""
    metrics: dict[str, float]


class Learner:
    def __init__(self, policy: Policy, recipe: Recipe) -> None:
        self.version = 0
        self._policy = policy
        self._recipe = recipe
        uses_kl = recipe.kl.in_loss or recipe.kl.in_reward
        self._reference = policy.frozen_copy() if uses_kl and not policy.has_adapter else None
        if recipe.placement.gradient_checkpointing:
            policy.checkpoint_layers()
        self._trained = {name: weight for name, weight in policy.model.named_parameters() if weight.requires_grad}
        settings = recipe.optimizer
        self._optimizer = torch.optim.AdamW(
            self._trained.values(),
            betas=(settings.betas[0], settings.betas[1]),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
        )

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, weight.detach()) for name, weight in self._trained.items())

    def logprobs(self, sequences: Sequence[tuple[Tokens, Tokens]]) -> list[Tensor]:
        return self._logprobs(self._policy, sequences)

    def reference_logprobs(self, sequences: Sequence[tuple[Tokens, Tokens]]) -> list[Tensor]:
        with nullcontext(self._reference) if self._reference else self._policy.without_adapter() as reference:
            return self._logprobs(reference, sequences)

    def update(self, experiences: Sequence[Experience], lr: float) -> Update:
        """One optimiser step on the gradient of all of `experiences`."""
        totals = self._totals(experiences)
        sums: dict[str, float] = defaultdict(float)
        for batch in self._pack([(experience.prompt, experience.response) for experience in experiences]):
            inputs = self._loss_inputs(batch, [experiences[index] for index in batch.members])
            loss, parts = actor_loss(inputs, self._recipe.loss, self._recipe.kl.in_loss, totals)
            torch.autograd.backward(loss)
            for name, value in parts.items():
                sums[name] += float(value)
        grad_norm = self._step(lr)
        return Update(math.isfinite(grad_norm), {**sums, "grad_norm": grad_norm, "lr": lr})

    def save(self, folder: Path) -> None:
        # Left to guess, PEFT asks the hub whether the vocabulary grew. It never does here.
        options = {"save_embedding_layers": False} if self._policy.has_adapter else {}
        self._policy.model.save_pretrained(folder, **options)

    def _pack(self, sequences: Sequence[tuple[Tokens, Tokens]]) -> Iterator[MicroBatch]:
        return pack(sequences, self._recipe.placement.micro_batch_tokens, self._policy.device)

    @torch.no_grad()
    def _logprobs(self, policy: Policy, sequences: Sequence[tuple[Tokens, Tokens]]) -> list[Tensor]:
        found: dict[int, Tensor] = {}
        for batch in self._pack(sequences):
            found.update(zip(batch.members, policy.evaluate(batch)[0].cpu(), strict=True))
        return [found[index][: len(response)] for index, (_, response) in enumerate(sequences)]

    def _totals(self, experiences: Sequence[Experience]) -> Totals:
        schedule, sampling = self._recipe.schedule, self._recipe.sampling
        return Totals(
            tokens=sum(len(experience.response) for experience in experiences),
            # verl divides a last, smaller mini-batch by the full size too.
            sequences=min(schedule.prompts_per_update, schedule.prompts_per_iteration) * sampling.samples_per_prompt,
            scale_tokens=self._recipe.loss.scale_tokens or sampling.max_response_tokens,
        )

    def _loss_inputs(self, batch: MicroBatch, members: Sequence[Experience]) -> LossInputs:
        def padded(rows: Sequence[Tensor | None]) -> Tensor | None:
            present = [row for row in rows if row is not None]
            return pad_sequence(present, batch_first=True).to(self._policy.device) if present else None

        logprobs, entropy = self._policy.evaluate(batch, entropy_gradient=self._recipe.loss.entropy_coef != 0)
        old_logprobs = padded([member.old_logprobs for member in members])
        return LossInputs(
            mask=batch.response_mask,
            logprobs=logprobs,
            old_logprobs=logprobs.detach() if old_logprobs is None else old_logprobs,
            advantages=pad_sequence([member.advantages for member in members], batch_first=True).to(logprobs),
            entropy=entropy,
            reference_logprobs=padded([member.reference_logprobs for member in members]),
        )

    def _step(self, lr: float) -> float:
        """Returns the gradient's norm before clipping."""
        limit = self._recipe.optimizer.max_grad_norm or math.inf
        grad_norm = float(torch.nn.utils.clip_grad_norm_(self._trained.values(), limit))
        if math.isfinite(grad_norm):
            for group in self._optimizer.param_groups:
                group["lr"] = lr
            self._optimizer.step()
            self.version += 1
        self._optimizer.zero_grad()
        return grad_norm
