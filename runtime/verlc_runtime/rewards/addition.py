"""The reward for `verlc data sample --reward-profile addition`."""

import re
from typing import Any

from verlc_runtime.rewards.answers import answer_text


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, float]:
    """The mean of three parts. The first two lead a small model to a bare number, the third to the right one."""
    text, answer = solution_str.strip(), answer_text(ground_truth)
    parts = {
        "digit_share": sum(map(str.isdigit, text)) / max(len(text), 1),
        "brevity": min(1.0, len(answer) / len(text)) if text else 0.0,
        "acc": float(re.findall(r"\d+", text)[-1:] == [answer]),
    }
    return {"score": sum(parts.values()) / len(parts), **parts}
