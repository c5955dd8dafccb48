"""Shell variables and their scopes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from verlc.core.source import Position
from verlc.frontend.shell.values import Value

Key: TypeAlias = int | str
Elements: TypeAlias = dict[Key, Value]
_HASH_BUCKETS = 1024


class Variable(NamedTuple):
    """Never changed in place, so that a subshell can share it. `flags` are the letters of `declare`."""

    content: Value | Elements | None
    flags: str = ""
    assigned_at: Position | None = None

    def elements(self) -> Elements:
        if isinstance(self.content, Value):
            return {0: self.content}
        return self.content or {}

    def at(self, key: Key | None = None) -> Value | None:
        """One element, or without a key what `$NAME` gives."""
        if key is None and not isinstance(self.content, dict):
            return self.content
        first: Key = "0" if "A" in self.flags else 0
        return self.elements().get(first if key is None else key)

    def ordered_keys(self) -> list[Key]:
        """In bash's order, which for an associative array is that of its hash table."""
        keys = list(self.elements())
        if "A" not in self.flags:
            return sorted(keys)
        keys.reverse()  # Within a bucket the newest key comes first.
        return sorted(keys, key=_bucket)


UNSET = Variable(None)
DEFAULT_IFS = Variable(Value(" \t\n"))


def _bucket(key: Key) -> int:
    fnv = 2166136261
    for byte in str(key).encode("utf-8", "replace"):
        fnv = (fnv * 16777619 ^ (byte if byte < 128 else byte - 256)) & 0xFFFFFFFF
    return fnv % _HASH_BUCKETS


def indexed(*texts: str) -> Variable:
    return Variable({index: Value(text) for index, text in enumerate(texts)}, "a")


class Variables:
    """One table of what is visible. A name that it lacks has not been touched, so the caller may have set it."""

    def __init__(self, table: dict[str, Variable], frames: Iterable[dict[str, Variable | None]] = ()) -> None:
        self.table = table
        self.frames = [frame.copy() for frame in frames]
        """For each function call, what its local variables hide."""

    def resolve(self, name: str) -> str:
        """Follow `declare -n` references."""
        for _ in range(8):
            variable = self.table.get(name)
            if variable is None or "n" not in variable.flags or not isinstance(variable.content, Value):
                break
            name = variable.content.text
        return name

    def get(self, name: str) -> Variable | None:
        variable = self.table.get(name)
        return self.table.get(self.resolve(name)) if variable and "n" in variable.flags else variable

    def text(self, name: str, default: str = "") -> str:
        value = (self.get(name) or UNSET).at()
        return default if value is None else value.text

    def make_local(self, name: str, initial: Variable) -> None:
        if name not in self.frames[-1]:
            self.frames[-1][name] = self.table.get(name)
            self.table[name] = initial

    def restore(self, saved: Mapping[str, Variable | None]) -> None:
        for name, hidden in saved.items():
            if hidden is None:
                self.table.pop(name, None)
            else:
                self.table[name] = hidden

    def exported(self) -> dict[str, Variable]:
        return {name: item for name, item in self.table.items() if "x" in item.flags and type(item.content) is Value}
