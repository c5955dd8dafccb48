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
from verlc.frontend.shell import faults
from verlc.frontend.shell.evaluation import ScriptEvaluation, SpacedAssignment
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
UNLIKE, SYNONYM, TYPO = range(3)
# What schedulers and tools set.
_WELL_KNOWN = (
    r"(?:SLURMD?|PBS|LSB|SGE|OMPI|PMI|PET|MLP|ARNOLD|SKYPILOT|SM|AZUREML|CUDA|NCCL|ROCR|HIP|ASCEND|RAY|HF|CONDA|XDG)_\w+"
    r"|(?:NODE_|LOCAL_)?RANK|(?:LOCAL_)?WORLD_SIZE|MASTER_(?:ADDR|PORT)|HOST|LOGNAME|TMPDIR|SCRATCH|WORK|\w*PYTHONPATH"
)
_SPELLINGS = {
    "bs": "batch", "bsz": "batch", "len": "length", "exp": "experiment", "proj": "project", "n": "num", "dir": "path",
    "folder": "path", "file": "path", "ckpt": "checkpoint", "resp": "response", "valid": "val", "validation": "val",
    "temp": "temperature", "coeff": "coef", "cfg": "config", "out": "output", "dataset": "data", "nnode": "node",
}  # fmt: skip
_SAYS_LITTLE = frozenset(("size", "num", "name", "path"))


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


def check(evaluation: ScriptEvaluation, traced: ScriptEvaluation) -> Iterator[Diagnostic]:
    """`traced` is the same evaluation with unset variables left unknown, which is `evaluation` itself by default."""
    uses: dict[str, _Use] = {}
    for use in _uses(traced):
        uses.setdefault(use.name, use)
    for (name, position), spaced in evaluation.spaced_assignments.items():
        if name in uses or spaced.stops or (spaced.certain and evaluation.trains):
            yield _spaced_assignment(name, position, spaced, uses.pop(name, None))
    if not (uses := {name: use for name, use in uses.items() if name in evaluation.unset_reads}):
        return
    text = "\n".join(source.text for source in traced.analysis.sources.values())
    # A file that could not be read may have set anything.
    is_whole = not any(certain for _, certain in traced.unchecked)
    for name, use in uses.items():
        found = None
        if is_whole and not re.fullmatch(_WELL_KNOWN, name) and name in traced.unset_reads:
            found = _used_early(use, traced, text) or _mistyped(use, traced, text)
        if found := found or (None if traced is evaluation else _left_empty(name, evaluation, traced)):
            yield found


def _uses(evaluation: ScriptEvaluation) -> Iterator[_Use]:
    for launch, variables in evaluation.scopes:
        for word in launch.words:
            if "__UNKNOWN_" in word.text:
                for name in re.findall(r"\$\{(\w+)", evaluation.analysis.unknowns.restore(word.text)):
                    yield _Use(name, word, launch, variables)


def _read_of(use: _Use, evaluation: ScriptEvaluation) -> Position:
    """The read that most likely fed the word."""
    reads = list(evaluation.unset_reads[use.name])
    for place in (use.word.position, use.word.assigned_at):
        for read in reads:
            if place and read[:2] == place[:2] and read.column >= place.column:
                return read
    return reads[0]


def _spaced_assignment(name: str, position: Position, spaced: SpacedAssignment, use: _Use | None) -> Diagnostic:
    effect = "`set -e` stops the script" if spaced.stops else f"{use.target} never gets the value" if use else ""
    message = f"{spaced.cause}, so {effect or f'`{name}` does not get this value'}"
    keys, remedy = use.keys if use else [name], "remove the spaces around `=`"
    return SPACED_ASSIGNMENT.at(position, message, keys=keys, help=remedy, severity=None if effect else "warning")


def _used_early(use: _Use, evaluation: ScriptEvaluation, text: str) -> Diagnostic | None:
    name, analysis, read = use.name, evaluation.analysis, _read_of(use, evaluation)
    repeats = evaluation.unset_reads[name][read]
    if name not in evaluation.set_late or repeats or re.search(rf"\$\{{{name}:?\?", text):
        return None
    if evaluation.unread_source:  # That file may have set it.
        return None
    variable, launched = evaluation.set_late[name]
    place = variable.assigned_at
    builds_on_it = any(f"${{{name}}}" in analysis.unknowns.restore(v.text) for v in variable.elements().values())
    # Between two launches, it gives the second a value of its own.
    is_next_stage = launched < len(analysis.launches) and use.launch in analysis.launches[:launched]
    line = evaluation.source(read.file).line(read.line)
    if not place or builds_on_it or is_next_stage or re.match(_KEEPS_OLD_VALUE, line):
        return None
    message = f"`{name}` is used before {_where(place, read)} sets it, so {use.target} does not get that value"
    remedy = "move the assignment above this line"
    if use.launch.position and place[:2] == use.launch.position[:2] and name in use.launch.exports:
        message = f"`{name}` is set only for the command's environment, so {use.target} does not get that value"
        remedy = "assign it on a line of its own, since bash expands a command's words first"
    return USED_BEFORE_SET.at(read, message, keys=use.keys, help=remedy)


def _mistyped(use: _Use, evaluation: ScriptEvaluation, text: str) -> Diagnostic | None:
    if not _is_only_read(use.name, text):
        return None
    restore, likely = evaluation.analysis.unknowns.restore, []
    for name, variable in use.variables.items():
        if not variable.assigned_at or not (similarity := _similarity(use.name, name)):
            continue
        if any(f"${{{use.name}}}" in restore(value.text) for value in variable.elements().values()):
            continue
        is_unused = not _is_read(name, text)
        # What is exported may be there for the trainer to read.
        if similarity == TYPO or (is_unused and "x" not in variable.flags):
            likely.append((is_unused, similarity, name, variable.assigned_at))
    if not likely:
        return None
    is_unused, _, meant, place = max(likely)
    position = _read_of(use, evaluation)
    other = f"{_where(place, position)} sets `{meant}`{', which nothing uses' * is_unused}"
    message = f"{use.target} depends on `{use.name}`, which the script never sets, while {other}"
    return MISTYPED_VARIABLE.at(position, message, keys=use.keys, help=f"did you mean `{meant}`?")


def _left_empty(name: str, evaluation: ScriptEvaluation, traced: ScriptEvaluation) -> Diagnostic | None:
    given = {word.text for launch in evaluation.analysis.launches for word in launch.words}
    for use in _uses(traced):
        key, _, value = use.word.text.partition("=")
        if use.name == name and use.keys[1:] and PLACEHOLDER.fullmatch(value) and f"{key}=" in given:
            message = f"`{name}` is not set, so {use.target} gets an empty value"
            remedy = f"set it, or give it a default: `${{{name}:-VALUE}}`"
            return EMPTY_OVERRIDE.at(_read_of(use, evaluation), message, keys=use.keys, help=remedy)
    return None


def _where(place: Position, seen_from: Position) -> str:
    return f"line {place.line}" + ("" if place.file == seen_from.file else f" of `{place.file}`")


def _is_only_read(name: str, text: str) -> bool:
    """Whether nothing sets it, tests it, gives it a default or mentions it in a comment, as a caller's would be."""
    if re.search(rf"\$\{{{name}:?[-=+?]|(?:-[nz] +|\bcase +)\"?\$\{{?{name}\b", text):
        return False
    without_sums = re.sub(r"\$\(\([^\n]{0,500}?\)\)", "", text)
    return not re.search(rf"(?<![\w$./{{-]){name}\b(?!\.\w)", without_sums)


def _is_read(name: str, text: str) -> bool:
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    code = re.sub(rf"\b{name}=\"?\$\{{{name}:?-|\$\{{{name}:?=", "", code)  # Giving it a default does not count.
    return re.search(rf"\$\{{?[#!]?{name}\b|(?<![\w$./{{]){name}\b(?!\+?=|\.\w)", code) is not None


def _similarity(typed: str, other: str) -> int:
    """A typo is a matter of case, underscores or one key. A synonym says the same in other words."""
    if typed == other or len(typed) > 100 or re.findall(r"\d+", typed) != re.findall(r"\d+", other):
        return UNLIKE
    left, right = typed.lower().split("_"), other.lower().split("_")
    if "".join(left) == "".join(right):
        return TYPO
    differing = [pair for pair in zip(left, right, strict=False) if pair[0] != pair[1]]
    if len(left) == len(right) and len(differing) == 1 and _is_typo(*differing[0]):
        return TYPO
    one, another = _meaning(left), _meaning(right)
    is_same = one & another - _SAYS_LITTLE and (one <= another or another <= one) and one ^ another <= _SAYS_LITTLE
    return SYNONYM if is_same else UNLIKE


def _meaning(words: list[str]) -> frozenset[str]:
    singular = (word.removesuffix("s") if len(word) > 3 else word for word in words if word)
    return frozenset(_SPELLINGS.get(word, word) for word in singular)


def _is_typo(one: str, other: str) -> bool:
    """One letter dropped, changed or swapped, in a word that is too long for that to make another."""
    short, long = sorted((one, other), key=len)
    if len(long) < 4 or short[:1] != long[:1] or f"{short}s" == long:
        return False
    if len(short) != len(long):
        return any(long[:index] + long[index + 1 :] == short for index in range(len(long)))
    places = [index for index, pair in enumerate(zip(short, long, strict=True)) if pair[0] != pair[1]]
    if len(places) == 1:
        # A last letter often numbers things, as in `MODELA` and `MODELB`.
        return len(long) > 4 and places[0] < len(long) - 1
    return len(places) == 2 and places[1] == places[0] + 1 and sorted(short) == sorted(long)
