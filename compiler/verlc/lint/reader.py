"""Reading values the way upstream's code does, so that a check fails exactly where that code would raise."""

from collections.abc import Mapping
from typing import Any

from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.lint.errors import UndecidableError, absent, mistyped, unset
from verlc.lint.view import FACT_PREFIXES, Node, View

SELF = "self."
REQUIRED: Any = object()
"""The fallback of a read that has none."""
_PLAIN = frozenset((int, float, bool, type(None)))


class Reader:
    """The reads of one check. A path is a dotted key, or starts with `self.` for a field of the node under check."""

    def __init__(self, view: View, node: Node | None = None, context: tuple[str, ...] = ()) -> None:
        self.view = view
        self.node = node
        self.context = context
        self.seen: dict[str, Any] = {}

    def key(self, path: str) -> str:
        if self.node is None or not path.startswith(SELF):
            return path
        name = path.removeprefix(SELF)
        return f"{self.node.key}.{self.node.spelling.get(name, name)}"

    def read(self, path: str, fallback: Any = REQUIRED) -> Any:
        view = self.view
        if type(value := view.config.values.get(path, REQUIRED)) in _PLAIN and not view.skipped:  # Most reads.
            self.seen[path] = value
            return value
        if path.startswith(FACT_PREFIXES):
            return self._fact(path)
        node = self.node if self.node and path.startswith(SELF) else None
        key = self.key(path) if node else path
        if self.view.skipped and self.view.is_skipped(key):
            raise UndecidableError
        if node:
            value = self._field(node, path.removeprefix(SELF), fallback)
        elif (value := self.view.config.values.get(key, REQUIRED)) is REQUIRED:
            value = _descend(self.view.config.tree, "", key, fallback)
        if value == MISSING:
            if fallback is REQUIRED:
                raise unset(key, is_absent=key not in self.view.config.values)
            value = fallback
        elif isinstance(value, (str, list)) and is_unknown(value):
            raise UndecidableError
        self.seen[key] = value
        return value

    def _fact(self, path: str) -> Any:
        if path not in self.view.facts:
            from verlc.lint.facts import find

            self.view.facts[path] = find(self.view, path)
        if (fact := self.view.facts[path]) is None:
            raise UndecidableError
        self.seen[path] = fact.value
        return fact.value

    def _field(self, node: Node, path: str, fallback: Any) -> Any:
        """Attribute reads on a built dataclass, where a deleted key leaves the field's default."""
        name, _, rest = path.partition(".")
        field = self.view.classes.get(node.dataclass or "", {}).get("fields", {}).get(name)
        if field is None or "expression" in field:
            raise UndecidableError
        name = node.spelling.get(name, name)
        key = f"{node.key}.{name}"
        if name not in node.content and "factory" in field:
            stock = Node(key, {}, field["factory"], (), {})
            return self._field(stock, rest, fallback) if rest else stock
        value = node.content.get(name, field.get("default", MISSING))
        if rest and key in self.view.nodes:
            return self._field(self.view.nodes[key], rest, fallback)
        if rest and "class" in field:
            raise _not_a_section(key, value)
        if rest:
            return _descend(value, key, rest, fallback)
        if node.coerced and isinstance(value, str) and "str" not in field["type"]:
            raise UndecidableError
        return self.view.nodes.get(key, value)


class TrialReader(Reader):
    """Reads with some values replaced. A search tries hundreds of them, so the config itself is read only once."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.view, reader.node)
        self.values: Mapping[str, Any] = {}
        """What to try in place of the config's values, by source key."""
        self._known: dict[str, tuple[Any, str, str, Any]] = {}

    def read(self, path: str, fallback: Any = REQUIRED) -> Any:
        known = self._known.get(path)
        if known is None or known[0] is not fallback:
            value, key = super().read(path, fallback), self.key(path)
            known = self._known[path] = fallback, key, self.view.source_of(key), value
        _, key, source, value = known
        value = self.seen[key] = self.values.get(source, value)
        return value


def _descend(value: Any, key: str, path: str, fallback: Any) -> Any:
    """Reads below `key` in plain config, where a deleted key has no default."""
    for name in path.split("."):
        if not isinstance(value, Mapping):
            if value == MISSING and fallback is not REQUIRED:
                return fallback
            raise _not_a_section(key, value)
        key = f"{key}.{name}" if key else name
        if name not in value:
            if fallback is REQUIRED:
                raise absent(key)
            return fallback
        value = value[name]
    return value


def _not_a_section(key: str, value: Any) -> Exception:
    if isinstance(value, str) and is_unknown(value):
        return UndecidableError()
    return unset(key) if value == MISSING else mistyped(key, value, "a section")
