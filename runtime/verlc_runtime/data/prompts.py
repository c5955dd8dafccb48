"""Tokenising examples, and the order in which they are drawn."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from verlc.errors import InputError
from verlc.recipe.model import Data
from verlc_runtime.data.examples import Example
from verlc_runtime.failures import explained
from verlc_runtime.identity import derive_seed

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TOKENISED_TOGETHER = 1024
USUAL_ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class Prompt:
    example: Example
    tokens: tuple[int, ...]


def tokenise(examples: Sequence[Example], data: Data, tokenizer: PreTrainedTokenizerBase) -> tuple[list[Prompt], int]:
    """The prompts to train on, and how many were longer than `max_prompt_tokens`."""
    limit = data.max_prompt_tokens
    prompts, overlong = [], 0
    for example, tokens in zip(examples, _encode(examples, data, tokenizer), strict=True):
        if not tokens:
            raise InputError(f"{example.origin}: the prompt has no tokens", "check the row and the chat template")
        overlong += len(tokens) > limit
        if len(tokens) <= limit or data.overlong != "drop":
            prompts.append(Prompt(example, tuple(tokens[-limit:] if data.overlong == "keep-end" else tokens[:limit])))
    if not prompts:
        raise InputError(
            f"every prompt in {', '.join(data.train)} is longer than `data.max_prompt_tokens` ({limit})", "raise it"
        )
    return prompts, overlong


def _encode(examples: Sequence[Example], data: Data, tokenizer: PreTrainedTokenizerBase) -> Iterator[list[int]]:
    for start in range(0, len(examples), TOKENISED_TOGETHER):
        texts = [_render(example, data, tokenizer) for example in examples[start : start + TOKENISED_TOGETHER]]
        yield from tokenizer(texts, add_special_tokens=False)["input_ids"]


def _render(example: Example, data: Data, tokenizer: PreTrainedTokenizerBase) -> str:
    options: dict[str, Any] = {"add_generation_prompt": True, **data.chat_template_kwargs, "tokenize": False}
    with explained(f"{example.origin}: the chat template fails", "check the row's messages and `data.chat_template`"):
        text = str(tokenizer.apply_chat_template(example.messages, **options))
    with explained(f"{example.origin}: the prompt is not valid Unicode", "remove the unpaired surrogate"):
        text.encode()
    # Some templates, such as Qwen's, skip a message whose role they do not know.
    for message in example.messages:
        if message["role"] not in USUAL_ROLES and message["content"].strip() not in text:
            raise InputError(
                f"{example.origin}: the chat template leaves out the message whose role is {message['role']!r}",
                f"the usual roles are {', '.join(USUAL_ROLES)}",
            )
    return text


def draw(prompts: Sequence[Prompt], data: Data, size: int, iteration: int) -> tuple[int, list[Prompt]]:
    """The epoch, from 0, and the batch of an iteration, from 1. The iteration alone fixes the data position."""
    epoch, position = divmod(iteration - 1, len(prompts) // size)
    order = list(range(len(prompts)))
    if data.shuffle:
        random.Random(derive_seed(data.seed, "epoch", epoch)).shuffle(order)
    return epoch, [prompts[index] for index in order[position * size : (position + 1) * size]]
