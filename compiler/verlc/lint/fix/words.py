"""Fixes to the overrides in a script, made where each is written."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from verlc.core.diagnostics import Fix
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.core.trees import is_under
from verlc.frontend.embedded import kind_of
from verlc.frontend.launch import Word
from verlc.lint.fix import entries
from verlc.lint.fix.edits import Edit, line_around, newline_of, offset_of
from verlc.lint.fix.entries import Entry
from verlc.lint.fix.word_index import key_of, lies_in, word_index
from verlc.lint.job import Job

_BLANKS = re.compile(r"(?:\s|\\\r?\n)+")


class WordSpan(NamedTuple):
    """An override whose key is written out in the file, and does not come from a variable."""

    source: Source
    start: int
    end: int
    key_start: int
    """At the prefix, after any opening quote."""
    entry: Entry | None = None
    is_exact: bool = True
    """Whether the word is all there. Python can put one together from several strings."""

    @property
    def is_in_a_list(self) -> bool:
        """False for the whole value of a variable, which would leave an empty word behind."""
        if self.entry:
            return True
        before = self.source.text[self.start - 1]
        return before in " \t\n(" or (before in "'\"" and self.source.text.startswith(" ", self.end))

    @property
    def is_literal(self) -> bool:
        fields = r"|\{|%" if kind_of(self.source.name) else ""
        written = self.source.text[self.start : self.end]
        return self.entry.is_literal if self.entry else not re.search(f"[$`]{fields}", written)

    @property
    def is_whole(self) -> bool:
        """False for a word that goes on over another line, or is put together from several places."""
        if self.entry or not self.is_exact:
            return bool(self.entry)
        try:
            return len(shlex.split(self.source.text[self.start : self.end].replace("$(", "'").replace(")", "'"))) == 1
        except ValueError:
            return bool(re.fullmatch(r"[^\s'\"]*\$\(\([^'\"]*\)\)", self.source.text[self.start : self.end]))


def word_edits(fix: Fix, position: Position, job: Job) -> Iterator[Edit]:
    launches = word_index(job)
    if not (sharing := launches.at(position)):
        return
    words = named = launches.under(sharing[0], fix.key)
    if fix.action != "rename":
        elsewhere = named[-1:] if fix.action == "set" else named
        words = [word for word in named if lies_in(position, word.position)] or elsewhere
    read = cache(Source.read)
    written = [word_span(word, read) for word in words]
    if not all(written):
        return
    places = list(dict.fromkeys(filter(None, written)))
    if fix.action == "rename":
        yield from _renamed(fix, dict(zip(filter(None, written), words, strict=True)), sharing, job)
    elif not all(place.is_whole for place in places):
        return
    elif fix.action == "remove":
        # A value that the removed one overrode would only be reported next.
        keys = set(map(key_of, words))
        repeats = (word for word in named if key_of(word) in keys and word.position.file == position.file)
        own = (word_span(word, read) for word in repeats if launches.at(word.position) == sharing)
        plain = [place for place in own if place and place.is_literal and place.is_whole and place.is_in_a_list]
        yield from map(removal, _joined({*places, *plain})) if all(place.is_in_a_list for place in places) else ()
    elif places:
        key, equals, _ = places[0].source.text[places[0].start : places[0].end].partition("=")
        # A value that comes from a variable is left alone, since other settings may share it.
        if (equals or places[0].entry) and places[0].is_literal:
            yield from value_edits(places[0], key.strip("'\""), fix.to)
    elif others := launches.all[sharing[0]].words:
        beside = next((word for word in others if lies_in(position, word.position)), others[0])
        if place := word_span(beside):
            yield from inserted(place, [f"{fix.key}={fix.to}"])


def _joined(places: set[WordSpan]) -> list[WordSpan]:
    """Neighbours are removed in one edit, since removing a command's last line also changes the line above."""
    runs: list[WordSpan] = []
    for place in sorted(places, key=lambda place: (place.source.name, place.start)):
        last = runs[-1] if runs and runs[-1].source.name == place.source.name else None
        if last and _BLANKS.fullmatch(place.source.text, last.end, place.start):
            runs[-1] = last._replace(end=place.end)
        else:
            runs.append(place)
    return runs


def word_span(word: Word, read: Callable[[str], Source] = Source.read) -> WordSpan | None:
    if word.position.file == COMMAND_LINE:
        return None
    source = read(word.position.file)
    start = offset_of(word.position, source)
    key_start = start + (source.text[start : start + 1] in ("'", '"'))
    is_written_out = source.text.startswith(word.text.partition("=")[0], key_start)
    place = WordSpan(source, start, start + word.position.length, key_start)
    return (_embedded(place, word) if kind_of(source.name) else place) if is_written_out else None


def _embedded(place: WordSpan, word: Word) -> WordSpan | None:
    source, start, end, *_ = place
    if kind_of(source.name) != "python":
        return place._replace(entry=entries.in_a_list(source, start, end))
    written = source.text[start:end]
    if "=" not in written and source.text.count(written) > 1:
        return None  # A dict's key that the code uses again.
    is_exact = written.strip("'\"") == word.text or ("=" in written and source.text[end : end + 1].isspace())
    return place._replace(entry=entries.in_python(source, start, end), is_exact=is_exact)


def _renamed(fix: Fix, words: dict[WordSpan, Word], sharing: tuple[int, ...], job: Job) -> Iterator[Edit]:
    name = fix.to.lstrip("+")
    new_keys = {place: name + key_of(word).removeprefix(fix.key) for place, word in words.items()}
    # If the new key is set as well, only the user knows which value is meant.
    others = {key for key in new_keys.values() if not is_under(key, fix.key)}
    if any(key_of(word) == key for number in sharing for key in others for word in word_index(job).under(number, key)):
        return
    for (source, _, _, start, *_), new_key in new_keys.items():
        # `++` stands for a section with both known and added keys, and only the latter need a prefix.
        is_known = fix.to.startswith("++") and job.configs and all(new_key in each.values for each in job.configs)
        old = re.compile(rf"[+-]*{re.escape(fix.key)}").match(source.text, start)
        if old:
            yield Edit(source.name, start, old.end(), name if is_known else fix.to, safe=True)


def value_edits(place: WordSpan, key: str, value: str) -> Iterator[Edit]:
    if not can_hold(place.source, [value], in_entry=bool(place.entry)):
        return
    is_inside_quotes = place.source.text[place.start - 1 : place.start] in ("'", '"')
    word = f"{key}={value if is_inside_quotes or place.entry else quoted(value)}"
    yield (
        place.entry.replaced(word) if place.entry else Edit(place.source.name, place.start, place.end, word, safe=True)
    )


def can_hold(source: Source, texts: Sequence[str], *, in_entry: bool = False) -> bool:
    """Whether bash's quotes would keep these as they are. Make and Compose read a `$` first, and Python has its own."""
    kind = kind_of(source.name)
    if kind == "python" or in_entry:
        return all(quoted(text.replace("=", "")) == text.replace("=", "") for text in texts)
    return not any("$" in text for text in texts) or not (kind == "makefile" or (kind and "services:" in source.text))


def quoted(value: str) -> str:
    return value if re.fullmatch(r"[\w.,/:+\[\]-]+", value) else shlex.quote(value)


def removal(place: WordSpan) -> Edit:
    if place.entry:
        return place.entry.removed()
    name, text = place.source.name, place.source.text
    # Whoever launches the script may give a variable a value that matters.
    safe = place.is_literal
    start, end = line_around(text, place.start)[0], line_around(text, place.end)[1]
    before, after = text[start : place.start], text[place.end : end]
    if before.strip() or after.strip() not in ("", "\\"):
        gap = len(after) - len(after.lstrip())
        start = place.start if gap else place.start - (len(before) - len(before.rstrip()))
        return Edit(name, start, place.end + gap, "", safe)
    continued = re.compile(r"[ \t]*\\\r?\n\Z").search(text, line_around(text, max(start - 1, 0))[0], start)
    if continued and not after.strip():
        # It was the command's last line, so the one above must stop continuing.
        return Edit(name, continued.start(), end, "", safe)
    return Edit(name, start, text.find("\n", end) + 1 or len(text), "", safe)


def inserted(beside: WordSpan, words: list[str]) -> Iterator[Edit]:
    """Puts the words before another, in the way that it is written."""
    if not can_hold(beside.source, words, in_entry=bool(beside.entry)):
        return
    if beside.entry:
        yield beside.entry.preceded_by(words)
    elif kind_of(beside.source.name) != "python" or beside.is_in_a_list:
        texts = [for_bash(word) for word in words]
        inline = Edit(beside.source.name, beside.start, beside.start, f"{' '.join(texts)} ", safe=True)
        yield lines_above(beside.source, beside.start, texts) or inline


def for_bash(word: str) -> str:
    key, equals, value = word.partition("=")
    return key + equals + quoted(value) if equals else shlex.quote(word)


def lines_above(source: Source, offset: int, words: Sequence[str]) -> Edit | None:
    """Puts each word on a line of its own, if the word at `offset` starts its line."""
    start, _ = line_around(source.text, offset)
    if (indent := source.text[start:offset]).strip():
        return None
    ending = " \\" * is_continuation(source.text, start) + newline_of(source.text)
    return Edit(source.name, start, start, "".join(f"{indent}{word}{ending}" for word in words), safe=True)


def is_continuation(text: str, line_start: int) -> bool:
    return text[:line_start].rstrip("\r\n").endswith("\\")
