"""verl's score for Geometry3K: 0.9 for the boxed answer, and 0.1 for `<think>…</think>` before a box."""

from typing import Any

from mathruler.grader import extract_boxed_content, grade_answer

from verlc_runtime.rewards.answers import answer_text, holds_in_time


def compute_score(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    truth, (_, closed, rest) = answer_text(ground_truth), solution_str.partition("</think>")
    in_format = solution_str.startswith("<think>") and bool(closed) and "}" in rest.partition("\\boxed{")[2]
    return 0.9 * holds_in_time(lambda: grade_answer(extract_boxed_content(solution_str), truth)) + 0.1 * in_format
