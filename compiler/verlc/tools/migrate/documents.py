"""Edits to a YAML config, a whole section at a time where all its keys go the same way."""

from collections.abc import Iterator, Sequence

from verlc.core.diagnostics import Fix
from verlc.core.source import Source
from verlc.core.trees import flatten, is_under
from verlc.frontend.overrides import format_value
from verlc.frontend.yaml import read_yaml
from verlc.lint.fix.documents import document_edits
from verlc.lint.fix.edits import applied
from verlc.tools.migrate.launch import KeyEdit


def edited(source: Source, changes: Sequence[KeyEdit]) -> str:
    """Changes that cannot be made, as in an alias, are left out. The check at the end reports them."""
    text, waiting = source.text, {change.key: change for change in changes if change.sign is None}
    leaves = list(flatten(read_yaml(source).data or {}))
    while waiting:
        change = next(iter(waiting.values()))
        for section in _sections(change, waiting, leaves):
            if edits := document_edits(_fix(change, section), Source(source.name, text)):
                text = applied(text, edits)
                break
        waiting = {key: other for key, other in waiting.items() if not is_under(key, section)}
    return text


def _sections(change: KeyEdit, waiting: dict[str, KeyEdit], leaves: Sequence[str]) -> Iterator[str]:
    """The sections around a key whose keys all change the same way, from the outermost in, and then the key itself."""
    names = change.key.split(".")
    for depth in range(1, len(names)) if change.action != "set" else ():
        section, rest = ".".join(names[:depth]), "." + ".".join(names[depth:])
        if change.action == "rename" and not change.to.endswith(rest):
            continue
        moved = change.to and change.to.removesuffix(rest)
        inside = (leaf for leaf in leaves if is_under(leaf, section))
        alike = (KeyEdit(change.action, leaf, moved and moved + leaf[len(section) :]) for leaf in inside)
        if all(waiting.get(other.key) == other for other in alike):
            yield section
    yield change.key


def _fix(change: KeyEdit, section: str) -> Fix:
    if change.action == "rename":
        return Fix("rename", section, change.to.removesuffix(change.key[len(section) :]))
    return Fix(change.action, section, format_value(change.to) if change.action == "set" else "")
