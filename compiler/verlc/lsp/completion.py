"""Completing keys and their choices."""

from collections.abc import Iterator

from lsprotocol import types

from verlc.lsp.buffers import Buffer
from verlc.lsp.cursor import CursorKey, among_overrides
from verlc.lsp.vocabulary import KeyInfo, Vocabulary, value_text


def completions(buffer: Buffer, row: int, cursor: CursorKey, vocabulary: Vocabulary) -> list[types.CompletionItem]:
    if cursor.part == "value":
        return list(_choices(buffer, row, cursor, vocabulary)) if cursor.is_plain else []
    if buffer.kind == "script":
        return list(_overrides(buffer, row, cursor, vocabulary))
    return list(_entries(buffer, row, cursor, vocabulary))


def _choices(buffer: Buffer, row: int, cursor: CursorKey, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    span = buffer.text.span(row, cursor.start, cursor.end)
    for choice in map(value_text, vocabulary.choices(cursor.key)):
        edit = types.TextEdit(span, choice)
        yield types.CompletionItem(choice, kind=types.CompletionItemKind.EnumMember, text_edit=edit)


def _overrides(buffer: Buffer, row: int, cursor: CursorKey, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    section = cursor.key.rpartition(".")[0]
    while section and section not in vocabulary.keys:
        section = section.rpartition(".")[0]
    if not (section or among_overrides(buffer.text.lines, row, cursor.start)):
        return
    span = buffer.text.span(row, cursor.start, cursor.end)
    for name, key in vocabulary.keys.items():
        # Hydra refuses `+` on a key that exists, and `~` on one that does not.
        is_refused = cursor.prefix == ("~" if key.needs_plus else "+")
        if not (key.is_section or is_refused) and (not section or name.startswith(f"{section}.")):
            plus = "+" if key.needs_plus and not cursor.prefix else ""
            sign = "" if cursor.has_value or cursor.prefix == "~" else "="
            yield _item(name, name, key, types.TextEdit(span, f"{plus}{name}{sign}"))


def _entries(buffer: Buffer, row: int, cursor: CursorKey, vocabulary: Vocabulary) -> Iterator[types.CompletionItem]:
    span, section = buffer.text.span(row, cursor.start, cursor.end), cursor.key.rpartition(".")[0]
    for name, key in vocabulary.keys.items():
        outer, _, own = name.rpartition(".")
        if outer == section:
            sign = "" if cursor.has_value else ":" if key.is_section else ": "
            yield _item(own, name, key, types.TextEdit(span, own + sign))


def _item(label: str, name: str, key: KeyInfo, edit: types.TextEdit) -> types.CompletionItem:
    return types.CompletionItem(
        label,
        kind=types.CompletionItemKind.Module if key.is_section else types.CompletionItemKind.Property,
        tags=[types.CompletionItemTag.Deprecated] if key.is_dead else None,
        detail=key.default and f"default: {key.default}",
        sort_text=f"~{label}" if key.is_dead else None,
        text_edit=edit,
        data=name,
    )
