"""The rows of a JSON file. Either suffix is used in the wild for every form, so the content decides."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from verlc.assets.data.columns import PROMPT_COLUMNS, find_column, is_chat
from verlc.core.errors import InputError

_FORMS = "the file must hold one JSON object a line, an array of objects, or an object with one such array"
_SPACE = re.compile(r"[\s\ufeff]*")


def json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with its line or, in a file that is one value, its place from 1."""
    values = _values(path)
    head = list(islice(values, 2))
    if len(head) == 1 and (rows := _rows_in(path, head[0][1])) is not None:
        yield from enumerate(rows, start=1)
    else:
        yield from chain(head, values)


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """A line at a time, until a line is not a whole value."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError):
                yield from _values_over_lines(path, number, line + file.read())


def _values_over_lines(path: Path, line: int, text: str) -> Iterator[tuple[int, Any]]:
    text, decode, start, end = text.rstrip(), json.JSONDecoder().raw_decode, 0, 0
    first_line = line
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {first_line + error.lineno - 1}, column {error.colno}"
            begun = f", in the value that starts on line {line}" if first_line + error.lineno - 1 > line else ""
            raise InputError(f"{path}, {place}: not valid JSON: {error.msg}{begun}", _FORMS) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: not valid JSON: {error}", _FORMS) from None
        yield line, value


def _rows_in(path: Path, value: Any) -> list[Any] | None:
    """None if the value is itself a row."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not value or any(map(is_chat, value.values())):
        return None
    parts, prompt = list(value.values()), find_column(value, *PROMPT_COLUMNS)
    if prompt and not isinstance(value[prompt], list | dict):
        return None
    tables = [name for name, part in value.items() if _is_list_of(dict, part)]
    if len(tables) > 1 and not prompt:
        names = ", ".join(f"`{name}`" for name in tables)
        raise InputError(f"{path} holds several lists of rows: {names}", "give each a file of its own")
    if tables and not (prompt and len(value) > 1):
        return list(value[tables[0]])
    # The rest are the forms of pandas' `to_json` and `to_dict`.
    if _is_list_of(str, value.get("columns")) and _is_list_of(list, value.get("data")):
        return [dict(zip(value["columns"], cells, strict=False)) for cells in value["data"]]
    if _is_list_of(list, parts) and len(set(map(len, parts))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    if _is_list_of(dict, parts):
        is_by_column = prompt or all(key.isdigit() for key in parts[0])
        keys = dict.fromkeys(key for part in parts for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in keys] if is_by_column else parts
    return None


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
