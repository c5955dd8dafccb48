"""EasyR1's `Composer`: dataclass defaults, the `config=` file, the dotlist, then `deep_post_init`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from verlc.core.source import Source
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.frontend.cluster_paths import local_file
from verlc.frontend.launch import Launch, Word
from verlc.frontend.omegaconf.interpolate import Interpolator, KeyPath, ResolutionError, dotted
from verlc.frontend.omegaconf.structured import ANY, WRONG_TYPE, FieldType, StructuredConfig, convert, mismatch
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, leaves, nested, raw_at
from verlc.upstream.compose.advice import report_unknown_key
from verlc.upstream.compose.files import open_source, read_config
from verlc.upstream.compose.state import CONFIG_NOT_FOUND, CONFIG_UNSEEN, ComposeState
from verlc.upstream.config import Config, Origin
from verlc.upstream.easyr1.compose.dotlist import Dotlist
from verlc.upstream.easyr1.compose.post_init import locate, post_init, remedy_for_missing
from verlc.upstream.profiles import Profile


def compose(state: ComposeState) -> Config | None:
    schema = StructuredConfig(state.entry.classes or state.profile.facts("dataclasses"))
    state.tree.update(schema.defaults())
    dotlist = Dotlist(state, state.launch.words)
    has_file = state.launch.document is not None or "config" in dotlist.tree
    source = state.launch.document
    if "config" in dotlist.tree:
        source = _config_file(state, dotlist.tree.pop("config"), dotlist.words["config",])
    if document := source and read_config(state, source):
        positions = document.positions
        if state.launch.document:
            state.note_document(document.data)
        _Merge(state, schema, lambda path: Origin("file", positions.get(dotted(path)))).section((), document.data)
    # The words can be checked without the file, but any value that they leave alone would be a guess.
    lacks_file = (has_file and not document) or "config" in state.doubtful
    state.partial |= lacks_file

    def word_origin(path: KeyPath) -> Origin:
        word = next(dotlist.words[path[:end]] for end in range(len(path), 0, -1) if path[:end] in dotlist.words)
        return Origin("override", word.position, (), word.assigned_at)

    _Merge(state, schema, word_origin).section((), dotlist.tree)
    tree = state.resolve(schema.convert_result)
    _refuse_missing(state, tree)
    if lacks_file:
        return None
    post_init(state, tree)
    return state.finish(tree)


def check_syntax(state: ComposeState, words: Sequence[Word]) -> Dotlist:
    return Dotlist(state, [word for word in words if not word.text.startswith(("+", "~"))])


def document_words(launch: Launch, profile: Profile) -> list[str]:
    assert launch.document is not None
    path = launch.document.name
    # EasyR1 reads each value as YAML.
    return ["config=" + (path if re.fullmatch(r"[\w./][\w./+=@-]*", path) else json.dumps(path, ensure_ascii=False))]


def default_trees(profile: Profile) -> Iterator[dict[Any, Any]]:
    yield _default_tree(profile)


@cache
def _default_tree(profile: Profile) -> dict[Any, Any]:
    return StructuredConfig(profile.facts("dataclasses")).defaults()


def engine_words(profile: Profile) -> dict[str, list[str]]:
    return {"fsdp": []}


def _config_file(state: ComposeState, name: Any, word: Word) -> Source | None:
    if isinstance(name, str) and "${" in name:
        try:
            name = Interpolator({}, state.functions).value(("config",), name)
        except ResolutionError as error:
            state.report_value(error, word.position, "config")
            return None
    if not isinstance(name, str):
        remedy = "write `config=FILE`, and check that its variable is not empty"
        state.report(CONFIG_NOT_FOUND, word.position, "`config=` names no file", ["config"], remedy)
        return None
    path, exists = locate(state.launch.directory, name)
    if exists:
        return open_source(state, Path(path), word.position)
    if exists is None and (own := local_file(state.launch, name)):
        state.take_to_be(name, own, word.position)
        return open_source(state, own, word.position)
    if exists is False:
        remedy = remedy_for_missing(state, name)
        state.report(CONFIG_NOT_FOUND, word.position, f"there is no file `{name}`", ["config"], remedy)
    else:
        message = f"the config file `{name}` is not on this machine, so only the words' keys and types were checked"
        state.report(CONFIG_UNSEEN, word.position, message, ["config"], "say where it is with the `paths` setting")
    return None


def _refuse_missing(state: ComposeState, tree: dict[Any, Any]) -> None:
    for key, origin in state.origins.items():
        value = raw_at(tree, key.split("."))
        if value == MISSING or (isinstance(value, list) and MISSING in value):
            state.report(WRONG_TYPE, origin.position, f"`{key}` is left as `???`", [key], "give it a value")


class _Merge:
    """One source's keys into the state, converting each to its field's type and going on past those that fail."""

    def __init__(self, state: ComposeState, schema: StructuredConfig, origin: Callable[[KeyPath], Origin]) -> None:
        self._state, self._schema, self._origin = state, schema, origin

    def section(self, path: KeyPath, source: dict[Any, Any]) -> None:
        for name, value in source.items():
            here = (*path, name)
            wanted = self._schema.type_at(here)
            if wanted is None:
                self._refuse(here, value)
            elif value != MISSING:
                try:
                    self._field(here, wanted, value)
                except ResolutionError as error:
                    key, position = dotted(here), self._origin(here).position
                    keys = [key, *(dotted(below) for below, _ in leaves(value, here))]
                    self._state.report(error.rule, position, f"`{key}` {error.message}", keys[:8], error.remedy)
                except ListOrMapError as error:
                    self._state.report_value(error, self._origin(error.path).position, dotted(error.path))

    def _field(self, path: KeyPath, wanted: FieldType, value: Any) -> None:
        state = self._state
        parent = raw_at(state.tree, path[:-1])
        if wanted.kind == "section" and isinstance(value, str) and is_unknown(value):
            state.doubtful.add(dotted(path))
        elif wanted.kind not in ("section", "dict") or not isinstance(value, dict):
            parent[path[-1]] = convert(wanted, value)
            state.record(path, parent[path[-1]], self._origin(path))
        elif wanted.kind == "section":
            self.section(path, value)
        else:
            self._open_map(path, wanted, value)

    def _open_map(self, path: KeyPath, wanted: FieldType, value: dict[Any, Any]) -> None:
        state = self._state
        if wanted.item != ANY and (odd := [key for key in value if not isinstance(key, str)]):
            error = mismatch(FieldType("str"), odd[0])
            raise ResolutionError(WRONG_TYPE, f"has a key that {error.message}", "put the key in quotes")
        Editor(state.tree, state.functions).merge(nested(path, value))
        for below, leaf in leaves(value, path):
            state.record(below, leaf, self._origin(below), added=below != path)

    def _refuse(self, path: KeyPath, value: Any) -> None:
        state, classes = self._state, self._state.entry.classes
        owner = f"`{classes['root'].rpartition('.')[2]}`" if classes else state.release
        # In a file the unknown section is the one mistake; among words, each word is one.
        paths = [path] if self._origin(path).kind == "file" else [below for below, _ in leaves(value, path)]
        for below in paths:
            report_unknown_key(state, below, self._origin(below).position, owner)
