"""Variables that were meant to have a value and reach a launch without one.

A variable that the script has not set is an unknown, so a launch's words show which of them it depends on.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER
from verlc.frontend.launch import Launch, Word
from verlc.frontend.shell import faults, names
from verlc.frontend.shell.evaluation import ScriptEvaluation, SpacedAssignment, UnsetRead
from verlc.frontend.shell.variables import Variable

MISTYPED_VARIABLE = Rule(
    "mistyped-variable",
    "warning",
    """An override uses a variable that is never set, while one of a similar name is.

    An override depends on a variable that the script never sets and that has no default, while it sets one with
    nearly the same name. Without `set -u`, bash puts in an empty string, and the value that you wrote is not used.

    The names may differ in case, underscores or one letter. If nothing uses the variable that is set, they may also
    differ in a usual abbreviation, as `TRAIN_BATCH` and `TRAIN_BSZ` do. A variable that the script tests, demands
    with `${X:?}` or names in a comment is taken to be the caller's, and so is one given with `--env`.
    `--unsafe-fixes` corrects the name.""",
)
USED_BEFORE_SET = Rule(
    "used-before-set",
    "warning",
    """An override uses a variable before the script sets it.

    An override depends on a variable that is used above the line that sets it, so it gets an empty string unless the
    caller has exported one. `LR=1e-6 python ... lr=$LR` is the same mistake: bash expands the words before it
    assigns `LR`.

    A use in a loop or a function is skipped, since it may be waiting for the last round's value.""",
)
EMPTY_OVERRIDE = Rule(
    "empty-override",
    "warning",
    """A variable that is not set leaves an override without a value.

    An override's whole value is a variable that is not set, so the trainer gets `key=` and an empty string in place
    of the default. This is found only with `--inherit-env`; otherwise a variable that the script does not set is
    unknown. To allow an empty value, write `${X:-}`.""",
)
SPACED_ASSIGNMENT = Rule(
    "spaced-assignment",
    "error",
    """A space beside `=` keeps an assignment from taking effect.

    Bash takes `LR = 1e-6` for a command named `LR`, and `LR= 1e-6` for a command named `1e-6`. Either way the
    variable does not get the value, and without `set -e` the script carries on.

    It is an error if a launch uses the variable or `set -e` stops the script, and otherwise a warning. `--fix`
    removes the spaces.""",
)

_KEEPS_OLD_VALUE = r"(?i)\s*(?:\w+ +)?\w*(?:old|orig|prev|save|user|host|caller)\w*="


class _Use(NamedTuple):
    """A word of a launch that depends on an unset variable."""

    name: str
    word: Word
    launch: Launch
    variables: dict[str, Variable]

    @property
    def keys(self) -> list[str]:
        return [self.name, *filter(None, [faults.override_key(self.word.text)])]

    @property
    def target(self) -> str:
        return f"`{self.keys[1]}`" if self.keys[1:] else "the launch"


def check(evaluation: ScriptEvaluation, traced: ScriptEvaluation, *, trains: bool) -> Iterator[Diagnostic]:
    """`traced` is the same evaluation with unset variables left unknown, which is `evaluation` itself by default."""
    uses: dict[str, _Use] = {}
    for use in _uses(traced):
        uses.setdefault(use.name, use)
    for (name, _), spaced in evaluation.spaced_assignments.items():
        if name in uses or spaced.stops or (spaced.certain and trains):
            yield _spaced_assignment(name, spaced, uses.pop(name, None))
    if not (uses := {name: use for name, use in uses.items() if name in evaluation.unset_reads}):
        return
    text = "\n".join(source.text for source in traced.analysis.sources.values())
    # A file that could not be read may have set anything.
    is_whole = not any(part.certain for part in traced.unchecked_parts)
    for name, use in uses.items():
        found = None
        if is_whole and not names.is_well_known(name) and name in traced.unset_reads:
            found = _used_early(use, traced, text) or _mistyped(use, traced, text)
        if found := found or (None if traced is evaluation else _left_empty(name, evaluation, traced)):
            yield found


def _uses(evaluation: ScriptEvaluation) -> Iterator[_Use]:
    for launch, variables in evaluation.scopes:
        for word in launch.words:
            if "__UNKNOWN_" in word.text:
                for name in re.findall(r"\$\{(\w+)", evaluation.analysis.unknowns.restore(word.text)):
                    yield _Use(name, word, launch, variables)


def _read_of(use: _Use, evaluation: ScriptEvaluation) -> UnsetRead:
    """The read that most likely fed the word."""
    reads = list(evaluation.unset_reads[use.name].values())
    for place in (use.word.position, use.word.assigned_at):
        for read in reads:
            if place and read.position[:2] == place[:2] and read.position.column >= place.column:
                return read
    return reads[0]


def _spaced_assignment(name: str, spaced: SpacedAssignment, use: _Use | None) -> Diagnostic:
    effect = "`set -e` stops the script" if spaced.stops else f"{use.target} never gets the value" if use else ""
    return SPACED_ASSIGNMENT.at(
        spaced.position,
        f"{spaced.cause}, so {effect or f'`{name}` does not get this value'}",
        keys=use.keys if use else [name],
        help="remove the spaces around `=`",
        severity="error" if effect else "warning",
    )


def _used_early(use: _Use, evaluation: ScriptEvaluation, text: str) -> Diagnostic | None:
    name, analysis, read = use.name, evaluation.analysis, _read_of(use, evaluation)
    if name not in evaluation.set_late or read.repeats or re.search(rf"\$\{{{name}:?\?", text):
        return None
    variable, launched = evaluation.set_late[name]
    place = variable.assigned_at
    builds_on_it = any(f"${{{name}}}" in analysis.unknowns.restore(v.text) for v in variable.elements().values())
    # Between two launches, it gives the second a value of its own.
    is_next_stage = launched < len(analysis.launches) and use.launch in analysis.launches[:launched]
    line = evaluation.source(read.position.file).line(read.position.line)
    if not place or builds_on_it or is_next_stage or re.match(_KEEPS_OLD_VALUE, line):
        return None
    message = f"`{name}` is used before {_where(place, read.position)} sets it, so {use.target} does not get that value"
    remedy = "move the assignment above this line"
    if use.launch.position and place[:2] == use.launch.position[:2] and name in use.launch.exports:
        message = f"`{name}` is set only for the command's environment, so {use.target} does not get that value"
        remedy = "assign it on a line of its own, since bash expands a command's words first"
    return USED_BEFORE_SET.at(read.position, message, keys=use.keys, help=remedy)


def _mistyped(use: _Use, evaluation: ScriptEvaluation, text: str) -> Diagnostic | None:
    if not names.is_only_read(use.name, text):
        return None
    restore, likely = evaluation.analysis.unknowns.restore, []
    for name, variable in use.variables.items():
        if not variable.assigned_at or not (similarity := names.similarity(use.name, name)):
            continue
        if any(f"${{{use.name}}}" in restore(value.text) for value in variable.elements().values()):
            continue
        is_unused = not names.is_read(name, text)
        # What is exported may be there for the trainer to read.
        if similarity == names.TYPO or (is_unused and "x" not in variable.flags):
            likely.append((is_unused, similarity, name, variable.assigned_at))
    if not likely:
        return None
    is_unused, _, meant, place = max(likely)
    position = _read_of(use, evaluation).position
    other = f"{_where(place, position)} sets `{meant}`{', which nothing uses' * is_unused}"
    message = f"{use.target} depends on `{use.name}`, which the script never sets, while {other}"
    return MISTYPED_VARIABLE.at(position, message, keys=use.keys, help=f"did you mean `{meant}`?")


def _left_empty(name: str, evaluation: ScriptEvaluation, traced: ScriptEvaluation) -> Diagnostic | None:
    given = {word.text for launch in evaluation.analysis.launches for word in launch.words}
    for use in _uses(traced):
        key, _, value = use.word.text.partition("=")
        if use.name == name and use.keys[1:] and PLACEHOLDER.fullmatch(value) and f"{key}=" in given:
            return EMPTY_OVERRIDE.at(
                _read_of(use, evaluation).position,
                f"`{name}` is not set, so {use.target} gets an empty value",
                keys=use.keys,
                help=f"set it, or give it a default: `${{{name}:-VALUE}}`",
            )
    return None


def _where(place: Position, seen_from: Position) -> str:
    return f"line {place.line}" + ("" if place.file == seen_from.file else f" of `{place.file}`")
