"""`OmegaConf.from_cli`: words of the form `key=YAML`, gathered into one tree before any of them is checked."""

import re
from collections.abc import Sequence
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.source import Source
from verlc.frontend.launch import Word
from verlc.frontend.omegaconf.interpolate import KeyPath, ResolutionError
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, leaves
from verlc.frontend.yaml import YamlError, read_yaml
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.compose.words import OVERRIDE_SYNTAX, check_value, is_too_deep, key_of, single_words

PREFIXED_KEY = Rule(
    "prefixed-key",
    "error",
    """A word has Hydra's `+` or `~`, or dashes, which EasyR1 takes as its key.

    EasyR1 reads its words with OmegaConf, not Hydra (`verl/trainer/main.py`). A leading `+`, `~` or `--` becomes
    part of the key's name, and no such key exists.""",
)


class Dotlist:
    def __init__(self, state: ComposeState, words: Sequence[Word]) -> None:
        self.tree: dict[Any, Any] = {}
        self.words: dict[KeyPath, Word] = {}
        """The last word to write at or below each path."""
        self._state = state
        for word in single_words(state, words, lambda index: self._refuse_prefix(words[index : index + 2])):
            self._add(word)

    def _add(self, word: Word) -> None:
        state, key = self._state, key_of(word)
        name, _, text = word.text.partition("=")
        # Past the last `]` nothing can match, and trying takes quadratic time.
        end = name.rfind("]") + 1
        dotted = re.sub(r"\[([^\]]*)\]", r".\1", name[:end]) + name[end:]
        names = dotted.removeprefix("." if name.startswith("[") else "").split(".")
        if is_too_deep(state, word, len(names)):
            return
        try:
            value = read_yaml(Source(word.position.file, text)).data
            check_value(value)
            Editor(self.tree, state.functions).update(names, value)
        except YamlError as error:
            message = f"EasyR1 reads the value of `{key}` as YAML, where {error.diagnostic.message}"
            remedy = f"check its brackets and quotes; pass text as `\"{key}='...'\"`"
            state.report(OVERRIDE_SYNTAX, word.position, message, [key], remedy)
        except (ListOrMapError, ResolutionError) as error:
            state.report_value(error, word.position, key)
        else:
            for path, _ in leaves(value, tuple(names)):
                self.words.update((path[:depth], word) for depth in range(1, len(path) + 1))

    def _refuse_prefix(self, pair: Sequence[Word]) -> int:
        """How many of a word and the next are refused: `--key value` takes both."""
        word, key = pair[0], key_of(pair[0])
        if not (prefix := word.text.removesuffix(word.text.lstrip("+~-"))[:4]):
            return 0
        remedy = f"keys cannot be deleted; write `{key}=null`" if prefix == "~" else f"write `{key}=VALUE`"
        message = f"EasyR1 has no `{prefix}` prefix, and reads `{prefix}{key}` as a key that does not exist"
        fix = Fix("rename", key, key, safe=True) if prefix != "~" and "=" in word.text else None
        self._state.report(PREFIXED_KEY, self._state.at_key(word), message, [key], remedy, fix)
        return 2 if prefix.startswith("-") and not any("=" in each.text for each in pair) else 1
