"""Fixes for what bash misreads: line endings, continuations, misplaced spaces and mistyped variables."""

import re
from collections.abc import Callable, Iterator

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.frontend.embedded import kind_of
from verlc.lint.fix.edits import Edit, line_around, offset_of

_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_LINE_END = " \t\\"
_COMMENT_LINES = r"(?:\n[ \t]*#[^`\r\n]*(?=\n))+"
_OVERRIDE_LINE = r"\n[ \t]*[+~]*\w+\.[\w.]+="
_LOOSE_OVERRIDES = rf"(?:{_OVERRIDE_LINE}[\w.,/:=+-]*[ \t]*(?={_OVERRIDE_LINE}))+"


def line_edits(diagnostic: Diagnostic, position: Position) -> Iterator[Edit]:
    if diagnostic.code == "mistyped-variable":
        yield from _variable(diagnostic, position)
    elif (fixer := _FIXERS.get(diagnostic.code)) and kind_of(position.file) != "python":
        source = Source.read(position.file)
        if edit := fixer(source, offset_of(position, source)):
            yield edit


def _line_endings(source: Source, _: int) -> Edit:
    *lines, last = source.text.split("\n")
    text = "".join(line.rstrip("\r") + "\n" for line in lines) + (last if lines else last.replace("\r", "\n"))
    return Edit(source.name, 0, len(source.text), text, safe=True)


def _byte_order_mark(source: Source, _: int) -> Edit:
    return Edit(source.name, 0, len(source.text) - len(source.text.lstrip("\ufeff")), "", safe=True)


def _continuation(source: Source, offset: int) -> Edit | None:
    start, end = line_around(source.text, offset)
    line = source.text[start:end]
    if not line.strip():
        blank = len(source.text) - len(source.text[start:].lstrip())
        return Edit(source.name, start, source.text.rfind("\n", start, blank) + 1 or blank, "", safe=True)
    if re.search(r"\\[ \t\xa0]+$", line):
        return Edit(source.name, start, end, line.rstrip(), safe=True)
    marks = re.finditer(rf"{_QUOTED}|(?<!\S)#", line)
    # In backticks a comment expands to nothing, and ends before the backslash.
    if comment := next((mark for mark in marks if mark[0] == "#"), None):
        code, remark = re.sub(r"(?<=\s)\\\s*$", "", line[: comment.start()]), line[comment.start() :].rstrip(_LINE_END)
        if "`" in remark:
            return None
        below = "" if code.strip() else _lines_below(_COMMENT_LINES, source, end)
        remarks = (each.partition("#") for each in below.split("\n")[1:])
        fixed = "".join(f"\n{indent}`#{text.rstrip(_LINE_END)}` \\" for indent, _, text in remarks)
        return Edit(source.name, start, end + len(below), f"{code}`{remark}` \\{fixed}", safe=True)
    if offset != start + len(line.rstrip()) - 1:
        return None
    below = _lines_below(_LOOSE_OVERRIDES, source, end)
    fixed = "".join(f"\n{each.rstrip()} \\" for each in below.split("\n")[1:])
    return Edit(source.name, offset + 1, end + len(below), f" \\{fixed}")


def _lines_below(pattern: str, source: Source, end: int) -> str:
    """Only a command's first break is reported, so each further line like it would cost another round of linting."""
    found = re.compile(pattern).match(source.text, end)
    return found[0] if found else ""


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


def _variable(diagnostic: Diagnostic, position: Position) -> Iterator[Edit]:
    """Only one use of the name is reported, so the later ones are changed with it."""
    source, name = Source.read(position.file), re.escape(diagnostic.keys[0])
    meant, start = re.fullmatch(r"did you mean `(\w+)`\?", diagnostic.help or ""), offset_of(position, source)
    if meant and (typed := re.compile(rf"\b{name}\b").search(source.text, start, start + position.length)):
        later = re.compile(rf"(?<=\$){name}\b|(?<=\$\{{){name}(?=\}})").finditer(source.text, typed.end())
        yield from (Edit(source.name, *use.span(), meant[1]) for use in (typed, *later))


_FIXERS: dict[str, Callable[[Source, int], Edit | None]] = {
    "crlf-line-endings": _line_endings,
    "byte-order-mark": _byte_order_mark,
    "broken-continuation": _continuation,
    "split-value": _split_value,
    "glued-overrides": _glued_overrides,
    "spaced-assignment": _spaced_assignment,
}
