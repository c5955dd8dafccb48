"""Decoding with transformers' own loop and caches, for a model that cannot share prompts."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from verlc_runtime.models.packing import Context
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.engine import Completion, Decoding
from verlc_runtime.rollout.sampling import Responses, Sampler


def sample_with_stock_model(
    policy: Policy, context: Context, seeds: Sequence[int], decoding: Decoding, version: int
) -> list[Completion]:
    """A sample for each seed. transformers decodes greedily, from scores that admit only our own draw."""
    sampler = Sampler(decoding, policy.device)
    responses = Responses.empty(len(seeds), decoding.max_tokens + 1, policy.device)
    responses.start(seeds)

    def force_our_tokens(tokens: Tensor, scores: Tensor) -> Tensor:
        sampler.extend(responses, scores.float() / sampler.temperature)
        return torch.full_like(scores, -torch.inf).scatter_(1, responses.last_tokens(), 0.0)

    def all_finished(tokens: Tensor, scores: Tensor, **unused: object) -> Tensor:
        return responses.finished.all().expand(len(seeds))

    tokens = torch.tensor([context.tokens] * len(seeds), device=policy.device)
    vision = {name: torch.cat([part] * len(seeds)).to(policy.device) for name, part in context.vision.items()}
    # The model's own settings, such as a repetition penalty, would change the scores.
    declared = policy.stock.generation_config
    policy.stock.generation_config = GenerationConfig.from_dict({"max_new_tokens": decoding.max_tokens})
    try:
        policy.stock.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            **vision,
            logits_processor=LogitsProcessorList([force_our_tokens]),
            stopping_criteria=StoppingCriteriaList([all_finished]),
        )
    finally:
        policy.stock.generation_config = declared
    return responses.completions(decoding, version)
