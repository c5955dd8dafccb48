"""Finding a `verl` package on this machine, vendored in the project or installed. Both systems use that name."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from verlc.core.caching import per_run
from verlc.core.errors import InputError
from verlc.core.trees import ABSENT
from verlc.core.unknown import is_unknown
from verlc.frontend.cluster_paths import mapped
from verlc.frontend.launch import Launch
from verlc.frontend.project import Project, shown, text_of
from verlc.upstream.catalog import default_value
from verlc.upstream.compose.sys_path import module_file
from verlc.upstream.detect.choice import Choice
from verlc.upstream.profiles import Profile, newest_profiles
from verlc.upstream.profiles.release import System
from verlc.upstream.profiles.tree import is_tree

_SEARCH_DEPTH = 4
_COPIES_NAMED = 3
_MOST_FOLDERS = 3000
_NEVER_SOURCE = {"node_modules", "site-packages", "__pycache__", "build", "wandb", "checkpoints", "outputs"}


def vendored(system: System, launch: Launch, project: Project) -> Choice | None:
    """The package that Python would import, or else the one nearest to the input. Among equals it is a guess."""
    # The script's own folder outranks the working directory, unless the script itself goes elsewhere.
    moved = [mapped(launch, ".") or Path(launch.directory)] if launch.directory != str(Path.cwd()) else []
    direct = [*moved, *map(Path, python_path(launch)), *project.folders]
    if in_reach := _copies(system, direct):
        return _choice(in_reach[0], "vendored", in_reach[1:])
    below = sorted(_trees_below(project.root), key=lambda root: (_distance(root, project), len(root.parts)))
    copies = _copies(system, below)
    if len(copies) < 2:
        return _choice(copies[0], "vendored") if copies else None
    editable = {os.path.realpath(root) for root in _installed_roots(site_folders(project))}
    nearest = [root for root in copies if _distance(root, project) == _distance(copies[0], project)]
    likely = [root for root in copies if os.path.realpath(root) in editable] or nearest
    best, *rest = sorted(likely, key=lambda root: _missing_keys(root, launch))
    choice = _choice(best, "vendored", [root for root in copies if root != best])
    if rivals := [root for root in rest if (other := _readable(root)) and other.identity != choice.profile.identity]:
        guess = f"a guess: {choice.reason}"
        return choice._replace(reason=guess, guessed=True, other_candidates=tuple(map(shown, rivals)))
    return choice


def holding(module: str, project: Project) -> list[str]:
    """The folders in the project whose `verl` package has this module, though it may have no `trainer` folder."""
    return [str(root) for root in _trees_below(project.root) if module_file((str(root),), module)]


def _copies(system: System, roots: Iterable[Path]) -> list[Path]:
    """A link to a package is no second copy of it."""
    copies: dict[str, Path] = {}
    for root in (root for root in roots if _system_in(root) == system):
        copies.setdefault(os.path.realpath(root / "verl"), root)
    return list(copies.values())


def _profile(root: Path) -> Profile:
    from verlc.upstream.profiles.forks import profile_of_tree  # Hashing takes milliseconds to load.

    try:
        return profile_of_tree(root)
    except InputError as error:
        raise UnreadableTreeError(f"the package at {shown(root / 'verl')} cannot be read ({error.message})") from None


def _readable(root: Path) -> Profile | None:
    try:
        return _profile(root)
    except UnreadableTreeError:
        return None


def _missing_keys(root: Path, launch: Launch) -> float:
    """How many of the launch's keys a copy lacks."""
    if (profile := _readable(root)) is None:
        return float("inf")
    keys = (word.text.partition("=")[0] for word in launch.words if word.text[:1].isalpha())
    return sum(default_value(profile, key) is ABSENT for key in keys)


def installed(system: System, project: Project) -> Choice | None:
    roots = _installed_roots(site_folders(project))
    return next((_choice(root, "installed") for root in roots if _system_in(root) == system), None)


def python_path(launch: Launch) -> list[str]:
    """The folders that the launch's PYTHONPATH names."""
    parts = launch.environment.variables.get("PYTHONPATH", "").split(":")
    folders = (os.path.normpath(Path(launch.directory, part)) for part in parts if part)
    return [str(mapped(launch, folder) or folder) for folder in folders if not is_unknown(folder)]


def site_folders(project: Project) -> tuple[Path, ...]:
    """Where packages are installed: in the active environment, the project's own, and verlc's."""
    active = [Path(folder) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (folder := os.environ.get(name))]
    own = [folder / name for folder in project.folders for name in (".venv", "venv")]
    found = (site for environment in (*active, *own) for site in _sites_in(environment))
    return tuple(dict.fromkeys([*found, *(Path(folder) for folder in sys.path if folder)]))


def _system_in(root: Path) -> System | None:
    candidates = newest_profiles() if is_tree(root) else ()
    return next((p.system for p in candidates if os.path.isfile(root / p.release["detect"]["package_file"])), None)


def _choice(root: Path, how: str, others: Sequence[Path] = ()) -> Choice:
    reason = f"read from the package {how} at {shown(root / 'verl')}"
    if others:
        more = f" or {len(others) - _COPIES_NAMED} more" * (len(others) > _COPIES_NAMED)
        reason += f", and not from {' or '.join(shown(other / 'verl') for other in others[:_COPIES_NAMED])}{more}"
    return Choice(_profile(root), reason, tree=str(root))


class UnreadableTreeError(Exception):
    """The package that the launch would run is on this machine, and none of its keys can be read."""


def _distance(root: Path, project: Project) -> int:
    """How far above the input the folder is that holds both."""
    return next(up for up, folder in enumerate(project.folders) if root.is_relative_to(folder))


@per_run
def _trees_below(top: Path) -> list[Path]:
    # A home folder is no project, and what lies deep in it has nothing to do with this script.
    depth = 1 if top in (Path(top.anchor), Path(os.path.expanduser("~"))) else _SEARCH_DEPTH
    trees, level, seen = [], [top], 0
    for _ in range(depth):
        level = [child for folder in level for child in _subfolders(folder)][: _MOST_FOLDERS - seen]
        seen += len(level)
        trees += [folder for folder in level if os.path.isdir(folder / "verl")]
    return trees


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as listing:
            names = [entry.name for entry in listing if entry.is_dir()]
    except OSError:
        return []
    return [folder / name for name in sorted(names) if not name.startswith(".") and name not in _NEVER_SOURCE]


@per_run
def _sites_in(environment: Path) -> list[Path]:
    return [folder / "site-packages" for folder in _subfolders(environment / "lib") if folder.name.startswith("python")]


@per_run
def distributions(site: Path) -> list[Path]:
    """The `verl` distribution's metadata folders."""
    return [folder for folder in _subfolders(site) if folder.name.startswith("verl-") and folder.suffix == ".dist-info"]


def _installed_roots(sites: Iterable[Path]) -> Iterator[Path]:
    for site in sites:
        yield site
        for metadata in distributions(site):
            # An editable install records where its source is.
            try:
                url = json.loads(text_of(metadata / "direct_url.json"))["url"]
            except (ValueError, KeyError, TypeError):
                continue
            if str(url).startswith("file:"):
                yield Path(unquote(urlsplit(url).path))
