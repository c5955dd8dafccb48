"""Changing a tree of plain maps and lists as OmegaConf changes an untyped config."""

from collections.abc import Iterator, Sequence
from typing import Any

from verlc.core.trees import ABSENT, MISSING
from verlc.frontend.omegaconf.interpolate import (
    Container,
    Functions,
    Interpolator,
    KeyPath,
    ResolutionError,
    child,
    over_limit,
)

_MOST_COPIED_CHARACTERS = 50_000
_CONTAINERS = frozenset((dict, list))


class ListOrMapError(Exception):
    """A list was treated as a map, a map as a list, or a list's index is out of range."""

    def __init__(self, path: KeyPath, node: Any) -> None:
        self.path, self.node = path, node


def copied(node: Any) -> Any:
    if type(node) is dict:
        copy = node.copy()
        for key, item in node.items():
            if type(item) in _CONTAINERS:
                copy[key] = copied(item)
        return copy
    return [copied(item) for item in node] if type(node) is list else node


def nested(names: Sequence[Any], value: Any) -> Any:
    for name in reversed(names):
        value = {name: value}
    return value


def leaves(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Lists and empty maps are leaves."""
    if isinstance(node, dict) and node:
        for key, item in node.items():
            yield from leaves(item, (*path, key))
    else:
        yield path, node


def raw_at(node: Any, path: Sequence[Any]) -> Any:
    """What is written at `path`, or ABSENT. Interpolations on the way are not followed."""
    for name in path:
        node = node.get(name, ABSENT) if type(node) is dict else child(node, str(name))[1]
    return node


class Editor:
    """With `refused`, maps are closed as in struct mode: a new key is listed there instead of being added."""

    def __init__(self, tree: dict[Any, Any], functions: Functions, refused: list[KeyPath] | None = None) -> None:
        self._tree, self._functions, self._refused = tree, functions, refused

    def update(self, names: Sequence[str], value: Any) -> None:
        """`OmegaConf.update` with `merge=True`."""
        node: Any = self._tree
        path: KeyPath = ()
        for depth, name in enumerate(names, 1):
            index, found = child(node, name)
            if found is ABSENT and isinstance(node, list):
                raise ListOrMapError(path, node)
            path = (*path, index)
            if not isinstance(found, (dict, list)):
                # A scalar, a null or an interpolation on the way is replaced by a new map, not followed.
                if self._refused is not None and (found is ABSENT or depth < len(names)):
                    self._refused.append((*path, *names[depth:]))
                else:
                    node[index] = nested(names[depth:], copied(value))
                return
            if depth == len(names):
                self._merge_into(node, path, value)
            node = found

    def merge(self, source: dict[Any, Any], target: dict[Any, Any] | None = None, path: KeyPath = ()) -> None:
        target = self._tree if target is None else target
        for key, value in source.items():
            if key not in target:
                if self._refused is None:
                    target[key] = copied(value)
                else:
                    self._refused.append((*path, key))
                continue
            if isinstance(target[key], str) and "${" in target[key]:
                self._copy_section(target, (*path, key))
            if value != MISSING:
                self._merge_into(target, (*path, key), value)

    def _merge_into(self, parent: Any, path: KeyPath, value: Any) -> None:
        old = parent[path[-1]]
        if isinstance(old, dict) and isinstance(value, dict):
            self.merge(value, old, path)
        elif {type(old), type(value)} == {dict, list}:
            raise ListOrMapError(path, old)
        else:
            parent[path[-1]] = copied(value)

    def _copy_section(self, parent: dict[Any, Any], path: KeyPath) -> None:
        """Merging into an interpolation of a section merges into a copy of that section."""
        try:
            found = Interpolator(self._tree, self._functions).value(path, parent[path[-1]])
        except ResolutionError:
            return
        if isinstance(found, Container):
            if len(repr(found.node)) > _MOST_COPIED_CHARACTERS:
                raise over_limit()
            parent[path[-1]] = copied(found.node)
