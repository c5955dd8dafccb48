"""Completing keys and their choices."""

from collections.abc import Iterator

from lsprotocol import types

from verlc.core.trees import key_and_sections
from verlc.lsp.buffers import Buffer
from verlc.lsp.cursor import CursorKey, among_overrides
from verlc.lsp.vocabulary import KeyInfo, Vocabulary, value_text

_Items = Iterator[types.CompletionItem]


def completions(buffer: Buffer, row: int, cursor: CursorKey, vocabulary: Vocabulary) -> list[types.CompletionItem]:
    span, kind = buffer.text.span(row, cursor.start, cursor.end), types.CompletionItemKind.EnumMember
    if cursor.part == "value":
        choices = map(value_text, vocabulary.choices(cursor.key) if cursor.is_plain else ())
        return [types.CompletionItem(choice, kind=kind, text_edit=types.TextEdit(span, choice)) for choice in choices]
    if buffer.kind != "script":
        return list(_entries(span, cursor, vocabulary))
    around = key_and_sections(cursor.key.rpartition(".")[0])
    section = next((outer for outer in around if outer in vocabulary.keys), "")
    is_override = section or among_overrides(buffer.text.lines, row, cursor.start)
    return list(_overrides(span, section, cursor, vocabulary)) if is_override else []


def _overrides(span: types.Range, section: str, cursor: CursorKey, vocabulary: Vocabulary) -> _Items:
    for name, key in vocabulary.keys.items():
        # Hydra refuses `+` on a key that exists, and `~` on one that does not.
        is_refused = cursor.prefix == ("~" if key.needs_plus else "+")
        if not (key.is_section or is_refused) and (not section or name.startswith(f"{section}.")):
            plus = "+" if key.needs_plus and not cursor.prefix else ""
            sign = "" if cursor.has_value or cursor.prefix == "~" else "="
            yield _item(name, name, key, types.TextEdit(span, f"{plus}{name}{sign}"))


def _entries(span: types.Range, cursor: CursorKey, vocabulary: Vocabulary) -> _Items:
    section = cursor.key.rpartition(".")[0]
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
