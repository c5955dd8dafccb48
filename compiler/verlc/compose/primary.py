"""Finding a verl launch's primary config, and the search path that it starts from."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from verlc.compose.defaults import DEFAULTS_LIST
from verlc.compose.draft import CONFIG_NOT_FOUND, CONFIG_UNSEEN, Draft
from verlc.compose.interpolate import ABSENT, Interpolator, ResolutionError
from verlc.compose.search import ConfigFile, SearchPath
from verlc.compose.tree import raw_at
from verlc.compose.words import Parsed
from verlc.read.flags import INVALID_FLAG, Flag
from verlc.suggest import closest
from verlc.unknown import is_unknown


def report_unseen(draft: Draft, search: SearchPath, consequence: str) -> None:
    place, position = search.unseen[0]
    if place.startswith("pkg://"):
        cause, remedy = "is a Python package, which verlc does not import", "name its folder with `file://` instead"
    elif is_unknown(place):
        cause, remedy = "depends on a value that is not known", "give the variable with `--env NAME=VALUE`"
    else:
        cause, remedy = "is not on this machine", "run verlc where the folder is, or give its YAML as the input"
    draft.report(CONFIG_UNSEEN, position, f"the config path `{place}` {cause}, so {consequence}", help=remedy)


def search_from_document(draft: Draft, search: SearchPath, flags: Mapping[str, Flag]) -> None:
    """Search the document's own folder, and then the stock configs."""
    assert draft.launch.document is not None
    for name in flags.keys() & {"--config-name", "--config-path"}:
        message = f"`{name}` names another primary config than the input, which has a defaults list"
        draft.report(INVALID_FLAG, flags[name].word.position, message, help="give one or the other")
    search.skipped = Path(posixpath.normpath(Path(draft.launch.document.name).absolute()))
    search.add(str(search.skipped.parent), None)
    search.add_stock()
    _add_config_dir(search, flags)


def primary_from_flags(draft: Draft, search: SearchPath, flags: Mapping[str, Flag]) -> ConfigFile | None:
    overlay = draft.profile.overlay("compose")
    if not _add_config_path(draft, search, flags.get("--config-path")):
        return None
    _add_config_dir(search, flags)
    flag = flags.get("--config-name")
    name, position = (flag.value, flag.word.position) if flag else (overlay["primary"], None)
    if is_unknown(name):
        message = "the config's name is not known, so only the syntax of the overrides was checked"
        draft.report(CONFIG_UNSEEN, position, message, help="give the variable with `--env NAME=VALUE`")
        return None
    if primary := search.load(name):
        return primary._replace(name=name.removesuffix(".yaml"))
    if search.has_stock and (engine := overlay["dumps"].get(name.removesuffix(".yaml"))):
        return ConfigFile(
            name, None, {"defaults": [overlay["primary"], {f"override {overlay['engine_group']}": engine}]}
        )
    if search.unseen:
        report_unseen(draft, search, "only the syntax of the overrides was checked")
        return None
    guess = closest(name.removesuffix(".yaml"), search.options(""))
    remedy = f"did you mean `{guess}`?" if guess else "name the folder of your own config with `--config-path`"
    if name.endswith(".yml"):
        remedy = "Hydra reads only files that end in `.yaml`"
    position = position or flags["--config-path"].word.position
    draft.report(CONFIG_NOT_FOUND, position, f"there is no config `{name}`", ["config-name"], remedy)
    return None


def _add_config_dir(search: SearchPath, flags: Mapping[str, Flag]) -> None:
    if flag := flags.get("--config-dir"):
        search.add(flag.value, flag.word.position)


def _add_config_path(draft: Draft, search: SearchPath, flag: Flag | None) -> bool:
    stock = draft.profile.overlay("compose")["config_folder"]
    if flag is None:
        search.add(stock, None)
        return True
    place, position = flag.value, flag.word.position
    if place.endswith((".yaml", ".yml")):
        remedy = "give the folder here, and the file with `--config-name`"
        draft.report(INVALID_FLAG, position, "`--config-path` names a file", ["config-path"], remedy)
        return False
    start = posixpath.dirname(stock)
    is_relative = not place.startswith(("/", "pkg://", "__UNKNOWN_"))
    search.add(posixpath.join(start, place) if is_relative else place, position)
    if not search.unseen:
        return True
    if is_relative and not is_unknown(place) and os.path.isdir(Path(draft.launch.directory, start)):  # noqa: PTH112
        message = f"there is no folder `{place}` in `{start}`, where a relative `--config-path` starts"
        draft.report(CONFIG_NOT_FOUND, position, message, ["config-path"], "give an absolute path, such as `$PWD/...`")
    else:
        report_unseen(draft, search, "only the syntax of the overrides was checked")
    return False


def extend_search_path(draft: Draft, search: SearchPath, primary: ConfigFile, words: Sequence[Parsed]) -> None:
    """Add `hydra.searchpath`: the first word that sets it, or else the primary config's."""
    word = next((p for p in words if p.override.key == "hydra.searchpath" and p.override.action == "set"), None)
    if word:
        places, position = word.override.value, word.word.position
    elif raw_at(primary.data, ("hydra", "searchpath")) in (ABSENT, None):
        return
    else:
        position = (primary.positions or {}).get("hydra.searchpath")  # type: ignore[assignment]
        scope = Interpolator(dict(primary.data), draft.functions)
        try:
            places = scope.plain(scope.select("hydra.searchpath"))
        except ResolutionError:
            places = None
    if isinstance(places, str) and is_unknown(places):
        places = [places]
    if not (isinstance(places, list) and all(isinstance(place, str) for place in places)):
        remedy = "write it as `[pkg://package.name]` or `[file:///folder]`"
        draft.report(
            DEFAULTS_LIST, position, "`hydra.searchpath` must be a list of places", ["hydra.searchpath"], remedy
        )
        return
    for place in places:
        search.add(place, position)
