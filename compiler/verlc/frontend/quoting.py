"""Words as bash must read them to give them back unchanged."""

import re
import shlex
from collections.abc import Container, Mapping, Sequence

from verlc.core.unknown import PLACEHOLDER

_KEY = re.compile(r"[\w@%+:,./-]+=", re.ASCII)
_ESCAPES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


def join_command(
    program: Sequence[str],
    words: Sequence[str],
    unknowns: Mapping[str, str],
    *,
    multiline: bool,
    split: Container[str] = (),
) -> str:
    """With `multiline`, each word takes a line of its own. The unknowns in `split` stay unquoted, for bash to split."""
    # Unquoted, bash would take a first word with `=` for an assignment.
    name = shlex.quote(f"{program[0]} ")[:-2] + "'" if _KEY.match(program[0]) else _literal(program[0])
    head = " ".join([name, *(quote_word(word, unknowns) for word in program[1:])])
    quoted = [unknowns[word] if word in split else quote_word(word, unknowns) for word in words]
    return (" \\\n    " if multiline else " ").join([head, *quoted])


def quote_word(word: str, unknowns: Mapping[str, str]) -> str:
    """One word, with each unknown's own expression put back."""
    # Quoting the value alone keeps the keys in a column.
    key = _KEY.match(word)
    done = key.end() if key and not PLACEHOLDER.search(key[0]) else 0
    pieces = [word[:done]]
    for match in PLACEHOLDER.finditer(word):
        if match[0] in unknowns:
            pieces += [_literal(word[done : match.start()]) if match.start() > done else "", f'"{unknowns[match[0]]}"']
            done = match.end()
    return "".join(pieces) + (_literal(word[done:]) if done < len(word) or not word else "")


def _literal(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    # Spelt out, control characters survive copying from a terminal and keep the command on one line.
    return "$'" + "".join(_ESCAPES.get(char) or (char if char.isprintable() else _bytes(char)) for char in text) + "'"


def _bytes(char: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in char.encode("utf-8", "surrogateescape"))
