"""Faults in how a launch's words are typed. Each is reported, and the rest is checked as if it were fixed."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from verlc.core.diagnostics import Rule, Severity
from verlc.core.source import Position
from verlc.frontend.launch import Word
from verlc.frontend.shell import faults
from verlc.frontend.shell.evaluation import ScriptEvaluation

GLUED_OVERRIDES = Rule(
    "glued-overrides",
    "error",
    r"""With no space before a `\`, two overrides become one word.

    Bash removes a backslash and the line break after it. With no space before the backslash and none at the start of
    the next line, two overrides become one word, and the second is lost in the value of the first. `--fix` adds the
    space.""",
)
LOOKALIKE_CHARACTER = Rule(
    "lookalike-character",
    "error",
    """An override holds a typographic space, quote or dash in place of the plain one.

    Text that is pasted from a paper, a chat or a web page can hold no-break spaces, curly quotes and long dashes.
    They look like the plain ones, but bash neither splits words at them nor takes them for quotes, and Hydra refuses
    them. EasyR1 keeps curly quotes as part of a value, which is a warning.

    Inside a value that has plain quotes for the trainer, such as a prompt, they are left alone. In the failing
    example, the learning rate has an en dash.""",
)

_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000"
_INVISIBLE = "\u200b\u2060\ufeff"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_QUOTES = "\u2018\u2019\u201c\u201d"
_WRITTEN_WORD = r"""(?:"[^"]*"|'[^']*'|\$\(\(.*?\)\)|[^\s"'])*"""


def corrected(evaluation: ScriptEvaluation, words: Sequence[Word]) -> tuple[Word, ...]:
    if not any(word.text.count("=") > 1 or not word.text.isascii() for word in words):
        return tuple(words)
    return tuple(_without_lookalikes(evaluation, [piece for word in words for piece in _unglued(evaluation, word)]))


def _unglued(evaluation: ScriptEvaluation, word: Word) -> Iterator[Word]:
    while word.text.count("=") > 1:
        file, number, column, _ = word.position
        if len(pair := evaluation.source(file).lines[number - 1 : number + 1]) < 2:
            break
        written, below = pair[0][column - 1 :], pair[1].lstrip("\"'")
        if not (written.endswith("\\") and re.fullmatch(_WRITTEN_WORD, written[:2000]) and faults.override_key(below)):
            break
        cut = word.text.find(below[: below.find("=") + 1], word.text.index("=") + 1)
        if "=" not in below or cut < 0:
            break
        keys = [word.text.partition("=")[0].lstrip("+~"), faults.override_key(below) or ""]
        message = f"no space stands before this backslash, so `{keys[1]}` becomes part of the value of `{keys[0]}`"
        backslash = Position(file, number, len(pair[0]))
        evaluation.report(GLUED_OVERRIDES.at(backslash, message, keys=keys, help="put a space before the backslash"))
        yield word._replace(text=word.text[:cut])
        word = Word(word.text[cut:], Position(file, number + 1, 1, len(pair[1].split()[0])))
    yield word


def _without_lookalikes(evaluation: ScriptEvaluation, words: Sequence[Word]) -> Iterator[Word]:
    """One diagnostic for each kind of character, since one paste brings many."""
    found: dict[str, list[tuple[str, Word, str | None]]] = {}
    waiting = list(reversed(words))
    while waiting:
        word = waiting.pop()
        # A blank after a backslash is a broken continuation.
        if word.text.isascii() or (word.text.isspace() and _written(evaluation, word).startswith("\\")):
            yield word
            continue
        # Bash splits at the spaces between typographic quotes.
        if sum(map(word.text.count, _QUOTES)) % 2 and re.search(f"(?:^|[=[,])[{_QUOTES}]", word.text):
            while waiting and waiting[-1].position[:2] == word.position[:2] and "=" not in waiting[-1].text:
                word = word._replace(text=f"{word.text} {waiting.pop().text}")
        plain = _as_meant(word.text)
        kept = "".join(plain)
        for kind, characters in (("space", _SPACES + _INVISIBLE), ("quote", _QUOTES), ("dash", _DASHES)):
            lost = [c for c in dict.fromkeys(word.text) if c in characters and word.text.count(c) > kept.count(c)]
            if lost:
                found.setdefault(kind, []).append((lost[0], word, faults.override_key(plain[0]) if plain else None))
        yield from (word._replace(text=text) for text in plain)
    for kind, uses in found.items():
        _report(evaluation, kind, uses, reads_yaml=any(word.text.startswith("config=") for word in words))


def _written(evaluation: ScriptEvaluation, word: Word) -> str:
    file, line, column, _ = word.position
    return evaluation.source(file).line(line)[column - 1 :]


def _as_meant(text: str) -> list[str]:
    """The words in plain characters, but only where no text could be meant: a prompt may well hold any of these."""
    if re.match(r"""[^=]*=[\[{]?["']""", text):
        name, _, value = text.partition("=")
        pieces = [f"{name.lstrip(_SPACES + _INVISIBLE)}={value.rstrip(_SPACES + _INVISIBLE)}"]
    else:
        gap = f"[{_SPACES}{_INVISIBLE}]+"
        pieces = re.split(rf"^{gap}|{gap}(?=$|[+~]*\w+(?:\.\w+)+=)", text[:5000])
    plain = [_plain(piece) for piece in pieces if piece]
    return plain if all(map(faults.is_stray, plain)) and len(text) <= 5000 else [text]


def _report(
    evaluation: ScriptEvaluation, kind: str, found: list[tuple[str, Word, str | None]], *, reads_yaml: bool
) -> None:
    character, word, _ = found[0]
    position = word.position
    if (offset := _written(evaluation, word).find(character)) >= 0:
        position = position._replace(column=position.column + offset, length=1)
    more = f", here and in {len(found) - 1} more word{'s' * (len(found) > 2)}" if found[1:] else ""
    name = f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
    plain = {"space": "an ordinary space", "quote": "`'` or `\"`", "dash": "`-`"}[kind]
    # EasyR1 reads a value as YAML, which takes the quotes for a part of the text.
    severity: Severity = "warning" if kind == "quote" and character != word.text[0] and reads_yaml else "error"
    message, keys = f"{name} is no {kind} to bash or to the trainer{more}", [key for _, _, key in found if key]
    remedy = "delete it" if character in _INVISIBLE else f"type {plain} in its place"
    evaluation.report(LOOKALIKE_CHARACTER.at(position, message, keys=keys, help=remedy, severity=severity))


def _plain(text: str) -> str:
    if text[0] in _QUOTES:
        text = text.strip(_QUOTES)
    name, equals, value = text.partition("=")
    name = re.sub(f"^[{_DASHES}][-{_DASHES}]?(?=[a-z])|^-[{_DASHES}]", "--", name)
    name = re.sub(f"[{_SPACES}{_INVISIBLE}]", "", re.sub(f"[{_DASHES}]", "-", name))
    if re.fullmatch(f"[\\d.eE{_DASHES}]+", value):
        value = re.sub(f"(?:^|(?<=[eE]))[{_DASHES}]", "-", value)
    if re.match(f"[\\[{{]?[{_QUOTES}]", value):
        value = re.sub(f"[{_QUOTES}]", "", value)
    return name + equals + value
