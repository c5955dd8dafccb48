"""Fixes to a YAML config, made on its text so that comments, order and quoting stay."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from verlc.core.diagnostics import Fix
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import flatten
from verlc.frontend.yaml import read_yaml
from verlc.lint.fix.edits import Edit, line_around, newline_of


class _Entry(NamedTuple):
    key: yaml.Node
    value: yaml.Node
    parent: yaml.MappingNode


def document_edits(fix: Fix, source: Source) -> Iterator[Edit]:
    """One edit, if the text can be changed so that it reads as the old data with just this fix made."""
    mark = "\ufeff" * source.text.startswith("\ufeff")
    text, target = source.text.removeprefix(mark), fix.to.lstrip("+")
    try:
        before = _leaves(text)
        if _hangs_on_others(fix, before):
            return
        if fix.action == "rename":
            changed = _moved(text, fix.key.split("."), target.split("."))
            wanted = {re.sub(rf"^{re.escape(fix.key)}(?=\.|$)", target, key): value for key, value in before.items()}
        elif fix.action == "remove":
            changed = _without(text, fix.key.split("."))
            wanted = {key: value for key, value in before.items() if not f"{key}.".startswith(f"{fix.key}.")}
        else:
            changed = _with_value(text, fix.key.split("."), fix.to)
            wanted = {**before, fix.key: _leaves(f"value: {fix.to}")["value"]}
        is_right = repr(sorted(_leaves(changed).items())) == repr(sorted(wanted.items()))
    except (InputError, yaml.YAMLError, LookupError):
        return
    # A move into a section in braces has no room for the entry's comments.
    is_right = is_right and (fix.action != "rename" or changed.count("#") == text.count("#"))
    if is_right and changed != text and (fix.action != "rename" or len(wanted) == len(before)):
        yield Edit(source.name, len(mark), len(source.text), changed, safe=True)


def _hangs_on_others(fix: Fix, leaves: dict[str, Any]) -> bool:
    """An interpolation is not overwritten, and a relative one would mean something else in another place."""
    values = str([value for key, value in leaves.items() if f"{key}.".startswith(f"{fix.key}.")])
    return fix.action != "remove" and ("${." if fix.action == "rename" else "${") in values


# One edit asks several times about the same text, and the next edit starts from the text that this one checked.
@lru_cache(maxsize=4)
def _leaves(text: str) -> dict[str, Any]:
    return flatten(read_yaml(Source("", text)).data or {})


@lru_cache(maxsize=4)
def _root(text: str) -> yaml.Node | None:
    node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    return node


def _entries(text: str, path: Sequence[str]) -> list[_Entry]:
    """The entries along a path, as far as it exists."""
    found: list[_Entry] = []
    node = _root(text)
    for name in path:
        if not isinstance(node, yaml.MappingNode):
            break
        entry = next((_Entry(key, value, node) for key, value in node.value if key.value == name), None)
        if entry is None:
            break
        found.append(entry)
        node = entry.value
    return found


def _lines_of(text: str, entry: _Entry) -> tuple[int, int]:
    """Where an entry's lines start and end, with the comment on its last line but none below."""
    last = entry.value
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    end = len(text[: max(last.end_mark.index, entry.key.end_mark.index)].rstrip())
    return line_around(text, entry.key.start_mark.index)[0], text.find("\n", end) + 1 or len(text)


def _outermost(entries: list[_Entry]) -> _Entry:
    """The entry to remove so that no empty section is left, which would read as null."""
    while len(entries) > 1 and len(entries[-1].parent.value) == 1:
        entries = entries[:-1]
    return entries[-1]


def _without(text: str, path: Sequence[str]) -> str:
    entries = _entries(text, path)
    entry = _outermost([*entries[: len(path) - 1], entries[len(path) - 1]])
    if entry.parent.flow_style:
        head, tail = text[: entry.key.start_mark.index], text[entry.value.end_mark.index :]
        following = re.match(r"\s*,\s*", tail)
        return head + tail[following.end() :] if following else head.rstrip().removesuffix(",") + tail
    start, end = _lines_of(text, entry)
    return text[:start] + "".join(_comments(text, start, end)) + text[end:]


def _comments(text: str, start: int, end: int) -> Iterator[str]:
    """Those in a stretch of whole lines, each as a line of its own."""
    if "#" not in text[start:end]:
        return
    scalars = [token for token in yaml.scan(text, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken)]
    for mark in re.compile(r"(?<!\S)#").finditer(text, start, end):
        at = mark.start()
        if at >= start and not any(token.start_mark.index <= at < token.end_mark.index for token in scalars):
            first, start = line_around(text, at)
            line = text[first:start]
            yield line[: len(line) - len(line.lstrip())] + text[at:start] + newline_of(text)


def _with_value(text: str, path: Sequence[str], value: str) -> str:
    entries = _entries(text, path)
    if len(entries) < len(path):
        return _with_entry(text, path, [f": {value}"])
    old = entries[-1].value
    return text[: old.start_mark.index] + (value if old.value else f" {value}") + text[old.end_mark.index :]


def _moved(text: str, path: Sequence[str], target: Sequence[str]) -> str:
    entries = _entries(text, path)
    entry = entries[len(path) - 1]
    differing = [depth for depth, pair in enumerate(zip(path, target, strict=False)) if pair[0] != pair[1]]
    if len(path) == len(target) and len(differing) == 1:
        depth = differing[0]
        is_free = len(_entries(text, target)) <= depth
        if is_free and all(len(inner.parent.value) == 1 for inner in entries[depth + 1 :]):
            key = entries[depth].key
            return text[: key.start_mark.index] + target[depth] + text[key.end_mark.index :]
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
        return _with_entry(_without(emptied, path), target, lines, above)
    # In this order a section that holds both places is never empty, and so stays where it is.
    return _without(_with_entry(emptied, target, lines, above), path)


def _with_entry(text: str, path: Sequence[str], value_lines: Sequence[str], comments: Sequence[str] = ()) -> str:
    """Adds a key at the end of the deepest section that exists. `value_lines` start right after the key."""
    entries, newline = _entries(text, path[:-1]), newline_of(text)
    section = entries[-1].value if entries else _root(text)
    names = path[len(entries) :]
    if isinstance(section, yaml.MappingNode) and section.flow_style:
        pair = ": {".join(names) + value_lines[0].partition(" #")[0].rstrip() + "}" * (len(names) - 1)
        at = section.start_mark.index + 1
        return f"{text[:at]}{pair}{', ' * bool(section.value)}{text[at:]}"
    at, column = len(text), 0
    if isinstance(section, yaml.MappingNode):
        last = _Entry(section.value[-1][0], section.value[-1][1], section)
        at, column = _lines_of(text, last)[1], last.key.start_mark.column
    nested = re.search(r"(?m)^( +)\w", text)
    indents = [" " * (column + depth * len(nested[1] if nested else "  ")) for depth in range(len(names))]
    lines = [f"{indent}{name}:" for indent, name in zip(indents[:-1], names, strict=False)]
    lines += [indents[-1] + comment for comment in comments]
    lines += [f"{indents[-1]}{names[-1]}{value_lines[0]}", *(line and indents[-1] + line for line in value_lines[1:])]
    head = text[:at] if text[:at].endswith("\n") or not at else text[:at] + newline
    return head + "".join(line + newline for line in lines) + text[at:]
