"""Finding a `verl` package on this machine, vendored in the project or installed. Both systems use that name."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from verlc.detect.choice import Choice
from verlc.errors import InputError
from verlc.launch import Launch
from verlc.memo import per_run
from verlc.profiles.profile import System
from verlc.project import Project, shown, text_of
from verlc.unknown import is_unknown

_SEARCH_DEPTH = 4
_MOST_FOLDERS = 3000
_NEVER_SOURCE = {"node_modules", "site-packages", "__pycache__", "build", "wandb", "checkpoints", "outputs"}


def vendored(system: System, launch: Launch, project: Project) -> Choice | None:
    """The package that Python would import, or else the one nearest to the input."""
    # The script's own folder outranks the working directory, unless the script itself goes elsewhere.
    moved = [Path(launch.directory)] if launch.directory != str(Path.cwd()) else []
    direct = [*moved, *map(Path, python_path(launch)), *project.folders]
    return _choice(system, direct, "vendored") or _choice(system, _nearest_first(project), "vendored")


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
    trainer = root / "verl" / "trainer"
    if os.path.isfile(trainer / "config" / "ppo_trainer.yaml"):
        return "verl"
    return "easyr1" if os.path.isfile(trainer / "config.py") else None


def _choice(system: System, roots: Iterable[Path], how: str) -> Choice | None:
    root = next((root for root in roots if system_in(root) == system), None)
    if root is None:
        return None
    from verlc.profiles.forks import profile_of_tree

    try:
        profile = profile_of_tree(root)
    except InputError as error:
        raise UnreadableTreeError(root, error) from None
    return Choice(profile, f"read from the package {how} at {shown(root / 'verl')}", tree=str(root))


class UnreadableTreeError(Exception):
    """The package that the launch would run is in sight, and none of its keys can be read."""

    def __init__(self, root: Path, cause: InputError) -> None:
        super().__init__(f"the package at {shown(root / 'verl')} cannot be read ({cause.message})")


def _nearest_first(project: Project) -> list[Path]:
    def distance(root: Path) -> tuple[int, int]:
        return next(up for up, folder in enumerate(project.folders) if root.is_relative_to(folder)), len(root.parts)

    return sorted(_trees_below(project.root), key=distance)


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
            from urllib.parse import unquote, urlsplit

            if str(url).startswith("file:"):
                yield Path(unquote(urlsplit(url).path))
