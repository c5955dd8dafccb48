"""Glob patterns and POSIX regular expressions.

Python's `re` backtracks without bound and prefers the first alternative to the longest. This matcher carries every
reachable offset forward at once, so it is never exponential, and its work counts against the budget.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from verlc.frontend.shell.limits import Budget

Marks: TypeAlias = tuple[tuple[int, int], ...]
"""Where groups opened (`+number`) and closed (`-number`) on the way to an offset."""
States: TypeAlias = dict[int, Marks]
Matcher: TypeAlias = Callable[[str, States], States]

CLASSES = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "blank": "\t-\t - ", "cntrl": "\0-\x1f", "digit": "0-9", "graph": "!-~",
    "lower": "a-z", "print": " -~", "punct": "!-/:-@[-`{-~", "space": "\t-\r - ", "upper": "A-Z",
    "word": "0-9A-Za-z_-_", "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_SHORTHANDS = {"w": "word", "s": "space"}


class PatternError(Exception):
    """The regular expression is malformed."""


def escape(text: str) -> str:
    """`text` as a glob or regular expression that matches only itself."""
    return re.sub(r"([][\\*?+@!(){}|.^$&-])", r"\\\1", text)


def literal_of(glob: str) -> str | None:
    """The one string that `glob` matches, if it has no wildcards."""
    if re.search(r"[*?[(]", re.sub(r"(?s)\\.", "", glob)):
        return None
    return re.sub(r"(?s)\\(.)", r"\1", glob)


def compile_glob(glob: str, budget: Budget, *, backwards: bool = False) -> Callable[[str, int], list[int]]:
    """Gives, for a text and a start, each offset at which a match can end. `backwards` is for reversed text."""
    matcher = _Compiler(glob, budget).glob("", backwards)
    return lambda text, start: sorted(matcher(text, {start: ()}))


def matches(glob: str, text: str, budget: Budget) -> bool:
    literal = literal_of(glob)
    return text == literal if literal is not None else len(text) in compile_glob(glob, budget)(text, 0)


def search(expression: str, text: str, budget: Budget) -> list[str] | None:
    """The leftmost longest match and its groups, as BASH_REMATCH holds them."""
    compiler = _Compiler(expression, budget)
    matcher = compiler.regex(nested=False)
    for start in range(len(text) + 1):
        if states := matcher(text, {start: ()}):
            marks = dict(states[max(states)])
            groups = [text[marks.get(group, 0) : marks.get(-group, 0)] for group in range(1, compiler.groups + 1)]
            return [text[start : max(states)], *groups]
    return None


class _Compiler:
    def __init__(self, pattern: str, budget: Budget) -> None:
        self.pattern = pattern
        self.at = 0
        self.groups = 0
        self.budget = budget

    def _next(self) -> str:
        self.budget.spend()
        self.at += 1
        return self.pattern[self.at - 1 : self.at]

    def _peek(self) -> str:
        return self.pattern[self.at : self.at + 1]

    def glob(self, stops: str, backwards: bool) -> Matcher:
        items = []
        while self._peek() and self._peek() not in stops:
            character = self._next()
            if character in "?*+@!" and self._peek() == "(" and self.pattern.find(")", self.at) > 0:
                items.append(self._extended_glob(character, backwards))
            elif character == "*":
                items.append(self._anything)
            elif character == "?":
                items.append(_one(lambda _: True))
            elif character == "[" and (bracket := self._bracket("!^")):
                items.append(bracket)
            else:
                items.append(_one((self._next() or "\\" if character == "\\" else character).__eq__))
        return self._sequence(items[::-1] if backwards else items)

    def _extended_glob(self, kind: str, backwards: bool) -> Matcher:
        choices = []
        with self.budget:
            while self._next() in ("(", "|"):
                choices.append(self.glob("|)", backwards))
        choice = _either(choices)
        if kind != "!":
            return self._repeat(choice, int(kind in "+@"), 1 if kind in "?@" else None)

        def complement(text: str, states: States) -> States:
            reached: States = {}
            for start in states:
                excluded = choice(text, {start: ()})
                reached |= {end: () for end in self._anything(text, {start: ()}) if end not in excluded}
            return reached

        return complement

    def regex(self, *, nested: bool) -> Matcher:
        choices: list[list[Matcher]] = [[]]
        while (character := self._next()) and not (nested and character == ")"):
            if character == "|":
                choices.append([])
            elif character in "*+?{":
                if not choices[-1]:
                    raise PatternError
                choices[-1].append(self._repeat(choices[-1].pop(), *self._bounds(character)))
            else:
                choices[-1].append(self._atom(character))
        if nested and not character:
            raise PatternError
        return _either([self._sequence(items) for items in choices])

    def _bounds(self, character: str) -> tuple[int, int | None]:
        if character != "{":
            return int(character == "+"), 1 if character == "?" else None
        if not (found := re.compile(r"([0-9]{0,5})(,?)([0-9]{0,5})\}").match(self.pattern, self.at)):
            raise PatternError
        self.at = found.end()
        least = int(found[1] or 0)
        return least, int(found[3]) if found[3] else None if found[2] else least

    def _atom(self, character: str) -> Matcher:
        if character == "(":
            self.groups += 1
            number = self.groups
            with self.budget:
                return self._sequence([_mark(number), self.regex(nested=True), _mark(-number)])
        if character == "[":
            if bracket := self._bracket("^"):
                return bracket
            raise PatternError
        if character in "^$":
            return lambda text, states: {at: states[at] for at in (len(text) * (character == "$"),) if at in states}
        if character == ".":
            return _one(lambda _: True)
        if character == "\\" and (character := self._next()).lower() in _SHORTHANDS:
            return _among(CLASSES[_SHORTHANDS[character.lower()]], character.isupper())
        return _one(character.__eq__)

    def _bracket(self, negators: str) -> Matcher | None:
        start = self.at
        negated = bool(self._peek()) and self._peek() in negators and bool(self._next())
        bounds = ""
        while (character := self._next()) and (character != "]" or not bounds):
            named = re.compile(r":([a-z]+):\]").match(self.pattern, self.at) if character == "[" else None
            if named:
                self.at = named.end()
                bounds += CLASSES.get(named[1], "1-0")
                continue
            # A backslash escapes only in a glob's brackets.
            low = high = (self._next() or "\\") if character == "\\" and "!" in negators else character
            if self._peek() == "-" and self.pattern[self.at + 1 : self.at + 2] not in ("]", ""):
                self.at += 1
                high = self._next()
            bounds += f"{low}-{high}"
        if character:
            return _among(bounds, negated)
        self.at = start
        return None

    def _anything(self, text: str, states: States) -> States:
        self.budget.spend((len(text) - min(states)) // 16)
        return dict.fromkeys(range(min(states), len(text) + 1), ())

    def _sequence(self, items: list[Matcher]) -> Matcher:
        def sequence(text: str, states: States) -> States:
            for item in items:
                self.budget.spend(1 + len(states) // 4)
                if not (states := item(text, states)):
                    break
            return states

        return sequence

    def _repeat(self, item: Matcher, least: int, most: int | None) -> Matcher:
        def repeat(text: str, states: States) -> States:
            reached: States = {}
            # Later starts go first, which leaves the longest match to what came before, as POSIX asks.
            for start in sorted(states, reverse=True):
                frontier, count = {start: states[start]}, 0
                while frontier and (most is None or count <= most):
                    self.budget.spend(1 + len(frontier) // 4)
                    if count >= least:
                        fresh = {at: marks for at, marks in frontier.items() if at not in reached}
                        reached |= fresh
                        frontier = fresh if most is None else frontier
                    frontier, count = item(text, frontier) if frontier and count != most else {}, count + 1
            return reached

        return repeat


def _one(accepts: Callable[[str], bool]) -> Matcher:
    return lambda text, states: {at + 1: marks for at, marks in states.items() if at < len(text) and accepts(text[at])}


def _among(bounds: str, negated: bool) -> Matcher:
    """`bounds` is a run of ranges such as `a-z`."""
    ranges = set(zip(bounds[::3], bounds[2::3], strict=True))
    return _one(cache(lambda character: any(low <= character <= high for low, high in ranges) != negated))


def _either(choices: list[Matcher]) -> Matcher:
    return lambda text, states: {at: marks for choice in choices[::-1] for at, marks in choice(text, states).items()}


def _mark(label: int) -> Matcher:
    return lambda _, states: {
        at: (*(mark for mark in marks if mark[0] != label), (label, at)) for at, marks in states.items()
    }
