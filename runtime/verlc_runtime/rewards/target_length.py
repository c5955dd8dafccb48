"""The reward for `verlc data sample --reward-profile target-length`."""

from itertools import pairwise
from typing import Any

from verlc_runtime.rewards.answers import answer_text


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, float]:
    """From 0 to 1: mostly nearness to a length in characters. Variety breaks ties and makes padding pay less."""
    text, target = solution_str.strip(), int(answer_text(ground_truth))
    closeness = min(len(text), target) / max(len(text), target, 1)
    variety = len(set(pairwise(text))) / max(len(text) - 1, 1)
    return {"score": 0.9 * closeness + 0.1 * variety, "closeness": closeness, "variety": variety}
