"""GSM8K's reward: 1 if the last number after `#### ` is spelled as the answer is."""

import re
from typing import Any

from verlc_runtime.rewards.answers import answer_text

ENDING_READ = 300
MARKED_NUMBER = re.compile(r"#### (-?[0-9.,]+)")


def compute_score(
    data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None, *, reads_all: bool = False
) -> float:
    """The ground truth is the number, or a worked solution that ends with it."""
    truth = answer_text(ground_truth)
    return float(
        _last_marked(solution_str if reads_all else solution_str[-ENDING_READ:]) == (_last_marked(truth) or truth)
    )


def _last_marked(text: str) -> str | None:
    numbers: list[str] = MARKED_NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None
