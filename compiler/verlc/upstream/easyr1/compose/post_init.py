"""What EasyR1's `deep_post_init` does to a merged config. The steps themselves are data in the profile."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from verlc.core.caching import per_run
from verlc.core.diagnostics import Rule
from verlc.core.trees import ABSENT, set_at, value_at
from verlc.core.unknown import is_unknown
from verlc.frontend.project import text_of
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.config import Origin

PATH_DROPPED = Rule(
    "path-dropped",
    "warning",
    """A path does not exist, and EasyR1 goes on as if it were not set.

    EasyR1 replaces a path that does not exist with null, prints one line and goes on
    (`verl/utils/py_functional.py`). Without its template, the whole run trains on bare prompts; without its
    checkpoint, it may start afresh. Relative paths start at the working directory.""",
)


def locate(directory: str, path: str) -> tuple[str, bool | None]:
    """A path made absolute, as far as that is possible, and whether it exists: None if only the cluster can tell."""
    if is_unknown(path) or (is_unknown(directory) and not path.startswith("/")):
        return path, None
    joined = posixpath.join(directory, path)
    absolute = posixpath.normpath(joined)
    if path and os.path.exists(joined):
        return absolute, True
    anchor = posixpath.dirname(absolute) if path.startswith("/") else directory
    # Every machine has a root, so it says nothing about which machine a path is meant for.
    is_local = not path or (os.path.isdir(anchor) and not (anchor == "/" and path.startswith("/")))
    return absolute, False if is_local else None


def remedy_for_missing(state: ComposeState, path: str) -> str:
    return "check the path" if path.startswith("/") else f"a relative path starts at `{state.launch.directory}`"


def post_init(state: ComposeState, tree: dict[Any, Any]) -> None:
    steps, directory = state.profile.release["post_init"], state.launch.directory

    def has(*keys: str) -> bool:
        """A fork, or a user's own class, may lack a field that the release has."""
        return all(value_at(tree, key) is not ABSENT for key in keys)

    def texts(keys: Iterable[str]) -> dict[str, str]:
        return {key: text for key in keys if isinstance(text := value_at(tree, key), str) and key not in state.doubtful}

    def derive(key: str, value: Any, *sources: str) -> None:
        set_at(tree, key, value)
        state.origins[key] = Origin("derived", None, sources)

    for key, source in (steps["copy"] | steps["copy_if_null"]).items():
        if has(key, source) and (key in steps["copy"] or value_at(tree, key) is None):
            derive(key, value_at(tree, source), source)
    for key, joined in steps["join_if_null"].items():
        if value_at(tree, key) is None and has(*joined["keys"]):
            parts = (str(value_at(tree, source)) for source in joined["keys"])
            derive(key, posixpath.join(joined["folder"], *parts), *joined["keys"])
    for key, text in texts(steps["strip"]).items():
        set_at(tree, key, text.strip())
    for key, text in texts(steps["split_name"]).items():
        if has(into := steps["split_name"][key]["into"]):
            path, name = _split_name(text, steps["split_name"][key]["default"])
            set_at(tree, key, path)
            derive(into, name, key)
    for key, text in texts(steps["absolute"]).items():
        absolute = posixpath.normpath(posixpath.join(directory, text))
        set_at(tree, key, text if text.startswith("__UNKNOWN_") else absolute)
    for key, text in texts(steps["absolute_if_found"]).items():
        path, exists = locate(directory, text)
        set_at(tree, key, path if exists else text)
    for key, text in texts(key for key in steps["absolute_or_null"] if _is_a_path(key, state.profile.root)).items():
        set_at(tree, key, _absolute_or_null(state, key, text, steps["absolute_or_null"][key]))


def _is_a_path(key: str, fork: Path | None) -> bool:
    """In an early fork, a field such as `format_prompt` holds the text itself, and no step looks for a file."""
    return not fork or f"self.{key.rpartition('.')[2]}" in _config_code(fork)


@per_run
def _config_code(fork: Path) -> str:
    return "".join(map(text_of, (fork / "verl").rglob("config.py")))


def _split_name(text: str, default: str) -> tuple[str, str]:
    path, colon, name = text.rpartition(":")
    if colon:
        return path, name
    # An unknown at the end may hold the colon.
    return text, text[text.rindex("__UNKNOWN_") :] if is_unknown(text) and text.endswith("__") else default


def _absolute_or_null(state: ComposeState, key: str, text: str, effect: str) -> str | None:
    path, exists = locate(state.launch.directory, text)
    position = state.origins.get(key, Origin("default")).position
    if exists is None and not is_unknown(text):
        state.assume(f"`{key}` is taken to exist where the job runs: `{path}`", position)
    elif exists is False and text:
        message = f"`{key}` names `{text}`, which does not exist; EasyR1 sets it to null and {effect}"
        state.report(PATH_DROPPED, position, message, [key], remedy_for_missing(state, text))
        state.doubtful.add(key)
    return None if exists is False else path
