"""YAML as OmegaConf reads it, with the position of every key."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.errors import InputError
from verlc.core.source import MAX_FILE_BYTES, Position, Source

YAML_SYNTAX = Rule(
    "yaml-syntax",
    "error",
    """A file is not YAML that upstream can load.

    OmegaConf cannot load this file. Common causes are a tab in the indentation, an open bracket or quote, and `: `
    inside a value without quotes.""",
)
YAML_DUPLICATE_KEY = Rule(
    "yaml-duplicate-key",
    "error",
    """A YAML map holds the same key twice.

    OmegaConf refuses a map that holds a key twice. It often happens when a section is pasted in below one of the
    same name; merge the two.""",
)
YAML_LIMIT = Rule(
    "yaml-limit",
    "error",
    """A YAML file is too large, nests too deeply or expands too far.

    verlc reads a YAML file of up to 1 MiB and 64 levels, whose aliases expand to at most 50,000 values. This is a
    limit of verlc. A file past it is most likely data, not a config.""",
)

MAX_DEPTH = 64
MAX_NODES = 10_000
MAX_DIGITS = 1_000
MAX_ALIASED_NODES = 50_000
MAX_ALIASED_CHARACTERS = 4 * MAX_FILE_BYTES

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("null", "bool", "int", "float", "str", "seq", "map")}
_WHOLE = r"[0-9]+(?:_[0-9]+)*"
# YAML 1.1 wants a dot and a signed exponent in a float; OmegaConf wants only the exponent.
_EXPONENT_FLOAT = re.compile(rf"[-+]?{_WHOLE}(?:\.[0-9_]*)?[eE][-+]?[0-9]+$")

_QUOTE = "put the value in quotes"
_ALIGN = "line it up with the other keys of its section"
# PyYAML's messages quote the user's text, which may be a secret, so they are only matched and never shown.
_CAUSES = (
    (r"'\\t'", "a tab is not allowed here", "use spaces"),
    ("single document", "a second document starts here", "keep one config in a file"),
    ("quoted scalar.*(end of stream|separator)", "this quote is never closed", "close it"),
    ("escape", "a backslash in double quotes starts no valid escape", "use single quotes, or double the backslash"),
    ("alias", "`*` starts an alias, and no anchor has this name", _QUOTE),
    ("duplicate anchor", "this anchor is defined twice", "rename one of them"),
    ("anchor", "`&` starts an anchor, and this is no name for one", _QUOTE),
    ("mapping values are not allowed", "a `: ` cannot stand here", f"{_QUOTE}, or check the indentation"),
    ("could not find expected ':'", "this line is not `key: value`", "add a colon and a space after the key"),
    (
        "flow sequence",
        "this list is not closed, or lacks a comma",
        "check its brackets, and quote items such as `${x}`",
    ),
    ("flow mapping", "this map is not closed, or lacks a comma", "check its braces, and quote values such as `${x}`"),
    ("flow node", "a list or map breaks off here", "check its brackets and commas"),
    ("cannot start any token", "a value cannot start with this character", _QUOTE),
    ("merging", "`<<` takes a map or a list of maps", "name an anchor of a map, as in `<<: *base`"),
    ("block (mapping|collection)|document start", "this does not fit the lines above", f"{_ALIGN}, or {_QUOTE}"),
)


class YamlError(InputError):
    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(f"{diagnostic.position}: {diagnostic.message}", diagnostic.help)
        self.diagnostic = diagnostic


class YamlDocument(NamedTuple):
    data: Any
    """Plain Python with no shared parts; None for an empty file."""
    positions: Mapping[str, Position]
    """By dotted key. A list's items count as `key.0`, `key.1` and so on."""


def read_yaml(source: Source) -> YamlDocument:
    text = source.text.removeprefix("\ufeff").replace("\r\n", "\n")
    if len(text) > MAX_FILE_BYTES:
        message = f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise YamlError(YAML_LIMIT.at(Position(source.name, 1, 1), message, help="check that it is a config"))
    try:
        loader = _Loader(source.name, text)
        root = loader.get_single_node()
        return YamlDocument(None if root is None else loader.build(root, ""), loader.positions)
    except yaml.reader.ReaderError as error:
        raise YamlError(_bad_character(source.name, text, error.position)) from None
    except yaml.MarkedYAMLError as error:
        raise YamlError(_pasted(source.name, text, error) or _explain(source.name, error)) from None


def _bad_character(file: str, text: str, index: int) -> Diagnostic:
    position = Position(file, text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))
    if "\udc80" <= text[index] <= "\udcff":
        return YAML_SYNTAX.at(position, "this byte is not UTF-8", help="save the file as UTF-8")
    return YAML_SYNTAX.at(position, f"YAML does not allow the character U+{ord(text[index]):04X}", help="remove it")


def _pasted(file: str, text: str, error: yaml.MarkedYAMLError) -> Diagnostic | None:
    """What text copied from a web page or a chat brings along. The parser often stops only on the next line."""
    last = error.problem_mark.line if error.problem_mark else 0
    for number, line in list(enumerate(text.split("\n"), 1))[max(last - 1, 0) : last + 1]:
        if line.startswith("```"):
            return YAML_SYNTAX.at(Position(file, number, 1, 3), "this is a Markdown fence", help="remove the line")
        if before := re.match(r" *(?:[\w.]+:|-)?(?=\xa0)", line):
            position = Position(file, number, before.end() + 1)
            return YAML_SYNTAX.at(position, "this is a no-break space (U+00A0)", help="type a plain space in its place")
    return None


def _explain(file: str, error: yaml.MarkedYAMLError) -> Diagnostic:
    said = f"{error.context} {error.problem}"
    causes = ((message, remedy) for pattern, message, remedy in _CAUSES if re.search(pattern, said))
    message, remedy = next(causes, ("this is not valid YAML", _QUOTE))
    points_at_start = re.search("flow (sequence|mapping)|quoted scalar|simple key", error.context or "")
    mark = error.context_mark if points_at_start else error.problem_mark
    position = Position(file, mark.line + 1, mark.column + 1) if mark else Position(file, 1, 1)
    return YAML_SYNTAX.at(position, message, help=remedy)


class _Extent(NamedTuple):
    """What a node comes to with its aliases written out."""

    nodes: int
    characters: int
    depth: int


class _Loader(yaml.SafeLoader):
    def __init__(self, file: str, text: str) -> None:
        super().__init__(text)
        self._file = file
        self._depth = self._aliased_nodes = self._aliased_characters = 0
        self._extents: dict[yaml.Node, _Extent] = {}
        self.positions: dict[str, Position] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is yaml.ScalarNode and implicit[0] and _EXPONENT_FLOAT.match(value):
            return _TAG + "float"
        return _TAG + "str" if tag == _TAG + "timestamp" else tag

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        self._check_depth(event, 1)
        if len(self._extents) > MAX_NODES:
            message = f"the file passes the limit of {MAX_NODES:,} keys and values"
            raise self._error_at(YAML_LIMIT, event, message, "check that it is a config")
        node = super().compose_node(parent, index)
        assert node is not None
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event, node)
        else:
            self._extents[node] = self._extent_of(node)
        self._depth -= 1
        return node

    def _extent_of(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(1, len(node.value), 1)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            self._check_duplicates(key for key, _ in children)
            children = [child for pair in children for child in pair]
        nodes, characters, depths = zip(_Extent(1, 0, 0), *(self._extents[child] for child in children), strict=True)
        return _Extent(sum(nodes), sum(characters), max(depths) + 1)

    def _check_depth(self, event: yaml.Event, depth: int) -> None:
        if self._depth + depth - 1 > MAX_DEPTH:
            raise self._error_at(YAML_LIMIT, event, f"nesting passes the limit of {MAX_DEPTH} levels", "flatten it")

    def _count_alias(self, event: yaml.Event, node: yaml.Node) -> None:
        extent = self._extents.get(node)
        if extent is None:
            raise self._error_at(YAML_LIMIT, event, "this alias stands inside its own anchor", "write the value out")
        self._check_depth(event, extent.depth)
        self._aliased_nodes += extent.nodes
        self._aliased_characters += extent.characters
        if self._aliased_nodes > MAX_ALIASED_NODES or self._aliased_characters > MAX_ALIASED_CHARACTERS:
            limit = f"{MAX_ALIASED_NODES:,} values or {MAX_ALIASED_CHARACTERS >> 20} MiB"
            raise self._error_at(YAML_LIMIT, event, f"aliases expand past the limit of {limit}", "use fewer of them")

    def _check_duplicates(self, keys: Iterable[yaml.Node]) -> None:
        lines: dict[str, int] = {}
        for key in keys:
            if not isinstance(key, yaml.ScalarNode) or key.tag != _TAG + "str":
                continue
            position = self._position(key)
            if key.value in lines:
                message = f"`{key.value[:80]}` is set twice, on lines {lines[key.value]} and {position.line}"
                raise YamlError(YAML_DUPLICATE_KEY.at(position, message, keys=[key.value], help="keep one of them"))
            lines[key.value] = position.line

    def build(self, node: yaml.Node, prefix: str) -> Any:
        if node.tag not in _PLAIN_TAGS:
            raise self._error_at(YAML_SYNTAX, node, "this is a YAML tag, not a plain value", f"remove it, or {_QUOTE}")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        built = {}
        for key, written, child in self._children(node):
            self.positions[f"{prefix}{key}"] = self._position(written)
            built[key] = self.build(child, f"{prefix}{key}.")
        return built if isinstance(node, yaml.MappingNode) else list(built.values())

    def _children(self, node: yaml.Node) -> Iterator[tuple[Any, yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            yield from ((index, child, child) for index, child in enumerate(node.value))
            return
        self.flatten_mapping(node)
        for written, child in node.value:
            key = self.build(written, "")
            if key is None or isinstance(key, list | dict):
                raise self._error_at(YAML_SYNTAX, written, "a key must be a name or a number", "put it in quotes")
            yield key, written, child

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        if node.tag == _TAG + "int" and len(node.value) > MAX_DIGITS:
            raise self._error_at(YAML_LIMIT, node, f"this number passes the limit of {MAX_DIGITS:,} digits", _QUOTE)
        try:
            return self.construct_object(node, deep=True)
        except (ValueError, LookupError, OverflowError):
            kind = node.tag.removeprefix(_TAG)
            raise self._error_at(YAML_SYNTAX, node, f"this value is not a valid {kind}", _QUOTE) from None

    def _position(self, part: Any) -> Position:
        start, end = part.start_mark, part.end_mark
        length = end.column - start.column if end.line == start.line else 1
        return Position(self._file, start.line + 1, start.column + 1, max(length, 1))

    def _error_at(self, rule: Rule, part: yaml.Node | yaml.Event, message: str, remedy: str) -> YamlError:
        return YamlError(rule.at(self._position(part), message, help=remedy))
