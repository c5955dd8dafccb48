"""Rewards for competition maths. Each finds the answer in its own format; math-verify judges equality."""

import re
from typing import Any

import math_verify

ENDING_READ = 300


def compute_score(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    """1 if the last `\\boxed{}` holds the answer."""
    return float(is_equal(last_boxed(solution_str), ground_truth))


def score_answer_line(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, Any]:
    """DAPO's format and scale: 1 if the last `Answer:` line holds the answer, and -1 if not."""
    answers = re.findall(r"(?i)answer\s*:\s*(.+)", solution_str[-ENDING_READ:])
    answer = last_boxed(answers[-1]) or answers[-1].strip(" .$") if answers else None
    correct = is_equal(answer, ground_truth)
    return {"score": 1.0 if correct else -1.0, "acc": float(correct), "pred": answer or ""}


def score_free_form(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    """1 if whatever reads as the final answer is right."""
    return float(math_verify.verify(_parsed(ground_truth), math_verify.parse(solution_str)))


def score_with_thinking(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    """Geometry3K's: 0.9 for the boxed answer, and 0.1 for `<think>…</think>` before a box."""
    _, closed, rest = solution_str.partition("</think>")
    in_format = solution_str.startswith("<think>") and bool(closed) and "}" in rest.partition("\\boxed{")[2]
    return 0.9 * compute_score(data_source, solution_str, ground_truth) + 0.1 * in_format


def last_boxed(text: str) -> str | None:
    _, found, rest = text.rpartition("\\boxed{")
    depth = 1
    for place, character in enumerate(rest if found else ""):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return rest[:place]
    return None


def is_equal(answer: str | None, ground_truth: Any) -> bool:
    if answer is None:
        return False
    return answer.strip() == str(ground_truth).strip() or bool(
        math_verify.verify(_parsed(ground_truth), _parsed(answer))
    )


def _parsed(latex: Any) -> Any:
    return math_verify.parse(f"$\\boxed{{{str(latex).strip('$ ')}}}$")
