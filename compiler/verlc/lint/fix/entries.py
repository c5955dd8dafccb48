"""An override that is an entry of a list or dict in Python, YAML or a Dockerfile, and so no word of a shell's."""

import ast
import json
import re
from typing import Any, NamedTuple

from verlc.core.source import Source
from verlc.lint.fix.edits import Edit, line_around, newline_of


class Entry(NamedTuple):
    """With its quotes. `is_pair` is for a dict's key and value, and `has_dash` for a YAML list of one entry a line."""

    source: Source
    start: int
    end: int
    is_pair: bool = False
    has_dash: bool = False
    is_literal: bool = True

    def written(self, word: str) -> str:
        key, _, value = word.partition("=")
        if self.is_pair:
            return f"{json.dumps(key)}: {json.dumps(value)}"
        is_bare = self.source.text[self.start] not in "\"'" and self.has_dash
        return word if is_bare else json.dumps(word)

    def replaced(self, word: str) -> Edit:
        key, _, value = word.partition("=")
        # The code that turns a dict into words may put quotes around a string.
        is_typed = self.is_pair and re.fullmatch(r"(?i)true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e-?\d+)?", value)
        text = f"{json.dumps(key)}: {value.capitalize()}" if is_typed else self.written(word)
        return Edit(self.source.name, self.start, self.end, text, safe=True)

    def removed(self) -> Edit:
        name, text = self.source.name, self.source.text
        first, last = line_around(text, self.start)[0], line_around(text, self.end)[1]
        comma = re.compile(r"[ \t]*,[ \t]*").match(text, self.end)
        end = comma.end() if comma else self.end
        before = re.compile(r",[\s\\]*\Z").search(text, max(self.start - 500, 0), self.start)
        if before and not comma and not self.has_dash:
            return Edit(name, before.start(), end, "", self.is_literal)
        if text[first : self.start].strip(" \t-") or not re.fullmatch(r"\s*(?:\\|#.*)?", text[end:last]):
            return Edit(name, self.start, end, "", self.is_literal)
        # A comment beside it would be lost.
        return Edit(
            name, first, text.find("\n", last) + 1 or len(text), "", self.is_literal and "#" not in text[end:last]
        )

    def preceded_by(self, words: list[str]) -> Edit:
        name, text = self.source.name, self.source.text
        first = line_around(text, self.start)[0]
        lead, comma = text[first : self.start], "," * (not self.has_dash)
        gap = " \\" * text[:first].rstrip("\r\n").endswith("\\") + newline_of(text) + lead
        gap = " " if lead.strip(" \t-") else gap
        return Edit(
            name, self.start, self.start, "".join(self.written(word) + comma + gap for word in words), safe=True
        )


def in_a_list(source: Source, start: int, end: int) -> Entry | None:
    """In YAML or JSON, if the word at this span is a whole entry."""
    text = source.text
    if text[start - 1 : start] == text[end : end + 1] in ("'", '"'):
        start, end = start - 1, end + 1
    first, last = line_around(text, start)
    is_literal = not re.search(r"\$|\{\{", text[start:end])
    if re.fullmatch(r"\s*- +", text[first:start]) and re.fullmatch(r"\s*(?: #.*)?", text[end:last]):
        return Entry(source, start, end, has_dash=True, is_literal=is_literal)
    is_in_flow = text[:start].rstrip(" \t\r\n\\").endswith((",", "[")) and re.compile(r"[\s\\]*[,\]]").match(text, end)
    return Entry(source, start, end, is_literal=is_literal) if is_in_flow else None


def in_python(source: Source, start: int, end: int) -> Entry | None:
    """If the span is the whole of a string that a list holds, or that is a key of a dict."""
    from verlc.frontend.embedded.located import of_source
    from verlc.frontend.embedded.python.source import parsed

    try:
        file = parsed(of_source(source))
    except SyntaxError:
        return None
    line_starts = [int(source.text.startswith("\ufeff")), *(found.end() for found in re.finditer("\n", source.text))]

    def offsets(node: Any) -> tuple[int, int]:
        span = file.span(node)
        (_, line, column, *_), (_, last_line, last_column, *_) = (
            file.text.marks[at] for at in (span.start, span.stop - 1)
        )
        return line_starts[line - 1] + column - 1, line_starts[last_line - 1] + last_column

    line = source.text.count("\n", 0, start) + 1
    for holder in ast.walk(file.tree):
        # A tuple of two would be no tuple without one of them.
        is_list = isinstance(holder, ast.List) or (isinstance(holder, ast.Tuple) and len(holder.elts) > 2)
        items: list[Any] = getattr(holder, "elts", []) if is_list else []
        pairs = (
            zip(holder.keys, holder.values, strict=True)
            if isinstance(holder, ast.Dict)
            else zip(items, items, strict=True)
        )
        for key, value in pairs:
            if key and key.lineno == line and isinstance(key, (ast.Constant, ast.JoinedStr)):
                begin, finish = offsets(key)
                if 1 <= start - begin <= 2 and finish == end + 1:
                    stop = offsets(value)[1]
                    is_literal = not any(isinstance(node, (ast.Name, ast.Call)) for node in ast.walk(value))
                    is_bracketed = key is not value and "(" in source.text[finish : offsets(value)[0]]
                    return None if is_bracketed else Entry(source, begin, stop, key is not value, is_literal=is_literal)
    return None
