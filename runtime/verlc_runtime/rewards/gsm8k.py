"""GSM8K's reward: 1 if the last number after `#### ` is written exactly as the answer is."""

import re
from typing import Any

from verlc_runtime.rewards.answers import answer_text

ENDING_READ = 300
MARKED_NUMBER = re.compile(r"#### (-?[0-9.,]+)")


def compute_score(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    """The ground truth is the number, or a worked solution that ends with it. It may be written `$1,000` or `2.0`."""
    truth = answer_text(ground_truth)
    number = re.sub(r"^\$|,|\.0+$", "", truth.rpartition("####")[2].strip())
    return max(score_as_verl(data_source, solution_str, one) for one in (truth, number or truth))


def score_as_verl(
    data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None, *, reads_all: bool = False
) -> float:
    truth, response = answer_text(ground_truth), solution_str if reads_all else solution_str[-ENDING_READ:]
    return float(_last_marked(response) == (_last_marked(truth) or truth))


def _last_marked(text: str) -> str | None:
    numbers: list[str] = MARKED_NUMBER.findall(text)
    return numbers[-1].replace(",", "") if numbers else None
