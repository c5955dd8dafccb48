"""Fixes for what bash misreads: line endings, broken continuations and values split at their spaces."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from verlc.diagnostics import Diagnostic
from verlc.fix.edits import Edit, line_around, offset_of
from verlc.source import Source

_Mender = Callable[[Source, int], Edit | None]


def line_edit(diagnostic: Diagnostic) -> Iterator[Edit]:
    if diagnostic.position and (mend := _MENDERS.get(diagnostic.code)):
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
    if re.search(r"\\[ \t]+$", line):
        return Edit(source.name, start, end, line.rstrip(), safe=True)
    # In backticks a comment expands to nothing, and ends before the backslash.
    if found := re.fullmatch(r"([^#]*?)(?:(?<=\s)\\\s*)?(?<![^\s\\])(#[^`]*?)[\s\\]*", line):
        return Edit(source.name, start, end, f"{found[1]}`{found[2]}` \\", safe=True)
    is_last_character = offset == start + len(line.rstrip()) - 1
    return Edit(source.name, offset + 1, end, " \\") if is_last_character and "#" not in line else None


def _split_value(source: Source, offset: int) -> Edit | None:
    rest = source.text[offset : line_around(source.text, offset)[1]]
    if found := re.match(r"[+~]*[\w.]+=[\[{][^\]}\"`()\\]*[\]}]", rest):
        joined = re.sub(r"(?<=[\[{,:]) +| +(?=[\]},])", "", found[0])
        return Edit(source.name, offset, offset + found.end(), joined, safe=True) if " " not in joined else None
    if found := re.match(r"([+~]*[\w.]+)(?: += *|= +)(?=[^\s=\\]+(?:\s|$))", rest):
        return Edit(source.name, offset, offset + found.end(), f"{found[1]}=", safe=True)
    return None


_MENDERS: dict[str, _Mender] = {
    "crlf-line-endings": _line_endings,
    "byte-order-mark": _byte_order_mark,
    "broken-continuation": _continuation,
    "split-value": _split_value,
}
