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
from verlc.frontend.launch import Launch
from verlc.frontend.project import Project, shown, text_of
from verlc.upstream.catalog import default_value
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
    moved = [Path(launch.directory)] if launch.directory != str(Path.cwd()) else []
    direct = [*moved, *map(Path, python_path(launch)), *project.folders]
    if in_reach := _copies(system, direct):
        return _choice(system, in_reach, "vendored", others=in_reach[1:])
    copies = _copies(system, _nearest_first(project))
    if len(copies) < 2:
        return _choice(system, copies, "vendored")
    editable = {os.path.realpath(root) for root in _installed_roots(site_folders(project))}
    nearest = [root for root in copies if _distance(root, project) == _distance(copies[0], project)]
    likely = [root for root in copies if os.path.realpath(root) in editable] or nearest
    likely.sort(key=lambda root: _missing_keys(root, launch))
    choice = _choice(system, likely, "vendored", others=[root for root in copies if root != likely[0]])
    assert choice is not None
    other_candidates = [
        shown(root) for root in likely[1:] if (other := _readable(root)) and other.identity != choice.profile.identity
    ]
    return (
        choice._replace(reason=f"a guess: {choice.reason}", guessed=True, other_candidates=tuple(other_candidates))
        if other_candidates
        else choice
    )


def _copies(system: System, roots: Iterable[Path]) -> list[Path]:
    """A link to a package is no second copy of it."""
    copies: dict[str, Path] = {}
    for root in (root for root in roots if system_in(root) == system):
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
    return _choice(system, _installed_roots(site_folders(project)), "installed")


def python_path(launch: Launch) -> list[str]:
    """The folders that the launch's PYTHONPATH names."""
    parts = launch.environment.variables.get("PYTHONPATH", "").split(":")
    folders = (os.path.normpath(Path(launch.directory, part)) for part in parts if part)
    return [folder for folder in folders if not is_unknown(folder)]


def site_folders(project: Project) -> tuple[Path, ...]:
    """Where packages are installed: in the active environment, the project's own, and verlc's."""
    active = (os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    environments = (
        *map(Path, filter(None, active)),
        *(f / name for f in project.folders for name in (".venv", "venv")),
    )
    found = (site for environment in environments for site in _sites_in(environment))
    return tuple(dict.fromkeys([*found, *(Path(folder) for folder in sys.path if folder)]))


def system_in(root: Path) -> System | None:
    candidates = newest_profiles() if is_tree(root) else ()
    return next((p.system for p in candidates if os.path.isfile(root / p.release["detect"]["package_file"])), None)


def _choice(system: System, roots: Iterable[Path], how: str, others: Sequence[Path] = ()) -> Choice | None:
    root = next((root for root in roots if system_in(root) == system), None)
    if root is None:
        return None
    reason = f"read from the package {how} at {shown(root / 'verl')}"
    if others:
        more = f" or {len(others) - _COPIES_NAMED} more" * (len(others) > _COPIES_NAMED)
        reason += f", and not from {' or '.join(shown(other / 'verl') for other in others[:_COPIES_NAMED])}{more}"
    return Choice(_profile(root), reason, tree=str(root))


class UnreadableTreeError(Exception):
    """The package that the launch would run is on this machine, and none of its keys can be read."""


def _nearest_first(project: Project) -> list[Path]:
    return sorted(_trees_below(project.root), key=lambda root: (_distance(root, project), len(root.parts)))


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
        trees += [folder for folder in level if os.path.isdir(folder / "verl") and system_in(folder)]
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
