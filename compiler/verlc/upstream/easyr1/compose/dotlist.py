"""`OmegaConf.from_cli`: words of the form `key=YAML`, gathered into one tree before any of them is checked."""

import re
from collections.abc import Sequence
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.source import Source
from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Word
from verlc.frontend.omegaconf.interpolate import KeyPath, ResolutionError
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, leaves
from verlc.frontend.yaml import YamlError, read_yaml
from verlc.upstream.compose.state import MAX_KEY_DEPTH, ComposeState
from verlc.upstream.compose.words import OVERRIDE_SYNTAX, check_value, count_pieces, key_of, report_blank, report_split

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
        index = 0
        while index < len(words):
            count = 1
            if is_unknown(words[index].text.partition("=")[0]):
                state.partial = True
            elif words[index].text.startswith(("+", "~", "-")):
                self._refuse_prefix(words[index])
                has_loose_value = "=" not in "".join(word.text for word in words[index : index + 2])
                count += words[index].text.startswith("-") and has_loose_value
            elif not words[index].text.strip():
                report_blank(state, words[index])
            elif (count := count_pieces(words, index)) > 1:
                report_split(state, words[index : index + count])
            else:
                self._add(words[index])
            index += count

    def _add(self, word: Word) -> None:
        state, key = self._state, key_of(word)
        name, _, text = word.text.partition("=")
        # Past the last `]` nothing can match, and trying takes quadratic time.
        end = name.rfind("]") + 1
        dotted = re.sub(r"\[([^\]]*)\]", r".\1", name[:end]) + name[end:]
        names = dotted.removeprefix("." if name.startswith("[") else "").split(".")
        if len(names) > MAX_KEY_DEPTH:
            state.report(OVERRIDE_SYNTAX, word.position, f"this key passes the limit of {MAX_KEY_DEPTH} levels")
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

    def _refuse_prefix(self, word: Word) -> None:
        key = key_of(word)
        prefix = word.text[: len(word.text) - len(word.text.lstrip("+~-"))][:4]
        remedy = f"keys cannot be deleted; write `{key}=null`" if prefix == "~" else f"write `{key}=VALUE`"
        message = f"EasyR1 has no `{prefix}` prefix, and reads `{prefix}{key}` as a key that does not exist"
        fix = Fix("rename", key, key, safe=True) if prefix != "~" and "=" in word.text else None
        self._state.report(PREFIXED_KEY, self._state.at_key(word), message, [key], remedy, fix)
