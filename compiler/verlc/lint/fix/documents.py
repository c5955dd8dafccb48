"""Fixes to a YAML config, made on its text so that every other byte stays, which a YAML writer cannot promise."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from verlc.core.diagnostics import Fix
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import flatten, is_under, key_and_sections
from verlc.frontend.yaml import read_yaml
from verlc.lint.fix.edits import Edit, EditedSpans, applied, line_around, newline_of

_UNEDITABLE = (InputError, yaml.YAMLError, LookupError)


class _YamlEntry(NamedTuple):
    key: yaml.Node
    value: yaml.Node
    parent: yaml.MappingNode


def document_edits(fix: Fix, source: Source, others: tuple[Fix, ...] = ()) -> list[Edit]:
    """One edit, if the text can be changed so that it reads as the old data with just this fix made.

    Checking an edit means parsing the file again, so the edits for `others` are checked together, once.
    """
    text = source.text.removeprefix("\ufeff")
    mark = len(source.text) - len(text)
    if edit := _checked_edits(text, others).get(fix):
        return [Edit(source.name, mark + edit.start, mark + edit.end, edit.text, safe=True)]
    # It does not fit with the others, so it covers the whole file and is made alone.
    alone = _checked_edits(text, (fix,)).values()
    return [Edit(source.name, mark, len(source.text), applied(text, [edit]), safe=True) for edit in alone]


@lru_cache(maxsize=4)
def _checked_edits(text: str, fixes: tuple[Fix, ...]) -> dict[Fix, Edit]:
    edits, taken = {}, EditedSpans()
    for fix in fixes:
        with suppress(*_UNEDITABLE):
            if (edit := _edit_for(fix, text)) and not taken.overlaps(edit):
                edits[fix] = edit
                taken.add([edit])
    accepted: dict[Fix, Edit] = {}
    waiting = [list(edits.items())] if edits else []
    while waiting:
        part = waiting.pop()
        if _reads_as_intended(text, accepted | dict(part)):
            accepted.update(part)
        elif half := len(part) // 2:
            waiting += [part[half:], part[:half]]
    return accepted


def _edit_for(fix: Fix, text: str) -> Edit | None:
    # An interpolation is not overwritten, and a relative one would mean something else in another place.
    risky = {"rename": "${.", "set": "${"}.get(fix.action)
    if risky and risky in text and risky in str([v for key, v in _leaves(text).items() if is_under(key, fix.key)]):
        return None
    path = fix.key.split(".")
    if fix.action == "rename":
        edit = _moved(text, path, fix.to.lstrip("+").split("."))
        # A move into a section in braces has no room for the entry's comments.
        if edit.text.count("#") != text.count("#", edit.start, edit.end):
            return None
    else:
        edit = _without(text, path) if fix.action == "remove" else _with_value(text, path, fix.to)
    return edit if edit.text != text[edit.start : edit.end] else None


def _reads_as_intended(text: str, edits: Mapping[Fix, Edit]) -> bool:
    by_key, wanted = {fix.key: fix for fix in edits}, []
    try:
        for key, value in _leaves(text).items():
            fix = next((by_key[outer] for outer in key_and_sections(key) if outer in by_key), None)
            if fix is None:
                wanted.append((key, value))
            elif fix.action == "rename":
                wanted.append((fix.to.lstrip("+") + key[len(fix.key) :], value))
            elif fix.action == "set" and key != fix.key:
                return False
        wanted += [(fix.key, _read(f"value: {fix.to}")["value"]) for fix in edits if fix.action == "set"]
        return sorted(map(repr, _read(applied(text, edits.values())).items())) == sorted(map(repr, wanted))
    except _UNEDITABLE:
        return False


def _read(text: str) -> dict[str, Any]:
    return flatten(read_yaml(Source("", text)).data or {})


_leaves = lru_cache(maxsize=4)(_read)


@lru_cache(maxsize=4)
def _root(text: str) -> Any:
    return yaml.compose(text, yaml.SafeLoader)


@lru_cache(maxsize=4)
def _scalar_spans(text: str) -> list[tuple[int, int]]:
    tokens = (token for token in yaml.scan(text, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken))
    return [(token.start_mark.index, token.end_mark.index) for token in tokens if "#" in token.value]


def _entries(text: str, path: Sequence[str]) -> list[_YamlEntry]:
    """The entries along a path, as far as it exists."""
    found: list[_YamlEntry] = []
    node = _root(text)
    for name in path:
        if not isinstance(node, yaml.MappingNode):
            break
        entry = next((_YamlEntry(key, value, node) for key, value in node.value if key.value == name), None)
        if entry is None:
            break
        found.append(entry)
        node = entry.value
    return found


def _lines_of(text: str, entry: _YamlEntry) -> tuple[int, int]:
    """Where an entry's lines start and end, with the comment on its last line but none below."""
    last = entry.value
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    end = len(text[: max(last.end_mark.index, entry.key.end_mark.index)].rstrip())
    return line_around(text, entry.key.start_mark.index)[0], text.find("\n", end) + 1 or len(text)


def _without(text: str, path: Sequence[str]) -> Edit:
    entries = _entries(text, path)
    depth = len(path) - 1
    while depth and len(entries[depth].parent.value) == 1:  # An empty section would read as null, so it goes too.
        depth -= 1
    entry = entries[depth]
    if entry.parent.flow_style:
        start, end = entry.key.start_mark.index, entry.value.end_mark.index
        if following := re.compile(r"\s*,\s*").match(text, end):
            return Edit("", start, following.end(), "")
        return Edit("", len(text[:start].rstrip().removesuffix(",")), end, "")
    start, end = _lines_of(text, entry)
    return Edit("", start, end, "".join(_comments(text, start, end)))


def _comments(text: str, start: int, end: int) -> Iterator[str]:
    """The comments in a span of whole lines, each as a line of its own."""
    for mark in re.compile(r"(?<!\S)#").finditer(text, start, end):
        at = mark.start()
        if at >= start and not any(left <= at < right for left, right in _scalar_spans(text)):
            first, start = line_around(text, at)
            line = text[first:start]
            yield line[: len(line) - len(line.lstrip())] + text[at:start] + newline_of(text)


def _with_value(text: str, path: Sequence[str], value: str) -> Edit:
    entries = _entries(text, path)
    if len(entries) < len(path):
        return _with_entry(text, path, [f": {value}"])
    old = entries[-1].value
    return Edit("", old.start_mark.index, old.end_mark.index, value if old.value else f" {value}")


def _moved(text: str, path: Sequence[str], target: Sequence[str]) -> Edit:
    entries = _entries(text, path)
    entry = entries[len(path) - 1]
    differing = [depth for depth, pair in enumerate(zip(path, target, strict=False)) if pair[0] != pair[1]]
    if len(path) == len(target) and len(differing) == 1:
        depth = differing[0]
        is_free = len(_entries(text, target)) <= depth
        if is_free and all(len(inner.parent.value) == 1 for inner in entries[depth + 1 :]):
            key = entries[depth].key
            return Edit("", key.start_mark.index, key.end_mark.index, target[depth])
    end = entry.value.end_mark.index if entry.parent.flow_style else _lines_of(text, entry)[1]
    # In braces a key may stand alone, without even its colon.
    first, *rest = text[entry.key.end_mark.index : end].splitlines() or [":"]
    indent = " " * entry.key.start_mark.column
    # The comments inside the entry move with it, and so do those right above it.
    start = line_around(text, entry.key.start_mark.index)[0]
    heading = None if entry.parent.flow_style else re.search(rf"(?<=\n)(?:{indent}#.*\n)+\Z", text[:start])
    head = text[: heading.start() if heading else start] + text[start : entry.key.end_mark.index]
    emptied = head + ": 0" + ("" if entry.parent.flow_style else newline_of(text)) + text[end:]
    above = [line.strip() for line in heading[0].splitlines()] if heading else []
    lines = [first, *(line.removeprefix(indent) for line in rest)]
    if list(target[: len(path)]) == list(path):
        changed = applied(emptied, [_without(emptied, path)])
        return Edit("", 0, len(text), applied(changed, [_with_entry(changed, target, lines, above)]))
    # In this order a section that holds both places is never empty, and so stays where it is.
    changed = applied(emptied, [_with_entry(emptied, target, lines, above)])
    return Edit("", 0, len(text), applied(changed, [_without(changed, path)]))


def _with_entry(text: str, path: Sequence[str], value_lines: Sequence[str], comments: Sequence[str] = ()) -> Edit:
    """Adds a key at the end of the deepest section that exists. `value_lines` start right after the key."""
    entries, newline = _entries(text, path[:-1]), newline_of(text)
    section = entries[-1].value if entries else _root(text)
    names = path[len(entries) :]
    if isinstance(section, yaml.MappingNode) and section.flow_style:
        pair = ": {".join(names) + value_lines[0].partition(" #")[0].rstrip() + "}" * (len(names) - 1)
        at = section.start_mark.index + 1
        return Edit("", at, at, pair + ", " * bool(section.value))
    at, column = len(text), 0
    if isinstance(section, yaml.MappingNode):
        last = _YamlEntry(section.value[-1][0], section.value[-1][1], section)
        at, column = _lines_of(text, last)[1], last.key.start_mark.column
    nested = re.search(r"(?m)^( +)\w", text)
    indents = [" " * (column + depth * len(nested[1] if nested else "  ")) for depth in range(len(names))]
    lines = [f"{indent}{name}:" for indent, name in zip(indents[:-1], names, strict=False)]
    lines += [indents[-1] + comment for comment in comments]
    lines += [f"{indents[-1]}{names[-1]}{value_lines[0]}", *(line and indents[-1] + line for line in value_lines[1:])]
    opening = "" if text[:at].endswith("\n") or not at else newline
    return Edit("", at, at, opening + "".join(line + newline for line in lines))
