"""Edits to the words of a launch, where they are written in a script."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verlc.core.source import COMMAND_LINE, Source
from verlc.frontend.embedded import kind_of
from verlc.frontend.launch import Launch, Word
from verlc.frontend.overrides import format_value
from verlc.lint.fix.edits import Edit, applied, line_around, newline_of, offset_of
from verlc.lint.fix.word_index import key_of
from verlc.lint.fix.words import (
    WordSpan,
    can_hold,
    for_bash,
    inserted,
    is_continuation,
    lines_above,
    removal,
    value_edits,
    word_span,
)
from verlc.tools.migrate.launch import KeyEdit

PIN_COMMENT = "kept from"
_COMMENT_AFTER = re.compile(rf"[ \t]+(?:`# {PIN_COMMENT} [^`\n]*`|# {PIN_COMMENT} [^\r\n]*)")
_ARGUMENTS = r"""(?<=\s)("?)\$(?:@|\{@(?::\d+)?\}|\*)\1(?![^\s;|&)])"""
_EXPANSION = r"""(?<=\s)"?\$\{?\w+(?:\[@\])?[^\s=]*(?![^\s;|&)])"""


def value_text(value: Any) -> str:
    is_copy = isinstance(value, str) and re.fullmatch(r"\$\{[\w.]+\}", value)
    return value if is_copy else format_value(value)


def changed_word(word: Word, change: KeyEdit) -> str | None:
    """The word as the trainer is to get it; None if it goes."""
    head, equals, value = word.text.partition("=")
    if change.action == "rename":
        return _renamed_head(head, change) + equals + value
    return f"{head}={value_text(change.to)}" if change.action == "set" else None


def _renamed_head(head: str, change: KeyEdit) -> str:
    key = head.lstrip("+~")
    sign = head[: len(head) - len(key)]
    return f"{sign if change.sign is None or sign == '~' else change.sign}{change.to}{key[len(change.key) :]}"


def edited(source: Source, changes: Mapping[Word, KeyEdit]) -> str:
    """From the last word to the first, since removing a command's last line also changes the line above."""
    places = {place.start: (place, word) for word in changes if (place := word_span(word))}
    text = source.text
    for _, (place, word) in sorted(places.items(), reverse=True):
        now = Source(source.name, text)
        place = place._replace(source=now, entry=place.entry and place.entry._replace(source=now))
        text = applied(text, _edits(place, word, changes[word]))
    return text


def _edits(place: WordSpan, word: Word, change: KeyEdit) -> Iterator[Edit]:
    name, head = place.source.name, word.text.partition("=")[0]
    if change.action == "rename":
        yield Edit(name, place.key_start, place.key_start + len(head), _renamed_head(head, change))
    elif change.action == "set" and place.is_whole:
        yield from value_edits(place, head, value_text(change.to))
    elif change.action == "remove" and place.is_whole and place.is_in_a_list:
        yield removal(place._replace(end=_end_with_comment(place)))


def _end_with_comment(place: WordSpan) -> int:
    """The comment from an earlier migration belongs to its pin."""
    comment = _COMMENT_AFTER.match(place.source.text, place.end)
    return comment.end() if comment else place.end


def insertions(launch: Launch, words: Sequence[str], *, first: bool = False) -> Iterator[Edit]:
    """Ways to add words to a launch, the best first. Only reading the script again shows whether one works.

    Overrides go last, but before the caller's own. With `first` the words go right after the module, as flags must.
    """
    if launch.position is None or launch.position.file == COMMAND_LINE:
        return
    source = Source.read(launch.position.file)
    text, texts = source.text, [for_bash(word) for word in words]
    start = offset_of(launch.position, source)
    ending = re.compile(r"(?<!\\)(?<!\\\r)\n|\Z").search(text, start)
    end = ending.start() if ending else len(text)
    module = re.compile(rf"(?<![\w.]){re.escape(launch.module)}(?=\s|\Z)").search(text, start, end)
    overrides = (word for word in launch.words if "." in key_of(word) and "=" in word.text and word.text[0] != "-")
    places = [place for word in overrides if (place := word_span(word))]
    if kind_of(source.name) == "python" or any(place.entry for place in places):
        yield from (edit for place in places[:3] for edit in inserted(place, list(words)))
        return
    if not can_hold(source, words):
        return
    inside = [place for place in places if place.source.name == source.name and start <= place.start < end]
    if not first:
        yield from (_before(source, at.start(), texts) for at in re.compile(_ARGUMENTS).finditer(text, start, end))
        yield from (_after(source, _end_with_comment(place), texts, end) for place in inside[-1:] if place.is_whole)
        expansions = list(re.compile(_EXPANSION).finditer(text, module.end() if module else start, end))
        yield from (_before(source, at.start(), texts) for at in expansions[-1:])
    if module:
        yield _after(source, module.end(), texts, end)
    # An array or a string that holds the command.
    yield from (_before(place.source, place.start, texts) for place in places[:1] if place.is_in_a_list)


def _before(source: Source, offset: int, words: Sequence[str]) -> Edit:
    text, (start, _) = source.text, line_around(source.text, offset)
    gap = _line_break(text, start) if is_continuation(text, start) else " "
    inline = Edit(source.name, len(text[:offset].rstrip()), offset, gap + gap.join(words) + " ")
    return lines_above(source, offset, words) or inline


def _after(source: Source, offset: int, words: Sequence[str], command_end: int) -> Edit:
    text = source.text
    start, end = line_around(text, offset)
    if is_continuation(text, start):
        gap = _line_break(text, start)
    else:
        gap = _line_break(text, text.find("\n", end) + 1) if text.find("\n", end, command_end) >= 0 else " "
    return Edit(source.name, offset, offset, gap + gap.join(words))


def _line_break(text: str, line_start: int) -> str:
    """A continuation, with the indent of the line that starts there."""
    line = text[line_start : line_around(text, line_start)[1]]
    return f" \\{newline_of(text)}{line[: len(line) - len(line.lstrip())]}"
