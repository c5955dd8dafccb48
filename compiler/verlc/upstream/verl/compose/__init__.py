"""verl's `Composer`."""

from verlc.upstream.compose.words import parse_words as check_syntax
from verlc.upstream.verl.compose.as_overrides import document_words
from verlc.upstream.verl.compose.engines import default_trees, engine_words
from verlc.upstream.verl.compose.stages import compose

__all__ = ["check_syntax", "compose", "default_trees", "document_words", "engine_words"]
