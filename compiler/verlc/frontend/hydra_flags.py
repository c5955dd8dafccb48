"""Hydra's command line, told apart into flags and overrides by argparse's rules, going on past each fault."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.suggest import did_you_mean
from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Word

UNKNOWN_FLAG = Rule(
    "unknown-flag",
    "error",
    """A word starts with a dash but is none of Hydra's flags.

    Hydra has a few flags of its own, and refuses any other word that starts with a dash. Overrides are written
    `key=value`, with no dashes.""",
)
INVALID_FLAG = Rule(
    "invalid-flag",
    "error",
    """One of Hydra's flags lacks its value, or is used where it cannot be.

    Hydra knows this flag, but not as it is used: its value is missing, it excludes another flag, or `--config-path`
    names a file instead of a folder.""",
)
SPLIT_OVERRIDES = Rule(
    "split-overrides",
    "error",
    """A flag stands between overrides, so Hydra refuses those after it.

    Hydra takes its overrides as one unbroken run of words. A flag in their midst ends the run, and the overrides
    after it are refused. Put flags before or after all of them.""",
)
NO_TRAINING = Rule(
    "no-training",
    "warning",
    """A flag makes Hydra print something and exit instead of training.

    `--cfg`, `--info`, `--help` and their like make Hydra print something and exit with status 0. Left in a submitted
    job, they spend its place in the queue and train nothing.""",
)

_SHORT = {
    "-h": "--help",
    "-c": "--cfg",
    "-p": "--package",
    "-r": "--run",
    "-m": "--multirun",
    "-sc": "--shell-completion",
    "-cp": "--config-path",
    "-cn": "--config-name",
    "-cd": "--config-dir",
    "-i": "--info",
}
_LONG = (*_SHORT.values(), "--hydra-help", "--version", "--resolve", "--experimental-rerun")
_SPELLINGS = {**_SHORT, **{name: name for name in _LONG}}
_NEED_VALUE = {"--cfg", "--package", "--config-path", "--config-name", "--config-dir", "--experimental-rerun"}
_CHOICES = {
    "--cfg": ("job", "hydra", "all"),
    "--info": ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath"),
}
_MODES = ("--run", "--multirun", "--cfg", "--info", "--shell-completion")
_ONLY_PRINT = ("--cfg", "--info", "--shell-completion", "--help", "--hydra-help", "--version")


class Flag(NamedTuple):
    value: str
    word: Word


class CommandLine(NamedTuple):
    overrides: list[Word]
    flags: dict[str, Flag]
    """By long name. The last use of a flag counts."""
    diagnostics: list[Diagnostic]


def read_command_line(words: Sequence[Word]) -> CommandLine:
    line = CommandLine([], {}, [])
    pending = list(reversed(words))
    divider: Word | None = None
    literal = started = False
    while pending:
        word = pending.pop()
        if not literal and word.text == "--":
            literal = True
        elif literal or not _is_flag(word.text):
            line.overrides.append(word)
            if is_unknown(word.text) and "=" not in word.text:
                continue  # It may be empty, or a flag.
            if divider:
                message = "this flag stands between two overrides, and Hydra refuses every override after it"
                remedy = "move the flag before the first override"
                key = word.text.partition("=")[0].lstrip("+~")
                line.diagnostics.append(SPLIT_OVERRIDES.at(divider.position, message, keys=[key], help=remedy))
            started, divider = True, None
        elif _read_flag(word, pending, line) and started:
            divider = divider or word
    _check_modes(line)
    return line


def _matches(text: str) -> list[tuple[str, str | None]]:
    """The flags that a word may spell or abbreviate, each with the value attached to it."""
    name, equals, rest = text.partition("=")
    value = rest if equals else None
    if name in _SPELLINGS:
        return [(_SPELLINGS[name], value)]
    if text.startswith("--"):
        return [(flag, value) for flag in _LONG if flag.startswith(name)]
    found: list[tuple[str, str | None]] = [(flag, None) for short, flag in _SHORT.items() if short.startswith(text)]
    return [*found, (_SHORT[text[:2]], text[2:])] if text[:2] in _SHORT else found


def _is_flag(text: str) -> bool:
    if not text.startswith("-") or text == "-":
        return False
    return bool(_matches(text)) or not (" " in text or re.fullmatch(r"-\d+|-\d*\.\d+", text))


def _read_flag(word: Word, pending: list[Word], line: CommandLine) -> bool:
    """Take a flag and its value; say whether Hydra knows it."""
    matches = _matches(word.text)
    value_follows = bool(pending) and not _is_flag(pending[-1].text)
    if len(matches) != 1:
        if value_follows and "=" not in word.text + pending[-1].text and not pending[-1].text.startswith("~"):
            pending.pop()
        if is_unknown(word.text.partition("=")[0]):
            line.overrides.append(word)
        else:
            line.diagnostics.append(_unknown_flag(word))
        return False
    name, value = matches[0]
    takes_value = name in _NEED_VALUE or name in _CHOICES
    if value is None and takes_value and value_follows:
        value = pending.pop().text
    fault = None
    if value is None and name in _NEED_VALUE:
        fault = f"`{name}` needs a value", f"write `{name}=VALUE`, and check that the variable after it is not empty"
    elif value is not None and not takes_value:
        fault = f"`{name}` takes no value", f"write `{name}` alone"
    elif value is not None and name in _CHOICES and value not in _CHOICES[name] and not is_unknown(value):
        remedy = f"`{name}` takes {', '.join(_CHOICES[name])}; a config's name goes after `--config-name=`"
        fault = f"this word is read as `{name}` with a value that it does not take", remedy
    if fault:
        line.diagnostics.append(INVALID_FLAG.at(word.position, fault[0], keys=[name[2:]], help=fault[1]))
    else:
        line.flags[name] = Flag(value or "", word)
    return True


def _unknown_flag(word: Word) -> Diagnostic:
    name = word.text.partition("=")[0][:120]
    key = name.lstrip("-")
    if "." in key:
        remedy = f"an override has no dashes: write `{key}=VALUE`"
    elif key == "config":
        remedy = "name a config with `--config-path=FOLDER --config-name=NAME`"
    else:
        remedy = did_you_mean(name, _LONG, "settings are written `section.key=value`")
    return UNKNOWN_FLAG.at(word.position, f"Hydra has no flag `{name}`", keys=[key], help=remedy)


def _check_modes(line: CommandLine) -> None:
    flags = line.flags
    modes = [name for name in flags if name in _MODES]
    if "--resolve" in flags and "--cfg" not in flags and "--help" not in flags:
        position = flags["--resolve"].word.position
        line.diagnostics.append(INVALID_FLAG.at(position, "`--resolve` needs `--cfg`", help="remove it"))
    elif len(modes) > 1:
        message = f"`{modes[0]}` and `{modes[1]}` exclude each other"
        line.diagnostics.append(INVALID_FLAG.at(flags[modes[1]].word.position, message, help="keep one of them"))
    elif name := next((name for name in flags if name in _ONLY_PRINT), None):
        message = f"with `{name}` the command only prints, and nothing is trained"
        line.diagnostics.append(NO_TRAINING.at(flags[name].word.position, message, help="remove it to train"))
