"""A key that one script gives twice. Both systems keep the later value with no warning."""

import re

from verlc.core.diagnostics import Diagnostic, Rule, Severity
from verlc.core.errors import InputError
from verlc.core.source import COMMAND_LINE, Source
from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Word
from verlc.lint.errors import shown
from verlc.upstream.config import Config

REPEATED_KEY = Rule(
    "repeated-key",
    "warning",
    """A script gives one key two values, and only the later one counts.

    Hydra and OmegaConf keep the later value with no warning, so an edit to the earlier one does nothing.

    Within one command or one array this is a warning. Across arrays it is `info`, since a later array often refines
    an earlier one on purpose. Words that a caller passes through `"$@"` are there to override, and are never
    reported.""",
)

_ARRAY_LINE = r"""\s*(?:#.*|["']?[+~]*\w+\.[\w.]+["']?=[^)]*)?"""


def check(config: Config) -> list[Diagnostic]:
    found, latest = [], dict[str, Word]()
    for word in reversed(config.launch.words):
        key, equals, _ = word.text.lstrip("+").partition("=")
        if not equals or key not in config.values or key in config.doubtful:
            continue
        later = latest.setdefault(key, word)
        # A word from another file is a caller's, and is there to override.
        if later is not word and later.position.file == word.position.file != COMMAND_LINE and _differ(word, later):
            found.append(_report(key, word, later))
    return found


def _value(word: Word) -> str:
    return word.text.partition("=")[2]


def _differ(first: Word, later: Word) -> bool:
    values = _value(first), _value(later)
    is_undecided = is_unknown(values) or any(value.startswith("{") for value in values)  # Maps are merged.
    return not is_undecided and _meaning(values[0]) != _meaning(values[1])


def _meaning(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.lower() if text.lower() in ("true", "false", "null") else re.sub(r"""["' ]""", "", text)


def _report(key: str, first: Word, later: Word) -> Diagnostic:
    message = f"`{key}={shown(_value(first))}` is replaced by `{shown(_value(later))}` on line {later.position.line}"
    severity: Severity = "warning" if _are_in_one_list(first, later) else "info"
    help = "keep only the value that you want"
    return REPEATED_KEY.at(first.position, message, keys=[key], help=help, severity=severity)


def _are_in_one_list(first: Word, later: Word) -> bool:
    """One command or one array. Across two, the later is likely to refine the earlier on purpose."""
    if later.position.line < first.position.line or later.position == first.position:
        return False
    try:
        lines = Source.read(first.position.file).lines[first.position.line - 1 : later.position.line]
    except InputError:
        return False
    is_continued = all(line.endswith("\\") and line.strip() != ") \\" for line in lines[:-1])
    return is_continued or all(re.fullmatch(_ARRAY_LINE, line) for line in lines[:-1])
