"""Splits expanded words into fields, which are a command's arguments."""

import re
from collections.abc import Sequence

from verlc.core.unknown import PLACEHOLDER
from verlc.frontend.shell.expansion import joined, pieces_of
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import ShellWord
from verlc.frontend.shell.values import BARE, BREAK, QUOTED, SPLIT, Piece, Value, has_blank

_BLANKS = " \t\n"


def fields_of(shell: Shell, words: Sequence[ShellWord], *, globs: bool = False) -> list[Value]:
    """The arguments that the words become. A glob stays as it is, or with `globs` stands for unknown files."""
    fields = []
    for word in words:
        if word.plain is not None and not (globs and "*" in word.plain):
            fields.append(Value(word.plain, word.position))
            continue
        for pieces in _split(shell, pieces_of(shell, word)):
            field = joined(shell, pieces, word)
            if globs and "*" in field.text and _is_glob(shell, field.text, pieces):
                field = _matching_files(shell, pieces, word)
            elif len(pieces) == 1 and pieces[0].mode == SPLIT and _may_be_many(shell, field):
                field = Value(field.text, field.position, field.assigned_at, (), f"v+=({shell.unknowns[field.text]})")
            fields.append(field)
        shell.budget.check_items(len(fields))
    shell.budget.spend(len(fields) // 2)
    return fields


def _is_glob(shell: Shell, text: str, pieces: list[Piece]) -> bool:
    is_path = re.search(r"/|^\*|\*$|\*\.", text) and not re.match(r"[+~-]*[\w.@-]+=", text)
    return bool(is_path) and "noglob" not in shell.options and any(p.mode != QUOTED and "*" in p.text for p in pieces)


def _matching_files(shell: Shell, pieces: list[Piece], word: ShellWord) -> Value:
    """The files are the cluster's, so even one that matches here says nothing."""
    pattern = ""
    for piece in pieces:
        stretches = [piece.text] if piece.mode == QUOTED else re.split(r"([*?]|\[[\w!^-]+\])", piece.text)
        pattern += "".join(text if index % 2 else shell.quote(text) for index, text in enumerate(stretches) if text)
    listing = f"ls -d {pattern}"
    if shell.directory != shell.evaluation.directory and not pattern.startswith("/"):
        listing = f"{{ cd {shell.quote(shell.directory)} && {listing}; }}"
    shown = shell.describe("".join(piece.text for piece in pieces))
    shell.evaluation.assume(f"the files that match `{shown}` are unknown", word.position)
    return Value(shell.unknown("files", f"$({listing})"), word.position, spread=f"v+=($({listing}))")


def _may_be_many(shell: Shell, field: Value) -> bool:
    return field.text.startswith("__") and not shell.unknowns.get(field.text, "$((").startswith("$((")


def delimiter_of(separators: str) -> re.Pattern[str]:
    """Matches a delimiter, as group `hard` if it is more than blanks; or, as group `unknown`, a placeholder."""
    blanks = "".join(character for character in _BLANKS if character in separators)
    others = re.escape("".join(sorted(set(separators) - set(_BLANKS))))
    padding = f"[{blanks}]*" if blanks else ""
    hard = f"{padding}[{others}]{padding}" if others else "(?!)"
    soft = f"[{blanks}]+" if blanks else "(?!)"
    return re.compile(f"(?P<unknown>{PLACEHOLDER.pattern})|(?P<hard>{hard})|{soft}")


def _split(shell: Shell, pieces: list[Piece]) -> list[list[Piece]]:
    fields: list[list[Piece]] = []
    current: list[Piece] = []
    after_blank = False
    for piece in pieces:
        if piece.mode == QUOTED or (piece.mode == BARE and piece.text):
            current.append(piece)
            continue
        for item in _cut(shell, piece) if piece.mode == SPLIT else (piece,):
            if isinstance(item, bool) or item.mode == BREAK:
                hard = item is True
                if current or (hard and not after_blank):
                    fields.append(current)
                    current, after_blank = [], True
                after_blank &= not hard
            elif item.text or item.mode == QUOTED:
                current.append(item)
    return [*fields, current] if current else fields


def _cut(shell: Shell, piece: Piece) -> Sequence[Piece | bool]:
    """The stretches of an unquoted expansion, with a flag for each delimiter: whether it is hard."""
    separators = shell.variables.text("IFS", _BLANKS)
    if separators == _BLANKS and not has_blank(piece.text):
        return (piece,)
    items: list[Piece | bool] = []
    done = 0
    shell.budget.spend(len(separators) // 4)
    for found in delimiter_of(separators).finditer(piece.text):
        shell.budget.spend(2)
        if not found["unknown"]:
            items += [_stretch(piece, done, found.start()), bool(found["hard"])]
            done = found.end()
    return [*items, _stretch(piece, done, len(piece.text))] if items else (piece,)


def _stretch(piece: Piece, start: int, end: int) -> Piece:
    value = piece.value.slice(start, end) if piece.value and end > start else None
    return Piece(piece.text[start:end], SPLIT, piece.locator, piece.start, piece.end, value, piece.assigned_at)
