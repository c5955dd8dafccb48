"""Which models can share prompts on packed rows: by their config first, then by a trial."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from verlc.core.errors import VerlcError
from verlc_runtime.failures import cause, explained, is_out_of_memory
from verlc_runtime.models.backbone import Backbone
from verlc_runtime.models.packing import Context, MicroBatch, TokenSequence, unpack
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.value import ValueModel

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "global"}
# A trial has no image, so only models whose images are known to attend causally may share prompts.
IMAGE_MODELS = {"idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"}
# Of the mean gap in log-probability. Rounding alone stays several times below these.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.2}


def check_context(name: str, config: Any, longest_prompt: int, max_response_tokens: int) -> None:
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    stretch = rope.get("factor") or 1 if rope.get("rope_type") in ("yarn", "linear") else 1
    limit = int(stretch * (getattr(config, "max_position_embeddings", None) or 0))
    if limit and longest_prompt + max_response_tokens > limit:
        raise VerlcError(
            f"the longest prompt ({longest_prompt} tokens) and `sampling.max_response_tokens` "
            f"({max_response_tokens}) exceed the context of {name} ({limit} tokens)",
            "lower `sampling.max_response_tokens` or `data.max_prompt_tokens`: verlc cannot train past it",
        )


@torch.no_grad()
def choose_path(
    name: str,
    backbone: Policy | ValueModel,
    longest: int,
    has_images: bool,
    trial: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> str | None:
    """Turn on shared prompts if that is exact for sequences of up to `longest` tokens. If not, say why.

    Passes run inside `trial()`, which clears up after one that fails.
    """
    vocabulary = backbone.text_config.vocab_size
    words = tuple((7 * place + 3) % min(vocabulary, 100) for place in range(12))
    prompt = Context(words[:4])
    sequences = [(prompt, words[4:8]), (prompt, words[8:]), (Context(words[2:5]), words[:3])]
    obstacle = _obstacle(backbone, longest, has_images)
    with explained(f"{name} does not run", "check the model and `model.config_overrides`"), trial():
        plain = _outputs(backbone, sequences)
        has_known_head = not isinstance(backbone, Policy) or _agree(
            backbone, plain, _stock_logprobs(backbone, sequences)
        )
    if not has_known_head:
        raise VerlcError(f"{name} does something to its logits that verlc does not know", "choose another model")
    if obstacle:
        return obstacle
    try:
        backbone.share_prompts()
        with trial():
            if _agree(backbone, plain, _outputs(backbone, sequences)):
                return None
        obstacle = "its results differ on packed rows"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        obstacle = f"it fails on packed rows ({cause(error)})"
    backbone.shares_prompts = False
    return obstacle


def _obstacle(backbone: Backbone, longest: int, has_images: bool) -> str | None:
    config = backbone.text_config
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "attention_layers", None) or ())
    if others := sorted(kinds - ATTENTION_LAYERS):
        return f"it has `{others[0]}` layers"
    if getattr(config, "attn_logit_softcapping", None):
        return "it caps its attention scores"
    if config._attn_implementation != "sdpa" or not backbone.stock.is_backend_compatible():
        return "it has an attention of its own"
    if has_images and backbone.stock.config.model_type not in IMAGE_MODELS:
        return "its images may not attend causally"
    rope = getattr(config, "rope_parameters", None) or {}
    # A window that a sequence never fills changes nothing.
    limits = {
        "sliding window": getattr(config, "sliding_window", None)
        if "sliding_attention" in kinds or not kinds
        else None,
        "attention chunk": getattr(config, "attention_chunk_size", None),
        # Past this length, every position's encoding depends on the longest sequence in the batch.
        "short context": rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
    }
    exceeded = (f"its {what} is {limit} tokens" for what, limit in limits.items() if limit and longest > limit)
    return next(exceeded, None)


def _outputs(backbone: Policy | ValueModel, sequences: list[TokenSequence]) -> Tensor:
    batches = [MicroBatch(groups, backbone.device) for groups in backbone.pack(sequences, budget=64)]
    found = [
        backbone.evaluate(batch).logprobs if isinstance(backbone, Policy) else backbone.evaluate(batch)
        for batch in batches
    ]
    return torch.cat(unpack(list(zip(batches, found, strict=True)), len(sequences)))


def _stock_logprobs(policy: Policy, sequences: list[TokenSequence]) -> Tensor:
    def one(context: Context, response: tuple[int, ...]) -> Tensor:
        tokens, start = torch.tensor([context.tokens + response], device=policy.device), len(context.tokens)
        logits: Tensor = policy.stock(input_ids=tokens, use_cache=False).logits[0, start - 1 : -1]
        return (logits.float() / policy.temperature).log_softmax(dim=1).gather(1, tokens[0, start:, None])[:, 0]

    return torch.cat(policy(lambda: [one(*sequence) for sequence in sequences])).cpu()


def _agree(backbone: Backbone, first: Tensor, second: Tensor) -> bool:
    sharpness = min(backbone.temperature, 1) if isinstance(backbone, Policy) else 1
    return float((first - second).abs().mean()) * sharpness <= TOLERANCES[backbone.precision]
