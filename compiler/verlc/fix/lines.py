"""Fixes for what bash misreads: line endings, continuations, misplaced spaces and mistyped variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from verlc.diagnostics import Diagnostic
from verlc.fix.edits import Edit, line_around, offset_of
from verlc.source import Source

_Mender = Callable[[Source, int], Edit | None]
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""


def line_edit(diagnostic: Diagnostic) -> Iterator[Edit]:
    mend = partial(_variable, diagnostic) if diagnostic.code == "mistyped-variable" else _MENDERS.get(diagnostic.code)
    if diagnostic.position and mend:
        source = Source.read(diagnostic.position.file)
        if edit := mend(source, offset_of(diagnostic.position, source)):
            yield edit


def _line_endings(source: Source, _: int) -> Edit:
    text = source.text.replace("\r\n", "\n") if "\n" in source.text else source.text.replace("\r", "\n")
    return Edit(source.name, 0, len(source.text), text, safe=True)


def _byte_order_mark(source: Source, _: int) -> Edit:
    return Edit(source.name, 0, 1, "", safe=True)


def _continuation(source: Source, offset: int) -> Edit | None:
    start, end = line_around(source.text, offset)
    line = source.text[start:end]
    if not line.strip():
        return Edit(source.name, start, source.text.find("\n", end) + 1, "", safe=True)
    if re.search(r"\\[ \t\xa0]+$", line):
        return Edit(source.name, start, end, line.rstrip(), safe=True)
    marks = re.finditer(rf"{_QUOTED}|(?<!\S)#", line)
    # In backticks a comment expands to nothing, and ends before the backslash.
    if comment := next((mark for mark in marks if mark[0] == "#"), None):
        code, remark = re.sub(r"(?<=\s)\\\s*$", "", line[: comment.start()]), line[comment.start() :].rstrip(" \t\\")
        return Edit(source.name, start, end, f"{code}`{remark}` \\", safe=True) if "`" not in remark else None
    return Edit(source.name, offset + 1, end, " \\") if offset == start + len(line.rstrip()) - 1 else None


def _split_value(source: Source, offset: int) -> Edit | None:
    rest = source.text[offset : line_around(source.text, offset)[1]]
    if found := re.match(r"[+~]*[\w.]+=[\[{][^\]}\"`()\\]*[\]}]", rest):
        joined = re.sub(r"('[^']*')|(?<=[\[{,:]) +| +(?=[\]},])", r"\1", found[0])
        return Edit(source.name, offset, offset + found.end(), joined, safe=True) if " " not in joined else None
    if found := re.match(r"([+~]*[\w.]+)(?: += *|= +)(?=[^\s=\\]+(?:\s|$))", rest):
        return Edit(source.name, offset, offset + found.end(), f"{found[1]}=", safe=True)
    return None


def _glued_overrides(source: Source, offset: int) -> Edit | None:
    return Edit(source.name, offset, offset, " ", safe=True) if source.text.startswith("\\", offset) else None


def _spaced_assignment(source: Source, offset: int) -> Edit | None:
    """Only before a single word, since bash would run a second one."""
    rest = source.text[offset : line_around(source.text, offset)[1]]
    word = r"""(?:"[^"]*"|'[^']*'|\$\(\([^#;]*\)\)|\$\([^()]*\)|[^\s"'\\;&|()=])+"""
    found = re.match(rf"(\w+)[ \t]*=[ \t]*(?={word}(?:\s+#|\s*;|\s*$))", rest[:1000])
    return Edit(source.name, offset, offset + found.end(), f"{found[1]}=", safe=True) if found else None


def _variable(diagnostic: Diagnostic, source: Source, offset: int) -> Edit | None:
    meant = re.fullmatch(r"did you mean `(\w+)`\?", diagnostic.help or "")
    end = offset + (diagnostic.position.length if diagnostic.position else 0)
    typed = re.compile(rf"\b{re.escape(diagnostic.keys[0])}\b").search(source.text, offset, end)
    return Edit(source.name, *typed.span(), meant[1]) if meant and typed else None


_MENDERS: dict[str, _Mender] = {
    "crlf-line-endings": _line_endings,
    "byte-order-mark": _byte_order_mark,
    "broken-continuation": _continuation,
    "split-value": _split_value,
    "glued-overrides": _glued_overrides,
    "spaced-assignment": _spaced_assignment,
}
