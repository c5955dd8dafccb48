"""Where and in what pieces the work runs."""

from __future__ import annotations

from typing import Literal

from verlc.recipe.model.base import Count, Section


class Placement(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; trained weights stay in float32. `auto` is bfloat16 on a GPU that has it."""
    micro_batch_tokens: Count = 4096
    """Tokens in one forward and backward pass. A longer sequence still runs, alone."""
    generation_batch: Count = 64
    """Sequences that are decoded together."""
    gradient_checkpointing: bool = False
