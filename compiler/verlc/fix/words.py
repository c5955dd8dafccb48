"""Fixes to the overrides in a script, made where each is written."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from verlc.diagnostics import Fix
from verlc.fix.edits import Edit, line_around, newline_of, offset_of
from verlc.launch import Launch, Word
from verlc.source import COMMAND_LINE, Position, Source

if TYPE_CHECKING:
    from verlc.job import Job


class Written(NamedTuple):
    """An override whose key stands in the file as it is."""

    source: Source
    start: int
    end: int
    key_start: int
    """At the prefix, after any opening quote."""

    @property
    def is_in_a_list(self) -> bool:
        """False for the whole value of a variable, which would leave an empty word behind."""
        text = self.source.text
        return text[self.start - 1] in " \t\n(" or (
            text[self.start - 1] in "'\"" and text[self.end : self.end + 1] == " "
        )

    @property
    def is_whole(self) -> bool:
        """False for a word that goes on over another line, or is put together from several places."""
        try:
            return len(shlex.split(self.source.text[self.start : self.end].replace("$(", "'").replace(")", "'"))) == 1
        except ValueError:
            return bool(re.fullmatch(r"[^\s'\"]*\$\(\([^'\"]*\)\)", self.source.text[self.start : self.end]))


def word_edits(fix: Fix, position: Position, job: Job) -> Iterator[Edit]:
    launches = [*(target.launch for target in job.targets), *job.reading.alternatives]
    sharing = [launch for launch in launches if _holds(launch, position)]
    if not sharing:
        return
    launch = sharing[0]
    words = [word for word in launch.words if is_under(word, fix.key)]
    if fix.action != "rename":
        words = [word for word in words if _lies_at(word, position)] or words[-1 if fix.action == "set" else 0 :]
    read = cache(Source.read)
    written = [written_place(word, read) for word in words]
    if not all(written):
        return
    places = list(dict.fromkeys(filter(None, written)))
    if fix.action == "rename":
        yield from _renamed(fix, dict(zip(filter(None, written), words, strict=True)), sharing, job)
    elif not all(place.is_whole for place in places):
        return
    elif fix.action == "remove":
        yield from map(removal, places) if all(place.is_in_a_list for place in places) else ()
    elif places:
        yield from _with_value(places[0], fix.to)
    elif beside := next((w for w in launch.words if _lies_at(w, position)), next(iter(launch.words), None)):
        yield from _inserted(written_place(beside), f"{fix.key}={shlex.quote(fix.to)}")


def is_under(word: Word, key: str) -> bool:
    return f"{key_of(word)}.".startswith(f"{key}.")


def key_of(word: Word) -> str:
    return word.text.partition("=")[0].lstrip("+~-")


def _lies_at(word: Word, position: Position) -> bool:
    place = word.position
    return place[:2] == position[:2] and place.column <= position.column < place.column + place.length


def _holds(launch: Launch, position: Position) -> bool:
    return launch.position == position or any(_lies_at(word, position) for word in launch.words)


def written_place(word: Word, read: Callable[[str], Source] = Source.read) -> Written | None:
    if word.position.file == COMMAND_LINE:
        return None
    source = read(word.position.file)
    start = offset_of(word.position, source)
    key_start = start + (source.text[start : start + 1] in ("'", '"'))
    is_spelt_out = source.text.startswith(word.text.partition("=")[0], key_start)
    return Written(source, start, start + word.position.length, key_start) if is_spelt_out else None


def _renamed(fix: Fix, words: dict[Written, Word], launches: list[Launch], job: Job) -> Iterator[Edit]:
    name = fix.to.lstrip("+")
    new_keys = {place: name + key_of(word).removeprefix(fix.key) for place, word in words.items()}
    # If the new key is set as well, only the user knows which value is meant.
    others = (key_of(word) for launch in launches for word in launch.words if not is_under(word, fix.key))
    if not set(new_keys.values()).isdisjoint(others):
        return
    for (source, _, _, start), new_key in new_keys.items():
        # `++` stands for a section with both known and added keys, and only the latter need a prefix.
        is_known = fix.to.startswith("++") and job.configs and all(new_key in each.values for each in job.configs)
        old = re.compile(rf"[+-]*{re.escape(fix.key)}").match(source.text, start)
        if old:
            yield Edit(source.name, start, old.end(), name if is_known else fix.to, safe=True)


def _with_value(place: Written, value: str) -> Iterator[Edit]:
    """A value that comes from a variable is left alone, since other settings may share it."""
    text = place.source.text[place.start : place.end]
    if "=" in text and not re.search("[$`]", text):
        key = text.partition("=")[0].strip("'\"")
        is_inside_quotes = place.source.text[place.start - 1 : place.start] in ("'", '"')
        word = f"{key}={value if is_inside_quotes else quoted(value)}"
        yield Edit(place.source.name, place.start, place.end, word, safe=True)


def quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w.,/:+\[\]-]+", value) else shlex.quote(value)


def removal(place: Written) -> Edit:
    name, text = place.source.name, place.source.text
    # Whoever launches the script may give a variable a value that matters.
    safe = not re.search("[$`]", text[place.start : place.end])
    start, end = line_around(text, place.start)
    before, after = text[start : place.start], text[place.end : end]
    if before.strip() or after.strip() not in ("", "\\"):
        gap = len(after) - len(after.lstrip())
        start = place.start if gap else place.start - (len(before) - len(before.rstrip()))
        return Edit(name, start, place.end + gap, "", safe)
    continued = re.search(r"[ \t]*\\\r?\n\Z", text[:start])
    if continued and not after.strip():
        # It was the command's last line, so the one above must stop continuing.
        return Edit(name, continued.start(), end, "", safe)
    return Edit(name, start, text.find("\n", end) + 1 or len(text), "", safe)


def _inserted(beside: Written | None, word: str) -> Iterator[Edit]:
    if beside is None:
        return
    name, text = beside.source.name, beside.source.text
    start, _ = line_around(text, beside.start)
    indent = text[start : beside.start]
    if indent.strip() or not indent:
        yield Edit(name, beside.start, beside.start, f"{word} ", safe=True)
    else:
        ending = " \\" if text[:start].rstrip("\r\n").endswith("\\") else ""
        yield Edit(name, start, start, f"{indent}{word}{ending}{newline_of(text)}", safe=True)
