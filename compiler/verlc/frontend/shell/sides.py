"""Follows the other sides of branches that hang on an unknown, for the launches and faults that they hold."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError
from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.launch import Assumption, Launch, Reading
from verlc.frontend.shell import faults, gaps, quoting
from verlc.frontend.shell.decisions import OLD_RAY, Answers, Decisions, Fork, Question, reversing, values_in
from verlc.frontend.shell.inert import is_inert, only_has_defaults
from verlc.frontend.shell.limits import MAX_STEPS, Budget
from verlc.frontend.shell.passes import Pass, Script, evaluate

MAX_SIDES = 64
MAX_COMBINATIONS = 16
_MAX_GUARDS = 16
_MAX_TRIES = 3
_MAX_TOTAL_STEPS = 2 * MAX_STEPS


class _Turn(NamedTuple):
    """One answer at one place."""

    question: Question
    position: Position
    answer: bool


class _Side(NamedTuple):
    answers: Answers
    """Those that lead here, on top of the likely path's."""
    claims: dict[str, str]
    """The same in words, by subject."""
    goal: _Turn | None


def add_other_sides(script: Script, likely: Pass) -> None:
    if likely.decisions.forks:
        _Explorer(script, likely).explore()


class _Explorer:
    def __init__(self, script: Script, likely: Pass) -> None:
        self.script = script
        self.likely = likely
        self.reading = likely.reading
        self.taken: set[_Turn] = set()
        self.tries: Counter[_Turn | None] = Counter()
        self.pending: deque[_Side] = deque()
        self.followed: list[Answers] = []
        self.missed: list[_Side] = []
        self.steps = 0
        self.unknowns = self.reading.unknowns
        self.seen: set[Hashable] = set()

    def explore(self) -> None:
        start = _Side({}, {}, None)
        self._queue_forks(self.likely, start)
        if values := values_in(self.likely.decisions.answers):
            # The likely path has left unknown what its own answers have taught it.
            self.pending.appendleft(start._replace(claims=dict.fromkeys(values, "")))
        if not self.pending:
            return
        # The other sides add their unknowns to the reading only if they add a launch.
        self.unknowns = self.reading.unknowns.copy()
        self.seen = set(map(_identity, self.reading.launches))
        telling = []
        for side in islice(self._untaken(), MAX_SIDES):
            if self._follow(side):
                telling.append(side)
        if beyond := next(self._untaken(), None):
            self._warn_of(beyond, f"{MAX_SIDES} sides")
        elif self.missed:
            self._warn_of(self.missed[0], "work for one script")
        else:
            self._combine([side for side in telling if side.answers])

    def _untaken(self) -> Iterator[_Side]:
        """The sides in the queue, but for those that another has passed through in the meantime."""
        while self.pending:
            side = self.pending.popleft()
            goal = side.goal
            # Reversing an answer can lead away from the place where it was asked, so another way there is worth a try.
            if goal in self.taken or self.tries[goal] == _MAX_TRIES:
                continue
            if goal and goal.answer and goal.question.kind == "equals":
                # The pass will know the value from its start, and so never ask.
                self.taken.add(goal)
            if side.answers not in self.followed:
                self.tries[goal] += 1
                self.followed.append(side.answers)
                yield side

    def _combine(self, sides: Sequence[_Side]) -> None:
        """A combination may open a branch that neither of its sides does alone."""
        combined = chain(_combinations(sides), self._untaken())
        for side in islice(combined, MAX_COMBINATIONS):
            self._follow(side)
        if self.missed or next(combined, None) is not None:
            message = "each side of the branches that hang on an unknown was checked, but not every combination"
            self.reading.assumptions.append(Assumption(message, None))

    def _warn_of(self, side: _Side, limit: str) -> None:
        if self.reading.launches or self.reading.alternatives:
            message = f"what runs {_condition(side)} went unchecked, since it is past the limit of {limit}"
            remedy = "give values with `--env NAME=VALUE`, or arguments after `--`, to choose a path"
            self.reading.diagnostics.append(gaps.UNCHECKED.at(side.goal and side.goal.position, message, help=remedy))

    def _queue_forks(self, done: Pass, side: _Side) -> None:
        decisions = done.decisions
        for (question, position), fork in decisions.forks.items():
            turn = _Turn(question, position, decisions.answers[question])
            # A pass that exits has not shown what the turns on its way lead to.
            if done.finishes or done is self.likely or turn == side.goal:
                self.taken.add(turn)
            goal = turn._replace(answer=not turn.answer)
            leads_back = side.goal is not None and side.goal.question == question
            if goal not in self.taken and not leads_back and _may_matter(fork, done):
                claims = {**side.claims, question.subject: fork.outcomes[goal.answer]}
                self.pending.append(_Side(reversing(side.answers, question, goal.answer), claims, goal))

    def _follow(self, side: _Side) -> bool:
        """Whether the side leads to a launch that is new."""
        try:
            done = self._past_guards(side)
        except InputError:
            self.missed.append(side)
            return False
        side = _as_it_turned_out(side, done, self.likely)
        self._queue_forks(done, side)
        return self._adopt(done.reading, side)

    def _past_guards(self, side: _Side) -> Pass:
        """A side may have guards of its own, which are answered so as to let it through."""
        answers = _merged(self.likely.decisions.fixed, side.answers)
        values = {} if side.answers else values_in(self.likely.decisions.answers)
        for _ in range(_MAX_GUARDS):
            done = self._evaluate(answers, values | values_in(answers))
            decisions = done.decisions
            if decisions.learned != decisions.values:
                # Knowing these from the start, the next pass will not ask about them.
                self._queue_forks(done, side)
                values = decisions.learned
            elif not (done.trains and done.finishes) and (guards := self._guards_of(decisions)):
                answers, values = _merged(answers, {guard: not decisions.answers[guard] for guard in guards}), {}
            else:
                break
        return done

    def _guards_of(self, decisions: Decisions) -> list[Question]:
        if not decisions.guards:
            return []
        last, open_questions = next(reversed(decisions.guards)), decisions.open_questions()
        if last in open_questions and last not in self.likely.decisions.answers:
            return [last]
        # After `X=${X:-}` a guard on X asks nothing more.
        return [question for question in open_questions if question.kind == "empty" and decisions.answers[question]]

    def _evaluate(self, answers: Answers, values: dict[str, str]) -> Pass:
        budget = Budget(self.script.name)
        budget.steps = spent = max(0, self.steps + MAX_STEPS - _MAX_TOTAL_STEPS)
        try:
            return evaluate(self.script, Decisions(answers, values), budget, self.unknowns, aside=True)
        finally:
            self.steps += budget.steps - spent

    def _adopt(self, found: Reading, side: _Side) -> bool:
        reading, condition = self.reading, _condition(side)
        reading.sources |= found.sources
        reading.called |= found.called
        reported = {(fault.code, fault.position) for fault in reading.diagnostics}
        reading.diagnostics += [
            _conditional(fault, side) for fault in found.diagnostics if (fault.code, fault.position) not in reported
        ]
        count = len(reading.alternatives)
        for launch in found.launches:
            if _identity(launch) not in self.seen and not any(_tells_less(launch, old) for old in reading.launches):
                self.seen.add(_identity(launch))
                reading.alternatives.append(replace(launch, condition=condition))
                reading.unknowns = self.unknowns
        return len(reading.alternatives) > count


def _may_matter(fork: Fork, done: Pass) -> bool:
    if fork.question.kind == "imports":
        return False
    if fork.question in done.decisions.guards:
        return True
    if fork.branches:
        return not all(map(is_inert, fork.branches))
    name = quoting.variable_of(fork.question.subject) if fork.question.kind == "empty" else None
    return not name or not all(only_has_defaults(name, source.text) for source in done.reading.sources.values())


def _merged(answers: Answers, later: Answers) -> Answers:
    for question, answer in later.items():
        answers = reversing(answers, question, answer)
    return answers


def _as_it_turned_out(side: _Side, done: Pass, likely: Pass) -> _Side:
    """Leaving one arm of a `case` may have led into another, which says more."""
    claims = side.claims.copy()
    for (question, _), fork in (*likely.decisions.forks.items(), *done.decisions.forks.items()):
        if question.subject in claims and question.kind == "matches" and done.decisions.answers.get(question):
            claims[question.subject] = fork.outcomes[True]
    return side._replace(
        claims=claims
        | {
            subject: faults.equality(subject, value)[True]
            for subject, value in done.decisions.values.items()
            if subject in claims
        }
    )


def _combinations(sides: Sequence[_Side]) -> Iterator[_Side]:
    """Sides that hang on different unknowns, taken together, the smallest sets first."""
    groups = (group for size in range(2, len(sides) + 1) for group in combinations(sides, size))
    for group in islice(groups, MAX_SIDES**2):
        claims = {subject: claim for side in group for subject, claim in side.claims.items()}
        if len(claims) == sum(len(side.claims) for side in group):
            answers = {question: yes for side in group for question, yes in side.answers.items()}
            yield _Side(answers, claims, None)


def _condition(side: _Side) -> str:
    return "when " + " and ".join(dict.fromkeys(side.claims.values()))


def _conditional(fault: Diagnostic, side: _Side) -> Diagnostic:
    if fault.code in (faults.SYNTAX_ERROR.code, faults.EXPANSION_ERROR.code) and OLD_RAY in side.answers:
        remedy = "upgrade Ray, or add a second layer of quotes for the shell that Ray starts"
        fault = replace(fault, severity="warning", help=remedy)
    return replace(fault, message=f"{fault.message}, {_condition(side)}")


def _identity(launch: Launch) -> Hashable:
    return launch.module, launch.words, launch.directory, frozenset(launch.exports.items())


def _tells_less(launch: Launch, other: Launch) -> bool:
    """Whether `launch` is `other` with only unknowns added or put in, so that it has no fault of its own."""
    if (launch.module, launch.position, launch.directory) != (other.module, other.position, other.directory):
        return False
    words = [word.text for word in launch.words if not PLACEHOLDER.fullmatch(word.text)]
    others = [word.text for word in other.words if word.text and not PLACEHOLDER.fullmatch(word.text)]
    return (
        len(words) == len(others)
        and all(
            word == old or (is_unknown(word) and _key(word) == _key(old))
            for word, old in zip(words, others, strict=True)
        )
        and launch.exports.keys() >= other.exports.keys()
        and all(is_unknown(text) or text == other.exports.get(name) for name, text in launch.exports.items())
    )


def _key(word: str) -> str:
    return word.partition("=")[0]
