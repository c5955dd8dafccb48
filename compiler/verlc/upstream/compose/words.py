"""Parsing a launch's overrides, and explaining the words that Hydra cannot parse."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from verlc.core.diagnostics import Rule
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.launch import Word
from verlc.frontend.omegaconf.expressions import ExpressionError, parse_text
from verlc.frontend.omegaconf.interpolate import ResolutionError, syntax_failure
from verlc.frontend.overrides import Override, OverrideError, parse_override
from verlc.upstream.compose.state import ComposeState

OVERRIDE_SYNTAX = Rule(
    "override-syntax",
    "error",
    """A word is not an override that upstream can parse.

    Upstream cannot parse this word as an override. Hydra's grammar gives `=`, `#`, commas and brackets a meaning, so
    a value that holds them needs quotes which get past the shell: `"key='a=b'"`.""",
)
SPLIT_VALUE = Rule(
    "split-value",
    "error",
    """The shell splits one override into several words at its spaces.

    The shell splits words at spaces before upstream sees them, so a list written as in Python arrives in pieces.
    Leave the spaces out, or quote the whole word.""",
)

_MOST_PIECES = 64
_MAX_KEY_DEPTH = 64
_WORD_OF_ITS_OWN = re.compile(r"[+~-]*[\w.@/$-]+=|~[\w.@/$-]+$|[a-z_]+(\.[a-z_]+)+$|\s*$|__UNKNOWN_")


class ParsedWord(NamedTuple):
    word: Word
    override: Override


def key_of(word: Word) -> str:
    """The key that a word is meant for, however badly it is written."""
    return word.text.partition("=")[0].strip().lstrip("+~-")[:200]


def _count_pieces(words: Sequence[Word], start: int) -> int:
    """How many words from `start` on look like one `key=value` with spaces in it."""
    text = words[start].text
    for count, word in enumerate(words[start + 1 : start + _MOST_PIECES], 1):
        if _WORD_OF_ITS_OWN.match(word.text):
            return count
        is_open = sum(map(text.count, "[{")) > sum(map(text.count, "]}"))
        lines = [place[:2] for place in (words[start].position, words[start].assigned_at) if place]
        is_stray = "=" in text and word.position[:2] in lines and "." not in word.text
        if not (is_open or is_stray or text.endswith((",", "=")) or (count == 1 and word.text.startswith("="))):
            return count
        text += word.text
    return len(words[start : start + _MOST_PIECES])


def _report_split(state: ComposeState, pieces: Sequence[Word]) -> None:
    key, text = key_of(pieces[0]), " ".join(piece.text for piece in pieces)
    name, _, value = text.partition("=")
    if name != name.rstrip() or value != value.lstrip():
        remedy = "remove the spaces around `=`"
    elif value.startswith(("[", "{")):
        remedy = f'remove the spaces, or quote the whole word: `"{key}=[a, b]"`'
    else:
        remedy = f'quote the whole word: `"{key}=two words"`'
    message = f"the shell splits the value of `{key}` at its spaces, so upstream gets {len(pieces)} separate words"
    state.report(SPLIT_VALUE, pieces[0].position, message, [key], remedy)


def _report_blank(state: ComposeState, word: Word) -> None:
    # Reading a script has already reported the usual cause, a space after a backslash.
    if not any(found.position and found.position[:3] == word.position[:3] for found in state.analysis.diagnostics):
        remedy = "look for an empty variable in quotes"
        state.report(OVERRIDE_SYNTAX, word.position, "this word is blank, and upstream refuses it", help=remedy)


def check_value(value: Any) -> None:
    """OmegaConf looks at a value's syntax as soon as it is set, even if a later word replaces it."""
    if isinstance(value, str) and "${" in value and not is_unknown(value):
        try:
            parse_text(value)
        except ExpressionError as error:
            raise syntax_failure(error) from None
    elif isinstance(value, dict | list):
        if isinstance(value, dict) and None in value:
            raise ResolutionError(OVERRIDE_SYNTAX, "holds a map with `null` as a key", "rename the key")
        for item in value.values() if isinstance(value, dict) else value:
            check_value(item)


def single_words(state: ComposeState, words: Sequence[Word], refuse: Callable[[int], int]) -> Iterator[Word]:
    """The words that each hold one whole setting. `refuse` gives how many words from an index on it has reported."""
    index = 0
    while index < len(words):
        word, count = words[index], 1
        if is_unknown(word.text.partition("=")[0]):
            state.partial = True
        elif not word.text.strip():
            _report_blank(state, word)
        elif refused := refuse(index):
            count = refused
        elif (count := _count_pieces(words, index)) > 1:
            _report_split(state, words[index : index + count])
        else:
            yield word
        index += count


def parse_words(state: ComposeState, words: Sequence[Word]) -> list[ParsedWord]:
    single = single_words(state, words, refuse=lambda _: 0)
    return [ParsedWord(word, override) for word in single if (override := _parse(state, word))]


def is_too_deep(state: ComposeState, word: Word, levels: int) -> bool:
    if levels > _MAX_KEY_DEPTH:
        state.report(OVERRIDE_SYNTAX, word.position, f"this key passes the limit of {_MAX_KEY_DEPTH} levels")
    return levels > _MAX_KEY_DEPTH


def _parse(state: ComposeState, word: Word) -> Override | None:
    try:
        override = parse_override(word.text)
    except OverrideError as error:
        unknown = PLACEHOLDER.search(word.text)
        if unknown and error.kind != "key" and _could_parse(word.text):
            return parse_override(f"{word.text.partition('=')[0]}={unknown[0]}")
        _report_syntax(state, word, error)
        return None
    return None if is_too_deep(state, word, override.key.count(".") + 1) else override


def _could_parse(text: str) -> bool:
    """Whether some likely content of its unknowns makes a word valid."""
    for content in ("", "1", "a:1", "'a'"):
        try:
            parse_override(PLACEHOLDER.sub(content, text))
        except OverrideError:
            continue
        return True
    return False


def _report_syntax(state: ComposeState, word: Word, error: OverrideError) -> None:
    key, place = key_of(word), state.within(word, error.offset, 1)
    if error.kind == "no-value":
        remedy = f"write `{key}=VALUE`" if "." in key else "settings are written `section.key=value`"
        name = f"`{key}`" if "." in key else "this word"
        state.report(OVERRIDE_SYNTAX, word.position, f"{name} has no `=` and no value", [key], remedy)
    elif error.kind == "key":
        keys = re.findall(r"^[\w.@/-]+", key)
        state.report(OVERRIDE_SYNTAX, place, f"Hydra cannot parse this word: {error.reason}", keys, _key_help(word))
    else:
        message = f"Hydra cannot parse the value of `{key}`: {error.reason}"
        state.report(OVERRIDE_SYNTAX, place, message, [key], _value_help(word, error))


def _key_help(word: Word) -> str:
    name = word.text.partition("=")[0]
    if name != name.strip():
        return "remove the space before `=`" if name == name.lstrip() else "look for a space after a `\\`"
    if "[" in name:
        return "name a list's item with a dot, as in `key.0`"
    return "write `key=value`, `+key=value`, `++key=value` or `~key`"


def _value_help(word: Word, error: OverrideError) -> str:
    name, _, value = word.text.partition("=")
    if error.offset < len(word.text) and word.text[error.offset] == "\r":
        return "save the script with LF line endings"
    if value.startswith("{") and re.search(r"""[{,]\s*["']""", value):
        return f'write a map without quotes on its keys: `"{name}={{key:value}}"`'
    if error.kind == "unclosed" or (value.startswith("[") and re.search(r",\s*[,\]]", value)):
        return "check its brackets, commas and quotes"
    if value.startswith("(") and value.endswith(")"):
        return "write a list in square brackets"
    return f"quote the value for Hydra as well as for the shell: `\"{name}='...'\"`"
