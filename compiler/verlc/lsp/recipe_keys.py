"""A recipe's keys, from its model."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic.fields import FieldInfo

from verlc.core.text import code_span
from verlc.lsp.vocabulary import KeyInfo, Vocabulary, code_spans, page, value_text
from verlc.recipe.fields import choices_of, kinds_of, recipe_fields, section_of
from verlc.recipe.model import BUILT_IN_REWARDS


class RecipeKeys(Vocabulary):
    @property
    def keys(self) -> Mapping[str, KeyInfo]:
        return {key: KeyInfo(_default(field), section_of(field) is not None) for key, field in recipe_fields().items()}

    def choices(self, key: str) -> Sequence[Any]:
        if (field := recipe_fields().get(key)) is None:
            return []
        if key == "reward.function":
            return BUILT_IN_REWARDS
        return choices_of(field) or ([True, False] if bool in kinds_of(field) else [])

    def about(self, key: str) -> str | None:
        if (field := recipe_fields().get(key)) is None:
            return None
        section, default = section_of(field), _default(field)
        meaning = field.description or (section.__doc__ if section else None)
        rows = [
            ("Default", "none; it must be set" if field.is_required() else default and code_span(default)),
            ("Choices", code_spans(choices_of(field))),
        ]
        return page(key, " ".join(meaning.split()) if meaning else None, rows)


def _default(field: FieldInfo) -> str | None:
    return None if field.is_required() or section_of(field) else value_text(field.default)
