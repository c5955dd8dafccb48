"""A fault in a fork's own default belongs to that line of its YAML, and not to each script that meets it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from verlc.core.caching import per_run
from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError
from verlc.core.source import Position, Source
from verlc.core.trees import ABSENT, MISSING, value_at
from verlc.frontend.launch import Analysis
from verlc.frontend.project import shown
from verlc.upstream.config import Config, StockFile
from verlc.upstream.profiles import Profile


def at_forks_defaults(diagnostics: Iterable[Diagnostic], config: Config | None, analysis: Analysis) -> list[Diagnostic]:
    """Those that point at no word of the job, and concern a default that the fork has changed, move to that default."""
    if not (config and config.profile.base and config.profile.root):
        return list(diagnostics)

    def moved(found: Diagnostic) -> Diagnostic:
        keys = found.keys if found.position == config.launch.position else ()
        places = (_changed_default(config, key, analysis) for key in keys)
        return replace(found, position=next(filter(None, places), found.position))

    return list(map(moved, diagnostics))


def _changed_default(config: Config, key: str, analysis: Analysis) -> Position | None:
    assert config.profile.base is not None
    for file in reversed(config.stock_files):
        inner = key.removeprefix(f"{file.package}.") if file.package else key
        if (file.package and inner == key) or (value := _value_in(config.profile, file, inner)) is ABSENT:
            continue
        # A default that is left empty is the script's to fill in.
        if value in (None, MISSING) or value == _value_in(config.profile.base, file, inner):
            return None
        return positions_in(config.profile, f"{file.folder}/{file.name}.yaml", analysis).get(inner)
    return None


def _value_in(profile: Profile, file: StockFile, key: str) -> object:
    folders = {profile.release["config_folder"]: profile.facts("configs"), **profile.facts("entry_configs")}
    return value_at(folders.get(file.folder, {}).get(file.name, {}).get("document") or {}, key)


def positions_in(fork: Profile, file: str, analysis: Analysis) -> dict[str, Position]:
    """Where each key is written in one of a fork's YAML files."""
    if source := _source(fork, file):
        analysis.sources.setdefault(source.name, source)
    return _positions(source) if source else {}


def unread_at(fork: Profile, analysis: Analysis) -> Position | None:
    """The line of the first file that could not be read."""
    found = re.match(r"`([^`]+)` (?:.*? at line (\d+))?", fork.unread[0])
    if not (found and (source := _source(fork, found[1]))):
        return None
    analysis.sources.setdefault(source.name, source)
    return Position(source.name, int(found[2] or 1), 1)


@per_run
def _source(fork: Profile, file: str) -> Source | None:
    try:
        return Source(shown(fork.root / file), Source.read(fork.root / file).text) if fork.root else None
    except InputError:
        return None


@per_run
def _positions(source: Source) -> dict[str, Position]:
    from verlc.frontend.yaml import YamlError, read_yaml  # The YAML parser is slow to load.

    try:
        return dict(read_yaml(source).positions)
    except YamlError:
        return {}
