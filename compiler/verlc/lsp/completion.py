"""Completing keys and their choices."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from verlc.lsp.buffers import Buffer
from verlc.lsp.cursor import Spot, among_overrides
from verlc.lsp.vocabulary import Key, Vocabulary, spelt


def completions(buffer: Buffer, row: int, spot: Spot, vocabulary: Vocabulary) -> list[types.CompletionItem]:
    if spot.part == "value":
        return list(_choices(buffer, row, spot, vocabulary)) if spot.is_plain else []
    if buffer.kind == "script":
        return list(_overrides(buffer, row, spot, vocabulary))
    return list(_entries(buffer, row, spot, vocabulary))


def _choices(buffer: Buffer, row: int, spot: Spot, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    stretch = buffer.text.span(row, spot.start, spot.end)
    for choice in map(spelt, vocabulary.choices(spot.key)):
        edit = types.TextEdit(stretch, choice)
        yield types.CompletionItem(choice, kind=types.CompletionItemKind.EnumMember, text_edit=edit)


def _overrides(buffer: Buffer, row: int, spot: Spot, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    section = spot.key.rpartition(".")[0]
    while section and section not in vocabulary.keys:
        section = section.rpartition(".")[0]
    if not (section or among_overrides(buffer.text.lines, row, spot.start)):
        return
    stretch = buffer.text.span(row, spot.start, spot.end)
    for name, key in vocabulary.keys.items():
        # Hydra refuses `+` on a key that exists, and `~` on one that does not.
        is_refused = spot.prefix == ("~" if key.needs_plus else "+")
        if not (key.is_section or is_refused) and (not section or name.startswith(f"{section}.")):
            plus = "+" if key.needs_plus and not spot.prefix else ""
            sign = "" if spot.has_value or spot.prefix == "~" else "="
            yield _item(name, name, key, types.TextEdit(stretch, f"{plus}{name}{sign}"))


def _entries(buffer: Buffer, row: int, spot: Spot, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    stretch, section = buffer.text.span(row, spot.start, spot.end), spot.key.rpartition(".")[0]
    for name, key in vocabulary.keys.items():
        outer, _, own = name.rpartition(".")
        if outer == section:
            sign = "" if spot.has_value else ":" if key.is_section else ": "
            yield _item(own, name, key, types.TextEdit(stretch, own + sign))


def _item(label: str, name: str, key: Key, edit: types.TextEdit) -> types.CompletionItem:
    return types.CompletionItem(
        label,
        kind=types.CompletionItemKind.Module if key.is_section else types.CompletionItemKind.Property,
        tags=[types.CompletionItemTag.Deprecated] if key.is_dead else None,
        detail=key.default and f"default: {key.default}",
        sort_text=f"~{label}" if key.is_dead else None,
        text_edit=edit,
        data=name,
    )
