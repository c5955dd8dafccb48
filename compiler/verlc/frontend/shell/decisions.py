"""The one place where a branch that depends on an unknown is decided.

Each such branch asks a question, which has a likely answer. To follow another path, the script is evaluated again with
that answer reversed.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from verlc.core.source import Position
from verlc.frontend.shell.syntax import Command

ARGUMENT_COUNT = "$#"


class Question(NamedTuple):
    """`subject` is a shell expression such as `${MODE}`, which means the same in every evaluation."""

    kind: Literal["empty", "equals", "above", "below", "matches", "exists", "succeeds", "holds", "imports", "old ray"]
    subject: str
    operand: str = ""


Answers: TypeAlias = Mapping[Question, bool]
Outcomes: TypeAlias = tuple[str, str]
"""What no and yes mean, as phrases."""
NO_ARGUMENTS = Question("empty", ARGUMENT_COUNT)
OLD_RAY = Question("old ray", "ray")
WORDING = {
    "empty": ("is not empty", "is empty", "to be non-empty", "to be empty"),
    "above": ("is not above {}", "is above {}", "not to be above {}", "to be above {}"),
    "below": ("is not below {}", "is below {}", "not to be below {}", "to be below {}"),
    "exists": ("does not exist", "exists", "not to exist", "to exist"),
    "holds": ("is false", "is true", "to be false", "to be true"),
    **dict.fromkeys(("succeeds", "imports"), ("fails", "succeeds", "to fail", "to succeed")),
}
"""By kind: no and yes as a path's condition, and the same after `is taken`."""


class BranchPoint(NamedTuple):
    """What a question means at one place where it is asked."""

    outcomes: Outcomes
    branches: tuple[Command, ...]
    """The commands whose course the answer decides. Empty if it may decide anything."""


class Decisions:
    """The answers of one evaluation. The same question always gets the same answer, and no two contradict."""

    def __init__(self, fixed: Answers, values: Mapping[str, str] | None = None) -> None:
        self.fixed = fixed
        self.values = values or {}
        """The unknowns that this evaluation knows from its start, by expression."""
        self.learned = dict(self.values)
        """The same, and those that a test has since been taken to find."""
        self.answers = dict(fixed)
        self._subjects = {question.subject for question in fixed}
        self.branch_points: dict[tuple[Question, Position], BranchPoint] = {}
        """Where another evaluation may answer the other way, in the order last asked."""
        self.guards: dict[Question, None] = {}
        """The questions that came last before an exit."""

    def answer(self, question: Question, likely: bool) -> bool:
        self._subjects.add(question.subject)
        answer = self.answers.setdefault(question, likely)
        if answer and question.kind == "equals":
            self.learned[question.subject] = question.operand
        return answer

    def implied(self, question: Question) -> bool | None:
        """The answer, if those about the same subject leave only one."""
        subject = question.subject
        if subject not in self._subjects and question.kind == "empty":
            return None
        known = {q: yes for q, yes in self.answers.items() if q.subject == subject and q != question}
        if not _possible({**known, question: True}):
            return False if _possible(known) else None
        return None if _possible({**known, question: False}) else True

    def has_arguments(self) -> bool:
        """Whether an answer about `$1` or its like needs the script to be given any."""
        return any(
            re.fullmatch(r"\$\{\d+\}", question.subject) and yes != (question.kind == "empty")
            for question, yes in self.answers.items()
        )

    def counts_at_least(self, count: int) -> bool:
        """Whether the tests of `$#` so far leave the script no fewer arguments."""
        known = {question: yes for question, yes in self.answers.items() if question.subject == ARGUMENT_COUNT}
        fewer = Question("below", ARGUMENT_COUNT, str(count))
        return count > 1 and (known.get(fewer) is False or not _possible(known | {fewer: True}))

    def with_argument_count(self) -> Answers | None:
        """The answers to start from, if an argument was taken to be missing before a test of `$#` demanded it."""
        numbers = (
            re.fullmatch(r"\$\{(\d{1,9})\}", q.subject) for q, yes in self.answers.items() if yes and q.kind == "empty"
        )
        if not any(number and self.counts_at_least(int(number[1])) for number in numbers):
            return None
        return {**self.fixed, **{q: yes for q, yes in self.answers.items() if q.subject == ARGUMENT_COUNT}}

    def note_exit(self) -> None:
        if self.branch_points:
            self.guards[next(reversed(self.branch_points))[0]] = None

    def open_questions(self) -> list[Question]:
        latest_first = dict.fromkeys(question for question, _ in reversed(self.branch_points))
        return [question for question in reversed(latest_first) if question not in self.fixed]


def values_in(answers: Answers) -> dict[str, str]:
    return {
        question.subject: question.operand for question, yes in answers.items() if yes and question.kind == "equals"
    }


def reversing(fixed: Answers, question: Question, answer: bool) -> Answers:
    """`fixed` with one more answer, and without those that contradict it."""
    related = {question: answer}
    for other, yes in fixed.items():
        if other.subject == question.subject and other != question and _possible({**related, other: yes}):
            related[other] = yes
    return {other: yes for other, yes in fixed.items() if other.subject != question.subject} | related


def _possible(answers: Answers) -> bool:
    """Whether one value could give all these answers."""
    granted = [question for question, yes in answers.items() if yes]
    if len(granted) > 1 and any(question.kind == "empty" for question in granted):
        return False
    values = [question.operand for question in granted if question.kind == "equals"]
    patterns = [question.operand for question in granted if question.kind == "matches"]
    return len(values) < 2 and _share_a_start(values + patterns) and _share_a_number(answers)


def _share_a_start(patterns: list[str]) -> bool:
    starts = [re.split(r"[^\w/-]|__UNKNOWN_", pattern)[0] for pattern in patterns]
    return all(max(starts, key=len).startswith(start) for start in starts)


def _share_a_number(answers: Answers) -> bool:
    low, high, excluded = -(1 << 63), 1 << 63, set()
    for (kind, subject, operand), yes in answers.items():
        if subject == ARGUMENT_COUNT:
            low = max(low, int(kind == "empty" and not yes))
        if not re.fullmatch(r"-?[0-9]{1,19}", operand):
            continue
        number = int(operand)
        if kind == "above":
            low, high = (max(low, number + 1), high) if yes else (low, min(high, number))
        elif kind == "below":
            low, high = (low, min(high, number - 1)) if yes else (max(low, number), high)
        elif kind == "equals" and yes:
            low, high = max(low, number), min(high, number)
        elif kind == "equals":
            excluded.add(number)
    return sum(low <= number <= high for number in excluded) <= high - low
