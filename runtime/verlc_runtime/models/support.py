"""Refusing models that packed rows would get wrong: by their config first, then by trying."""

import inspect
from typing import Any

import torch

from verlc.errors import VerlcError
from verlc_runtime.failures import explained
from verlc_runtime.models.packing import pack
from verlc_runtime.models.policy import Policy

ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "global"}
USE_PLAIN_ATTENTION = "use a text model with ordinary attention in every layer, such as Llama or Qwen3"
# Of the mean gap in log-probability. Rounding alone stays several times below these.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.2}


def check_architecture(name: str, config: Any, longest_prompt: int, max_response_tokens: int) -> None:
    config = config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "attention_layers", None) or ())
    if others := sorted(kinds - ATTENTION_LAYERS):
        raise VerlcError(f"{name} has `{others[0]}` layers, which verlc cannot train", USE_PLAIN_ATTENTION)
    for feature, limit in _length_limits(config, kinds).items():
        if limit and longest_prompt + max_response_tokens > limit:
            raise VerlcError(
                f"the longest prompt ({longest_prompt} tokens) and `sampling.max_response_tokens` "
                f"({max_response_tokens}) exceed the {feature} of {name} ({limit} tokens)",
                "lower `sampling.max_response_tokens` or `data.max_prompt_tokens`: verlc cannot train past it",
            )


def _length_limits(config: Any, kinds: set[str]) -> dict[str, int | None]:
    """A window that a sequence never fills changes nothing, so such models train exactly up to its size."""
    rope = getattr(config, "rope_parameters", None) or {}
    stretch = rope.get("factor") or 1 if rope.get("rope_type") in ("yarn", "linear") else 1
    slides = not kinds or "sliding_attention" in kinds
    return {
        "context": int(stretch * (getattr(config, "max_position_embeddings", None) or 0)),
        "sliding window": getattr(config, "sliding_window", None) if slides else None,
        "attention chunk": getattr(config, "attention_chunk_size", None),
        # Past this length, every position's encoding depends on the longest sequence in the batch.
        "short context": rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
    }


@torch.no_grad()
def check_packing(name: str, policy: Policy, prompt: tuple[int, ...]) -> None:
    """Compare a packed row with the stock model on each sequence, which exposes state that a mask cannot stop."""
    if "position_ids" not in inspect.signature(policy.stock.forward).parameters:
        raise VerlcError(f"{name} takes no position ids, which packed rows need", USE_PLAIN_ATTENTION)
    third = max(1, min(len(prompt), 24) // 3)
    start, responses = prompt[:third], [prompt[-third:], prompt[third : 3 * third] or prompt]
    with explained(f"{name} cannot run on packed rows", USE_PLAIN_ATTENTION):
        (batch,) = pack([(start, response) for response in responses], budget=64, device=policy.device)
        packed = policy.evaluate(batch)[0][batch.response_mask]
        plain = torch.cat([_plain_logprobs(policy, start, response) for response in responses])
    gap = float((packed - plain).abs().mean()) * min(policy.temperature, 1)
    if not gap <= TOLERANCES[policy.precision]:
        raise VerlcError(
            f"{name} gives other log-probabilities on packed rows than on plain ones (by {gap:.2g})",
            USE_PLAIN_ATTENTION,
        )


def _plain_logprobs(policy: Policy, prompt: tuple[int, ...], response: tuple[int, ...]) -> torch.Tensor:
    tokens = torch.tensor([prompt + response], device=policy.device)
    with policy.autocast():
        logits: torch.Tensor = policy.model(input_ids=tokens, use_cache=False).logits[0, len(prompt) - 1 : -1]
    return (logits.float() / policy.temperature).log_softmax(dim=1).gather(1, tokens[0, len(prompt) :, None])[:, 0]
