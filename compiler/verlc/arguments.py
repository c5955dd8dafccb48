"""The words after `--`, and what becomes of them when a script does not pass them on."""

import re
from collections.abc import Sequence
from dataclasses import replace

from verlc.diagnostics import Rule
from verlc.launch import Reading, Word
from verlc.source import COMMAND_LINE, Position, Source

NOT_PASSED_ON = Rule(
    "overrides-not-passed-on", "warning", "The script ignores its arguments, so only verlc applies the overrides."
)

_OVERRIDE = re.compile(r"[+~]*[\w.@/-]+=|~[\w.@/-]+$")
_READS_ARGUMENTS = re.compile(r"\$\{?[@*1-9]|\bgetopts\b")


def as_arguments(words: Sequence[str]) -> tuple[Word, ...]:
    return tuple(Word(text, Position(COMMAND_LINE, line, 1, len(text))) for line, text in enumerate(words, 1))


def add_dropped_overrides(script: Source, arguments: Sequence[Word], reading: Reading) -> None:
    """EasyR1's examples have no `"$@"`, yet whoever writes an override after `--` means it to apply."""
    passed = {word.text for launch in reading.launches for word in launch.words}
    has_own_options = _READS_ARGUMENTS.search(script.text) is not None
    dropped = [
        word
        for word in arguments
        if word.text not in passed
        and (override := _OVERRIDE.match(word.text))
        and ("." in override[0] or not has_own_options)
    ]
    if dropped and reading.launches:
        reading.launches = [replace(launch, words=(*launch.words, *dropped)) for launch in reading.launches]
        message = "this command does not take the script's arguments, so verlc added the overrides after `--` itself"
        remedy = 'end the command with `"$@"` if bash is to apply them too'
        reading.diagnostics.append(NOT_PASSED_ON.at(reading.launches[0].position, message, help=remedy))
