"""Opening the YAML files that a launch names."""

from functools import lru_cache
from pathlib import Path

from verlc.core.errors import InputError
from verlc.core.source import Position, Source
from verlc.frontend.yaml import YamlDocument, YamlError, read_yaml
from verlc.upstream.compose.state import CONFIG_NOT_FOUND, WRONG_SHAPE, ComposeState

# The scripts of one project mostly name the same few files.
read_once = lru_cache(maxsize=32)(read_yaml)


def open_source(state: ComposeState, path: Path, named_at: Position | None) -> Source | None:
    here = Path.cwd()
    try:
        return Source.read(path.relative_to(here) if path.is_relative_to(here) else path)
    except InputError as error:
        state.report(CONFIG_NOT_FOUND, named_at, error.message, ["config"], error.remedy)
        return None


def read_config(state: ComposeState, source: Source) -> YamlDocument | None:
    """The file as a map, which must not be changed; or None after reporting why it is not one."""
    state.analysis.sources.setdefault(source.name, source)
    try:
        document = read_once(source)
    except YamlError as error:
        state.analysis.diagnostics.append(error.diagnostic)
        return None
    if document.data is None:
        return YamlDocument({}, {})
    if isinstance(document.data, dict):
        return document
    found = "a list" if isinstance(document.data, list) else "a single value"
    remedy = "write `key: value` lines, with a space after each colon"
    state.report(WRONG_SHAPE, Position(source.name, 1, 1), f"this file holds {found}, not a map of keys", help=remedy)
    return None
