"""Make's variables and functions."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.embedded import commands
from verlc.frontend.embedded.located import Builder, Located, aligned, joined, located, of_value, substituted
from verlc.frontend.shell.evaluation import Stream
from verlc.frontend.shell.state import Shell

_BUILT_IN = {"MAKE": "make", "SHELL": "/bin/sh", "RM": "rm -f", "MAKEFLAGS": ""}
_GIVES_NOTHING = ("info", "warning", "error")


class MakeVariable(NamedTuple):
    text: Located
    is_expanded: bool = False
    is_fixed: bool = False
    """Set on the command line or with `override`, so that a plain assignment leaves it."""


def end_of_reference(text: str, start: int) -> int:
    """`start` is at a `$`."""
    if (opener := text[start + 1 : start + 2]) not in ("(", "{"):
        return min(start + 2, len(text))
    depth = 0
    for bracket in re.compile("[()]" if opener == "(" else "[{}]").finditer(text, start):
        depth += 1 if bracket[0] == opener else -1
        if not depth:
            return bracket.end()
    return len(text)


def outside_references(pattern: str, text: str) -> Iterator[re.Match[str]]:
    at, plain = 0, str(text)
    while found := re.compile(rf"(\$)|{pattern}").search(plain, at):
        at = end_of_reference(plain, found.start()) if found[1] else found.end()
        if not found[1]:
            yield found


def words_in(text: Located) -> list[Located]:
    return [text.group(word) for word in re.finditer(r"\S+", text)]


def stem_of(pattern: str, word: str) -> str | None:
    """What `%` stands for if the word fits the pattern."""
    found = re.fullmatch(re.escape(pattern).replace("%", "(.*)", 1), word)
    return found and "".join(found.groups())


class Expander:
    def __init__(self, shell: Shell, evaluate: Callable[[Located], None]) -> None:
        self.shell = shell
        self.variables: dict[str, MakeVariable] = {}
        self._evaluate = evaluate

    def expand(self, text: Located) -> Located:
        builder, done, plain = Builder(), 0, str(text)
        if "$" not in plain:
            return text
        with self.shell.budget:
            while (start := plain.find("$", done)) >= 0:
                builder.add(text[done:start])
                done = end_of_reference(plain, start)
                inner = text[start + 2 : done - 1] if done > start + 2 else text[start + 1 : done]
                position = text.locate(start, done)
                value = "$" if plain[start:done] == "$$" else self._reference(inner, position)
                self.shell.budget.spend(2)
                self.shell.budget.check_text(len(value) * 8)
                builder.fill(value, position)
        builder.add(text[done:])
        return builder.built()

    def is_empty(self, text: Located, position: Position) -> bool:
        """Text that holds nothing but the caller's variables is taken to be."""
        return all(self.shell.is_empty(str(word), position) for word in text.split())

    def value(self, name: str) -> Located:
        if variable := self.variables.get(name):
            return variable.text if variable.is_expanded else self.expand(variable.text)
        if name in _BUILT_IN or name == "CURDIR":
            return Located(_BUILT_IN.get(name, self.shell.directory))
        if (inherited := self.shell.variables.get(name)) and (value := inherited.at()):
            return of_value(value)
        # A name in small letters, such as `empty`, is left undefined on purpose.
        is_callers = self.shell.is_callers(name) and name != "empty" and re.match(r"[A-Za-z_]", name)
        return Located(commands.unknown(self.shell, name) if is_callers else "")

    def bound(self, names: dict[str, Located], text: Located) -> Located:
        outer = self.variables
        self.variables = outer | {name: MakeVariable(value, True, True) for name, value in names.items()}
        try:
            return self.expand(text)
        finally:
            outer |= {name: value for name, value in self.variables.items() if name not in names}
            self.variables = outer

    def output_of(self, command: Located, position: Position) -> Located:
        child = self.shell.fork()
        output: Stream = []
        child.streams[1] = child.captured = output
        commands.run_text(child, command, position)
        return Located(child.text_of(output).rstrip("\n").replace("\n", " "))

    def _reference(self, inner: Located, position: Position) -> str:
        if function := re.match(r"([a-z-]+)[ \t\n]+", inner):
            return self._function(function[1], inner[function.end() :], position)
        name = self.expand(inner)
        if ending := re.fullmatch(r"([^:]+):([^=]*)=(.*)", name):
            wildcard = "%" * ("%" not in ending[2])
            return _patsubst(wildcard + ending[2], wildcard + name.group(ending, 3), self.value(ending[1]))
        return commands.unknown(self.shell, self.shell.name_for(name)) if is_unknown(name) else self.value(str(name))

    def _function(self, name: str, text: Located, position: Position) -> str:
        if name in _GIVES_NOTHING:
            return ""
        if name == "shell":
            return self.output_of(self.expand(text), position)
        if name == "eval":
            self._evaluate(self.expand(text))
            return ""
        count, function = _FUNCTIONS.get(name, (3 if name in ("if", "foreach") else 99, None))
        first, *rest = _arguments(text, count)
        if name == "if" and rest:
            return self.expand(joined(rest[self.is_empty(self.expand(first), position) :][:1]))
        if name in ("or", "and"):
            for argument in (first, *rest):
                if self.is_empty(value := self.expand(argument.trimmed()), position) == (name == "and"):
                    return "" if name == "and" else value
            return value if name == "and" else ""
        first = self.expand(first)
        if name == "foreach" and len(rest) == 2:
            return joined((self.bound({first.strip(): word}, rest[1]) for word in words_in(self.expand(rest[0]))), " ")
        arguments = [first, *map(self.expand, rest)]
        if name == "call" and (variable := self.variables.get(first.strip())):
            numbered = {str(number): value for number, value in enumerate([*arguments, *[Located()] * 9])}
            return self.bound(numbered, variable.text)
        if name == "origin":
            return "file" if first in self.variables else "undefined"
        if name == "abspath":
            return " ".join(map(self.shell.path, first.split()))
        keeps_unknowns = name in ("strip", "addprefix", "addsuffix") or (
            name == "subst" and not re.search(r"\w", first)
        )
        if function and len(arguments) == count and (keeps_unknowns or not is_unknown(arguments)):
            return function(*arguments)
        return commands.unknown(self.shell, f"{name}_{position.line}")


def _arguments(text: Located, most: int) -> list[Located]:
    cuts, depth = [-1], 0
    for found in re.finditer("[(){},]", text):
        depth += (found[0] in "({") - (found[0] in ")}")
        if found[0] == "," and not depth and len(cuts) < most:
            cuts.append(found.start())
    return [text[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _patsubst(pattern: str, replacement: Located, text: Located) -> Located:
    def replaced(word: Located) -> Located:
        if (stem := stem_of(pattern, word)) is None:
            return word
        kept = aligned(stem, word[pattern.find("%") :])
        return substituted("%" if "%" in pattern else "(?!)", lambda _: kept, replacement)

    return joined(map(replaced, words_in(text)), " ")


def _each(change: Callable[[Located], str]) -> Callable[[Located], Located]:
    return lambda text: joined(filter(None, map(change, words_in(text))), " ")


def _filter(patterns: Located, text: Located, keeps: bool) -> Located:
    return _each(lambda word: word if any(stem_of(p, word) is not None for p in patterns.split()) == keeps else "")(
        text
    )


def _word_list(first: str, last: str, text: Located) -> Located:
    is_numbers = first.strip().isdecimal() and last.strip().isdecimal()
    return joined(words_in(text)[int(first[:9]) - 1 : int(last[:9])] if is_numbers else (), " ")


_FUNCTIONS: dict[str, tuple[int, Callable[..., str] | None]] = {
    "subst": (3, lambda old, new, text: substituted(re.escape(old) or "(?!)", lambda _: located(new), text)),
    "patsubst": (3, lambda pattern, new, text: _patsubst(pattern.strip(), new, text)),
    "strip": (1, _each(lambda word: word)),
    "findstring": (2, lambda part, text: part if part in text else ""),
    "filter": (2, lambda patterns, text: _filter(patterns, text, True)),
    "filter-out": (2, lambda patterns, text: _filter(patterns, text, False)),
    "sort": (1, lambda text: joined(sorted(set(words_in(text))), " ")),
    "word": (2, lambda number, text: _word_list(number, number, text)),
    "wordlist": (3, _word_list),
    "words": (1, lambda text: str(len(text.split()))),
    "firstword": (1, lambda text: joined(words_in(text)[:1])),
    "lastword": (1, lambda text: joined(words_in(text)[-1:])),
    "dir": (1, _each(lambda word: word[: word.rfind("/") + 1] or "./")),
    "notdir": (1, _each(lambda word: word[word.rfind("/") + 1 :])),
    "suffix": (1, _each(lambda word: posixpath.splitext(str(word))[1])),
    "basename": (1, _each(lambda word: posixpath.splitext(str(word))[0])),
    "addprefix": (2, lambda prefix, text: _each(lambda word: prefix + word)(text)),
    "addsuffix": (2, lambda suffix, text: _each(lambda word: word + suffix)(text)),
}
"""By name: the number of arguments, and the function."""
