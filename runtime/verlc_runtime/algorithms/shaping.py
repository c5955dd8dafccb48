"""What happens to scores before they become advantages."""

from collections.abc import Sequence
from statistics import fmean

from verlc.recipe.model import Filter, LengthPenalty


def length_penalty(length: int, penalty: LengthPenalty, max_response_tokens: int) -> float:
    """Zero or negative."""
    free = (penalty.max_tokens or max_response_tokens) - penalty.buffer_tokens
    return min(0.0, (free - length) / penalty.buffer_tokens * penalty.factor)


def passes_filter(values: Sequence[float], rule: Filter) -> bool:
    """Whether a group whose samples have these values of the filter's metric is kept."""
    if rule.keep == "varied":
        return len(values) == 1 or len(set(values)) > 1
    return rule.low < fmean(values) < rule.high
