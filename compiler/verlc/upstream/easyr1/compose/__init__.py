"""An EasyR1 launch's config: dataclass defaults, the `config=` file, the dotlist, then `deep_post_init`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from verlc.core.source import Source
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Word
from verlc.frontend.omegaconf.interpolate import Interpolator, KeyPath, ResolutionError, dotted
from verlc.frontend.omegaconf.structured import ANY, WRONG_TYPE, FieldType, Schema, convert, mismatch
from verlc.frontend.omegaconf.tree import Editor, ShapeError, leaves, nested, raw_at
from verlc.upstream.compose.dotlist import Dotlist
from verlc.upstream.compose.draft import CONFIG_NOT_FOUND, CONFIG_UNSEEN, Draft, report_shape
from verlc.upstream.compose.files import open_source, read_config
from verlc.upstream.config import Config, Origin
from verlc.upstream.easyr1.compose.post_init import Whereabouts, locate, post_init, remedy_for_missing

_Origins = Callable[[KeyPath], Origin]


def compose_easyr1(draft: Draft) -> Config | None:
    schema = Schema(draft.entry.classes or draft.profile.facts("dataclasses"))
    draft.tree.update(schema.defaults())
    dotlist = Dotlist(draft, draft.launch.words)
    has_file = draft.launch.document is not None or "config" in dotlist.tree
    source = draft.launch.document
    if "config" in dotlist.tree:
        source = _config_file(draft, dotlist.tree.pop("config"), dotlist.words["config",])
    if document := source and read_config(draft, source):
        positions = document.positions
        if draft.launch.document:
            draft.note_document(document.data)
        _Merge(draft, schema, lambda path: Origin("file", positions.get(dotted(path)))).section((), document.data)
    # The words can be checked without the file, but any value that they leave alone would be a guess.
    lacks_file = (has_file and not document) or "config" in draft.doubtful
    draft.partial |= lacks_file

    def word_origin(path: KeyPath) -> Origin:
        word = next(dotlist.words[path[:end]] for end in range(len(path), 0, -1) if path[:end] in dotlist.words)
        return Origin("override", word.position, (), word.assigned_at)

    _Merge(draft, schema, word_origin).section((), dotlist.tree)
    tree = draft.resolve(schema.convert_result)
    _refuse_missing(draft, tree)
    if lacks_file:
        return None
    post_init(draft, tree)
    return draft.finish(tree)


def _config_file(draft: Draft, name: Any, word: Word) -> Source | None:
    if isinstance(name, str) and "${" in name:
        try:
            name = Interpolator({}, draft.functions).value(("config",), name)
        except ResolutionError as error:
            draft.report(error.rule, word.position, f"`config` {error.message}", ["config"], error.remedy)
            return None
    if not isinstance(name, str):
        remedy = "write `config=FILE`, and check that its variable is not empty"
        draft.report(CONFIG_NOT_FOUND, word.position, "`config=` names no file", ["config"], remedy)
        return None
    path, whereabouts = locate(draft.launch.directory, name)
    if whereabouts is Whereabouts.HERE:
        return open_source(draft, Path(path), word.position)
    if whereabouts is Whereabouts.MISSING:
        remedy = remedy_for_missing(draft, name)
        draft.report(CONFIG_NOT_FOUND, word.position, f"there is no file `{name}`", ["config"], remedy)
    else:
        message = f"the config file `{name}` is not on this machine, so only the words' keys and types were checked"
        draft.report(CONFIG_UNSEEN, word.position, message, ["config"], "run verlc where the file is")
    return None


def _refuse_missing(draft: Draft, tree: dict[Any, Any]) -> None:
    for key, origin in draft.origins.items():
        value = raw_at(tree, key.split("."))
        if value == MISSING or (isinstance(value, list) and MISSING in value):
            draft.report(WRONG_TYPE, origin.position, f"`{key}` is left as `???`", [key], "give it a value")


class _Merge:
    """One source's keys into the draft, converting each to its field's type and going on past those that fail."""

    def __init__(self, draft: Draft, schema: Schema, origin: _Origins) -> None:
        self._draft, self._schema, self._origin = draft, schema, origin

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
                    self._draft.report(error.rule, position, f"`{key}` {error.message}", keys[:8], error.remedy)
                except ShapeError as error:
                    report_shape(self._draft, error, self._origin(error.path).position, dotted(error.path))

    def _field(self, path: KeyPath, wanted: FieldType, value: Any) -> None:
        draft = self._draft
        parent = raw_at(draft.tree, path[:-1])
        if wanted.kind == "section" and isinstance(value, str) and is_unknown(value):
            draft.doubtful.add(dotted(path))
        elif wanted.kind not in ("section", "dict") or not isinstance(value, dict):
            parent[path[-1]] = convert(wanted, value)
            draft.record(path, self._origin(path))
        elif wanted.kind == "section":
            self.section(path, value)
        else:
            self._open_map(path, wanted, value)

    def _open_map(self, path: KeyPath, wanted: FieldType, value: dict[Any, Any]) -> None:
        draft = self._draft
        if wanted.item != ANY and (odd := [key for key in value if not isinstance(key, str)]):
            error = mismatch(FieldType("str"), odd[0])
            raise ResolutionError(WRONG_TYPE, f"has a key that {error.message}", "put the key in quotes")
        Editor(draft.tree, draft.functions).merge(nested(path, value))
        for below, leaf in leaves(value, path):
            if (now := raw_at(draft.tree, below)) is leaf or now == leaf:
                draft.record(below, self._origin(below), added=below != path)

    def _refuse(self, path: KeyPath, value: Any) -> None:
        from verlc.upstream.compose.advice import report_unknown_key

        # In a file the unknown section is the one mistake; among words, each word is one.
        paths = [path] if self._origin(path).kind == "file" else [below for below, _ in leaves(value, path)]
        for below in paths:
            report_unknown_key(self._draft, below, self._origin(below).position)
