"""Decoding with transformers' own loop and caches, for a model that cannot share prompts."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from verlc_runtime.models.packing import Context
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.engine import Decoding
from verlc_runtime.rollout.sampling import Draft, extend


def write_with_stock_model(policy: Policy, context: Context, drafts: Sequence[Draft], decoding: Decoding) -> None:
    """Finish the drafts of one prompt. transformers decodes greedily, from scores that admit only our own draw."""

    def impose(tokens: Tensor, scores: Tensor) -> Tensor:
        rows = [row for row, draft in enumerate(drafts) if not draft.is_finished(decoding)]
        if rows:
            extend([drafts[row] for row in rows], scores[rows].float() / (decoding.temperature or 1.0), decoding)
        last = torch.tensor([draft.tokens[-1:] for draft in drafts], device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter_(1, last, 0.0)

    def all_finished(tokens: Tensor, scores: Tensor, **unused: object) -> Tensor:
        return torch.full((len(drafts),), all(draft.is_finished(decoding) for draft in drafts), device=tokens.device)

    tokens = torch.tensor([context.tokens] * len(drafts), device=policy.device)
    vision = {name: torch.cat([part] * len(drafts)).to(policy.device) for name, part in context.vision.items()}
    # The model's own settings, such as a repetition penalty, would change the scores.
    declared = policy.stock.generation_config
    policy.stock.generation_config = GenerationConfig.from_dict({"max_new_tokens": decoding.max_tokens})
    try:
        policy.stock.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            **vision,
            logits_processor=LogitsProcessorList([impose]),
            stopping_criteria=StoppingCriteriaList([all_finished]),
        )
    finally:
        policy.stock.generation_config = declared
