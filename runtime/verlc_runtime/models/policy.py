"""The policy: a trunk, and an output head that runs in chunks, so that all the logits never exist at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from verlc_runtime.models.packing import MicroBatch
from verlc_runtime.models.trunk import Trunk, recomputed

LOGITS_AT_ONCE = 2**24


class Evaluation(NamedTuple):
    logprobs: Tensor
    entropy: Tensor
    squared_probabilities: Tensor
    """Summed over the vocabulary."""


class Policy(Trunk):
    def __init__(self, model: Any, precision: torch.dtype, temperature: float) -> None:
        super().__init__(model, precision)
        self.temperature = temperature
        # What Cohere, Granite and Gemma do after their heads. `support.choose_path` catches any other such step.
        scale, divisor = (getattr(self.text_config, name, None) or 1 for name in ("logit_scale", "logits_scaling"))
        self._logit_scale = scale / divisor
        self._logit_cap = getattr(self.text_config, "final_logit_softcapping", None)

    def logits(self, states: Tensor, temperature: float) -> Tensor:
        logits: Tensor = self.stock.get_output_embeddings()(states).float()
        if self._logit_cap:
            logits = self._logit_cap * (logits / self._logit_cap).tanh()
        return logits if self._logit_scale == temperature else logits * (self._logit_scale / temperature)

    def evaluate(self, batch: MicroBatch, *, entropy_gradient: bool = False) -> Evaluation:
        """Figures for each response token, at the sampling temperature and laid out like `batch.response_mask`."""

        def work() -> list[Tensor]:
            size = max(1, LOGITS_AT_ONCE // self.text_config.vocab_size)
            chunks = zip(torch.split(self.response_states(batch), size), torch.split(batch.targets, size), strict=True)
            if entropy_gradient or not self._head_is_frozen():
                parts = [recomputed(self._through_head, *chunk, entropy_gradient) for chunk in chunks]
            else:
                parts = [self._past_frozen_head(*chunk) for chunk in chunks]
            return [batch.by_sequence(torch.cat(column)) for column in zip(*parts, strict=True)]

        return Evaluation(*self(work))

    def _head_is_frozen(self) -> bool:
        head = self.stock.get_output_embeddings()
        trains = torch.is_grad_enabled() and any(weight.requires_grad for weight in head.parameters())
        return type(head) is nn.Linear and not trains and not self._logit_cap

    def _through_head(self, states: Tensor, targets: Tensor, entropy_gradient: bool) -> Evaluation:
        logprobs = self.logits(states, self.temperature).log_softmax(dim=1)
        spread = logprobs if entropy_gradient else logprobs.detach()
        probabilities = spread.exp()
        squares = torch.linalg.vector_norm(probabilities.detach(), dim=1).square()
        return Evaluation(logprobs.gather(1, targets[:, None])[:, 0], -(probabilities * spread).sum(dim=1), squares)

    def _past_frozen_head(self, states: Tensor, targets: Tensor) -> Evaluation:
        """Each log-probability's gradient by its state is found on the way, so no logits are computed again."""
        with torch.no_grad():
            logprobs = self.logits(states, self.temperature).log_softmax(dim=1)
            chosen, probabilities = logprobs.gather(1, targets[:, None]), logprobs.exp()
            entropy = -logprobs.mul_(probabilities).sum(dim=1)
            found = Evaluation(chosen[:, 0], entropy, torch.linalg.vector_norm(probabilities, dim=1).square())
            if not states.requires_grad:
                return found
            errors = probabilities.scatter_add_(1, targets[:, None], torch.full_like(chosen, -1))
            slopes = (
                (errors @ self.stock.get_output_embeddings().weight).float() * -self._logit_scale / self.temperature
            )
        carrier = (states.float() * slopes).sum(dim=1)
        return found._replace(logprobs=found.logprobs + (carrier - carrier.detach()))
