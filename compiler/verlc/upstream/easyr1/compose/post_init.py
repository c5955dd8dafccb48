"""What EasyR1's `deep_post_init` does to a merged config. The steps themselves are data in the profile."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from verlc.core.diagnostics import Rule
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.interpolate import ABSENT
from verlc.frontend.omegaconf.tree import raw_at
from verlc.upstream.compose.draft import Draft
from verlc.upstream.config import Origin

PATH_DROPPED = Rule(
    "path-dropped",
    "warning",
    """A path does not exist, and EasyR1 goes on as if it were not set.

    EasyR1 replaces a path that does not exist with null, prints one line and goes on
    (`verl/utils/py_functional.py`). Without its template, the whole run trains on bare prompts; without its
    checkpoint, it may start afresh. Relative paths start at the working directory.""",
)


class Whereabouts(Enum):
    HERE = auto()
    MISSING = auto()
    ELSEWHERE = auto()
    """On the cluster, or behind an unknown: there is no telling."""


def locate(directory: str, path: str) -> tuple[str, Whereabouts]:
    """A path made absolute, as far as that is possible, and whether it exists."""
    if is_unknown(path) or (is_unknown(directory) and not path.startswith("/")):
        return path, Whereabouts.ELSEWHERE
    joined = posixpath.join(directory, path)
    absolute = posixpath.normpath(joined)
    if path and os.path.exists(joined):
        return absolute, Whereabouts.HERE
    anchor = posixpath.dirname(absolute) if path.startswith("/") else directory
    # Every machine has a root, so it says nothing about which machine a path is meant for.
    is_local = not path or (os.path.isdir(anchor) and not (anchor == "/" and path.startswith("/")))
    return absolute, Whereabouts.MISSING if is_local else Whereabouts.ELSEWHERE


def remedy_for_missing(draft: Draft, path: str) -> str:
    return "check the path" if path.startswith("/") else f"a relative path starts at `{draft.launch.directory}`"


def post_init(draft: Draft, tree: dict[Any, Any]) -> None:
    steps = _Steps(draft, tree)
    for step in draft.profile.overlay("compose")["post_init"]:
        steps.run(step)


_Step = Mapping[str, Any]


class _Steps:
    def __init__(self, draft: Draft, tree: dict[Any, Any]) -> None:
        self._draft, self._tree = draft, tree
        self._actions: dict[str, Callable[[str, _Step], None]] = {
            "copy": self._copy,
            "fill": self._fill,
            "join": self._join,
            "strip": self._strip,
            "split-name": self._split_name,
            "absolute": self._absolute,
            "absolute-if-found": self._absolute_if_found,
            "absolute-or-null": self._absolute_or_null,
        }

    def run(self, step: _Step) -> None:
        # A fork, or a user's own class, may lack a field that the release has.
        if all(
            self._get(key) is not ABSENT for key in (step["key"], step.get("into", step["key"]), *step.get("from", ()))
        ):
            self._actions[step["do"]](step["key"], step)

    def _get(self, key: str) -> Any:
        return raw_at(self._tree, key.split("."))

    def _text(self, key: str) -> str | None:
        value = self._get(key)
        return value if isinstance(value, str) and key not in self._draft.doubtful else None

    def _set(self, key: str, value: Any) -> None:
        *section, name = key.split(".")
        raw_at(self._tree, section)[name] = value

    def _derive(self, key: str, value: Any, sources: list[str]) -> None:
        self._set(key, value)
        self._draft.origins[key] = Origin("derived", None, tuple(sources))

    def _copy(self, key: str, step: _Step) -> None:
        self._derive(key, self._get(step["from"][0]), step["from"])

    def _fill(self, key: str, step: _Step) -> None:
        if self._get(key) is None:
            self._copy(key, step)

    def _join(self, key: str, step: _Step) -> None:
        if self._get(key) is None:
            parts = [str(self._get(source)) for source in step["from"]]
            self._derive(key, posixpath.join(step["folder"], *parts), step["from"])

    def _strip(self, key: str, step: _Step) -> None:
        if text := self._text(key):
            self._set(key, text.strip())

    def _split_name(self, key: str, step: _Step) -> None:
        if (text := self._text(key)) is None:
            return
        path, colon, name = text.rpartition(":")
        if colon:
            self._set(key, path)
        else:
            name = text[text.rindex("__UNKNOWN_") :] if is_unknown(text) and text.endswith("__") else step["default"]
        self._derive(step["into"], name, [key])

    def _absolute(self, key: str, step: _Step) -> None:
        if (text := self._text(key)) is not None and not text.startswith("__UNKNOWN_"):
            self._set(key, posixpath.normpath(posixpath.join(self._draft.launch.directory, text)))

    def _absolute_if_found(self, key: str, step: _Step) -> None:
        if text := self._text(key):
            path, whereabouts = locate(self._draft.launch.directory, text)
            if whereabouts is Whereabouts.HERE:
                self._set(key, path)

    def _absolute_or_null(self, key: str, step: _Step) -> None:
        draft = self._draft
        if (text := self._text(key)) is None:
            return
        path, whereabouts = locate(draft.launch.directory, text)
        position = draft.origins.get(key, Origin("default")).position
        self._set(key, None if whereabouts is Whereabouts.MISSING else path)
        if whereabouts is Whereabouts.ELSEWHERE and not is_unknown(text):
            draft.assume(f"`{key}` is taken to exist where the job runs: `{path}`", position)
        elif whereabouts is Whereabouts.MISSING and text:
            message = f"`{key}` names `{text}`, which does not exist; EasyR1 sets it to null and {step['then']}"
            draft.report(PATH_DROPPED, position, message, [key], remedy_for_missing(draft, text))
            draft.doubtful.add(key)
