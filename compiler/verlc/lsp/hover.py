"""What a key means, and the value that it ends up with."""

from __future__ import annotations

from verlc.lsp.cursor import Spot
from verlc.lsp.markdown import page
from verlc.lsp.vocabulary import Vocabulary

_MOST_KEYS = 3


def hover_text(spot: Spot, vocabulary: Vocabulary) -> str | None:
    """On a shell variable's assignment, it is about the keys that get the value."""
    if spot.key and (about := vocabulary.about(spot.key)):
        return page(spot.key, about)
    keys = vocabulary.set_by(spot.key)[:_MOST_KEYS] if spot.has_value else []
    return "\n\n---\n\n".join(page(key, about) for key in keys if (about := vocabulary.about(key))) or None
