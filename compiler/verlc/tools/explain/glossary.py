"""The written part of a key's explanation, from `glossary/`: its meaning, its changes of meaning and its twins."""

from functools import cache
from typing import Any, NamedTuple

from verlc.core.files import bundled, read_bundled
from verlc.upstream.profiles import newest_profiles


class GlossaryEntry(NamedTuple):
    pattern: str
    """A dotted key, in which `{a,b}` is either name, `*` is any name, and a final `.*` is a map and all inside it."""
    meaning: str
    unit: str | None = None

    @property
    def is_map(self) -> bool:
        return self.pattern.endswith(".*")

    def covers(self, key: str) -> bool:
        names, parts = self.pattern.removesuffix(".*").split("."), key.split(".")
        if len(parts) < len(names) or (len(parts) > len(names) and not self.is_map):
            return False
        return all(name == "*" or part in name.strip("{}").split(",") for name, part in zip(names, parts, strict=False))


class Counterparts(NamedTuple):
    """The other system's keys for one setting; none if it has no such setting."""

    keys: list[str]
    trap: str | None


@cache
def _read(name: str) -> Any:
    return read_bundled(bundled("glossary") / f"{name}.toml")


@cache
def entries(system: str) -> list[GlossaryEntry]:
    return [
        GlossaryEntry(f"{place}.{name}".lstrip("."), *([said] if isinstance(said, str) else said))
        for section in _read(system)["sections"]
        for place in section["under"]
        for names, said in section["keys"].items()
        for name in names.split()
    ]


@cache
def _by_last_name(system: str) -> dict[str, list[int]]:
    """The entries' numbers, by the name that their pattern ends in. A schema looks up thousands of keys."""
    index: dict[str, list[int]] = {}
    for number, entry in enumerate(entries(system)):
        for name in entry.pattern.removesuffix(".*").rpartition(".")[2].strip("{}").split(","):
            index.setdefault(name, []).append(number)
    return index


def entry_for(key: str, system: str) -> GlossaryEntry | None:
    """The key's own entry, or else that of the nearest map around it."""
    index = _by_last_name(system)
    near = sorted({number for name in ("*", *key.split(".")) for number in index.get(name, ())})
    found = (entry for entry in map(entries(system).__getitem__, near) if entry.covers(key))
    return min(found, key=lambda entry: (entry.is_map, -entry.pattern.count(".")), default=None)


def notes_on(keys: set[str], release: str) -> list[str]:
    """How the meaning changed in a release. `keys` are one setting's names over the releases."""
    return [note["text"] for note in _read("across")["notes"] if note["release"] == release and keys & {*note["keys"]}]


@cache
def twin_rows() -> list[tuple[str, Counterparts]]:
    """Each key of the system `twins_of` with the other's: as `across.toml` lists it, or else from the key tables."""
    from verlc.upstream.key_table import matching_keys  # It loads pydantic.

    across = _read("across")
    listed = [
        (key, Counterparts([twins] if isinstance(twins, str) else twins, group.get("trap")))
        for group in across["twins"]
        for key, twins in group["keys"].items()
    ]
    own, other = sorted(newest_profiles(), key=lambda profile: profile.system != across["twins_of"])
    known = {key for key, _ in listed}
    matched = ((key, Counterparts([twin], None)) for key, twin in matching_keys(own, other).items())
    return listed + [row for row in matched if row[0] not in known]


def pair_for(keys: set[str], system: str) -> Counterparts | None:
    """`keys` are one setting's names over the releases."""
    if system == _read("across")["twins_of"]:
        return next((pair for key, pair in twin_rows() if key in keys), None)
    rows = [(key, pair.trap) for key, pair in twin_rows() if keys & {*pair.keys}]
    return Counterparts([key for key, _ in rows], rows[0][1]) if rows else None
