"""The one place where a branch that hangs on an unknown is decided.

Each such branch asks a question, which has a likely answer. If the likely answers do not lead to training, the script
is evaluated again with one more answer reversed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

Question: TypeAlias = tuple[str, ...]
MAX_ATTEMPTS = 64
_Outcome = TypeVar("_Outcome")


class Decisions:
    """The answers of one evaluation. The same question always gets the same answer."""

    def __init__(self, fixed: dict[Question, bool]) -> None:
        self.fixed = fixed
        self.answers = dict(fixed)
        self.open: dict[Question, None] = {}
        """The questions that another evaluation may answer the other way, in the order last asked."""

    def answer(self, question: Question, likely: bool, *, reversible: bool = True) -> bool:
        if reversible and question not in self.fixed:
            self.open.pop(question, None)
            self.open[question] = None
        return self.answers.setdefault(question, likely)


def attempts(evaluate: Callable[[Decisions], _Outcome]) -> Iterator[_Outcome]:
    """Outcomes under different answers, the likeliest first."""
    pending: list[dict[Question, bool]] = [{}]
    seen: set[Question] = set()
    while pending:
        decisions = Decisions(pending.pop())
        yield evaluate(decisions)
        # Each question is reversed once, which keeps the search linear. The last one is what a guard would have asked,
        # so it is always worth another try.
        questions = list(decisions.open)
        for question in questions:
            if question not in seen or question == questions[-1]:
                pending.append({**decisions.fixed, question: not decisions.answers[question]})
        seen.update(questions)
