"""The footer of a Parquet file: its columns, its row count and some of its values.

`lint` reads it without pyarrow, which the base install lacks and which takes 0.2 s to import, longer than a whole
`lint`. The footer is one small Thrift struct in the compact encoding. The field numbers are those of `parquet.thrift`.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

MAGIC = b"PAR1"

_MAX_FOOTER_BYTES = 1 << 20
_MAX_ROW_GROUPS = 32
_SCHEMA, _ROWS, _ROW_GROUPS = 2, 3, 4
_TYPE, _REPETITION, _NAME, _CHILDREN, _CONVERTED_TYPE, _LOGICAL_TYPE = 1, 3, 4, 5, 6, 10
_BYTE_ARRAY, _REPEATED, _CONVERTED_LIST, _LOGICAL_LIST = 6, 2, 3, 3
_CHUNKS, _CHUNK_DETAILS, _CHUNK_PATH, _STATISTICS = 1, 3, 3, 12
_BOUNDS = ((5, 7), (6, 8))
"""The fields of the largest and the smallest value, each with the one that says whether it is exact."""

Struct = dict[int, Any]


class Footer:
    """Raises ValueError if it cannot be decoded."""

    def __init__(self, file: BinaryIO) -> None:
        end = file.seek(-8, 2)
        length = int.from_bytes(file.read(4), "little")
        if length > end:
            raise ValueError("the footer is longer than the file")
        file.seek(end - length)
        try:
            fields = _Thrift(file.read(min(length, _MAX_FOOTER_BYTES))).file_metadata()
            self.rows = int(fields[_ROWS])
            elements = iter(fields[_SCHEMA])
            self.example: dict[str, Any] = _members(next(elements), elements)
            """A row of the file's shape, with empty values."""
            self.values: dict[str, set[str]] = {}
            """The smallest and largest text of each row group, by column."""
            for group in fields.get(_ROW_GROUPS, ()):
                for chunk in group[_CHUNKS]:
                    self._note_bounds(chunk.get(_CHUNK_DETAILS, {}))
        except (LookupError, TypeError, AttributeError, StopIteration, RecursionError) as error:
            raise ValueError("the footer is damaged") from error

    def _note_bounds(self, details: Struct) -> None:
        statistics, path = details.get(_STATISTICS, {}), details.get(_CHUNK_PATH, ())
        if len(path) == 1 and details.get(_TYPE) == _BYTE_ARRAY:
            bounds = (statistics[bound] for bound, exact in _BOUNDS if bound in statistics and statistics.get(exact, 1))
            self.values.setdefault(path[0].decode(), set()).update(text.decode(errors="replace") for text in bounds)


def _members(group: Struct, elements: Iterator[Struct]) -> dict[str, Any]:
    members = {}
    for _ in range(group.get(_CHILDREN, 0)):
        element = next(elements)
        members[element[_NAME].decode()] = _example(element, elements)
    return members


def _example(element: Struct, elements: Iterator[Struct]) -> Any:
    members = _members(element, elements)
    is_list = element.get(_CONVERTED_TYPE) == _CONVERTED_LIST or _LOGICAL_LIST in element.get(_LOGICAL_TYPE, {})
    if is_list or element.get(_REPETITION) == _REPEATED:
        return []
    if element.get(_CONVERTED_TYPE) == 0:
        return ""
    # Numbers, maps with free keys and JSON are left without a shape.
    return members if members and _CONVERTED_TYPE not in element else None


class _Thrift:
    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def file_metadata(self) -> Struct:
        """The fields up to the first row groups, as a large file has thousands."""
        fields: Struct = {}
        for number, kind in self._fields():
            if number == _ROW_GROUPS:
                return {**fields, number: list(islice(self._items(), _MAX_ROW_GROUPS))}
            fields[number] = self._value(kind)
        return fields

    def _fields(self) -> Iterator[tuple[int, int]]:
        number = 0
        while header := self._byte():
            number = number + (header >> 4) if header >> 4 else self._signed()
            yield number, header & 15

    def _items(self) -> Iterator[Any]:
        header = self._byte()
        kind = header & 15
        for _ in range(self._unsigned() if header >> 4 == 15 else header >> 4):
            yield self._byte() == 1 if kind in (1, 2) else self._value(kind)

    def _value(self, kind: int) -> Any:
        match kind:
            case 1 | 2:
                return kind == 1
            case 3:
                return self._byte()
            case 4 | 5 | 6:
                return self._signed()
            case 7:
                return self._bytes(8)
            case 8:
                return self._bytes(self._unsigned())
            case 9 | 10:
                return list(self._items())
            case 12:
                return {number: self._value(inner) for number, inner in self._fields()}
        raise ValueError(f"no value of a footer has type {kind}")

    def _byte(self) -> int:
        self._at += 1
        return self._content[self._at - 1]

    def _bytes(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._content):
            raise ValueError("the footer ends early")
        return self._content[self._at - count : self._at]

    def _unsigned(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number does not end")

    def _signed(self) -> int:
        number = self._unsigned()
        return (number >> 1) ^ -(number & 1)
