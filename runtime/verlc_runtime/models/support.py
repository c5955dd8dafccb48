"""Which models can share prompts on packed rows: by their config first, then by trying."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from verlc.core.errors import VerlcError
from verlc_runtime.failures import cause, explained, is_out_of_memory
from verlc_runtime.models.packing import Context, Exchange, MicroBatch, unpack
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.trunk import Trunk
from verlc_runtime.models.value import ValueModel

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "global"}
# A trial has no image, so these are the ones whose images are known to attend causally.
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
    trunk: Policy | ValueModel,
    longest: int,
    has_images: bool,
    trial: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> str | None:
    """Turn on shared prompts if that is exact for exchanges of up to `longest` tokens. If not, say why.

    Passes run inside `trial()`, which clears up after one that fails.
    """
    vocabulary = trunk.text_config.vocab_size
    words = tuple((7 * place + 3) % min(vocabulary, 100) for place in range(12))
    prompt = Context(words[:4])
    exchanges = [(prompt, words[4:8]), (prompt, words[8:]), (Context(words[2:5]), words[:3])]
    obstacle = _obstacle(trunk, longest, has_images)
    with explained(f"{name} does not run", "check the model and `model.config_overrides`"), trial():
        plain = _figures(trunk, exchanges)
        has_known_head = not isinstance(trunk, Policy) or _agree(trunk, plain, _stock_logprobs(trunk, exchanges))
    if not has_known_head:
        raise VerlcError(f"{name} does something to its logits that verlc does not know", "choose another model")
    if obstacle:
        return obstacle
    try:
        trunk.share_prompts()
        with trial():
            if _agree(trunk, plain, _figures(trunk, exchanges)):
                return None
        obstacle = "its results differ on packed rows"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        obstacle = f"it fails on packed rows ({cause(error)})"
    trunk.shares_prompts = False
    return obstacle


def _obstacle(trunk: Trunk, longest: int, has_images: bool) -> str | None:
    config = trunk.text_config
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "attention_layers", None) or ())
    if others := sorted(kinds - ATTENTION_LAYERS):
        return f"it has `{others[0]}` layers"
    if getattr(config, "attn_logit_softcapping", None):
        return "it caps its attention scores"
    if config._attn_implementation != "sdpa" or not trunk.stock.is_backend_compatible():
        return "it has an attention of its own"
    if has_images and trunk.stock.config.model_type not in IMAGE_MODELS:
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


def _figures(trunk: Policy | ValueModel, exchanges: list[Exchange]) -> Tensor:
    batches = [MicroBatch(groups, trunk.device) for groups in trunk.pack(exchanges, budget=64)]
    found = [
        trunk.evaluate(batch).logprobs if isinstance(trunk, Policy) else trunk.evaluate(batch) for batch in batches
    ]
    return torch.cat(unpack(list(zip(batches, found, strict=True)), len(exchanges)))


def _stock_logprobs(policy: Policy, exchanges: list[Exchange]) -> Tensor:
    def one(context: Context, response: tuple[int, ...]) -> Tensor:
        tokens, start = torch.tensor([context.tokens + response], device=policy.device), len(context.tokens)
        logits: Tensor = policy.stock(input_ids=tokens, use_cache=False).logits[0, start - 1 : -1]
        return (logits.float() / policy.temperature).log_softmax(dim=1).gather(1, tokens[0, start:, None])[:, 0]

    return torch.cat(policy(lambda: [one(*exchange) for exchange in exchanges])).cpu()


def _agree(trunk: Trunk, first: Tensor, second: Tensor) -> bool:
    sharpness = min(trunk.temperature, 1) if isinstance(trunk, Policy) else 1
    return float((first - second).abs().mean()) * sharpness <= TOLERANCES[trunk.precision]
