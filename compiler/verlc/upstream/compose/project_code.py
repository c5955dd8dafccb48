"""What a project's code adds to OmegaConf and Hydra. A search of it is slow, so that waits until one is needed."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from verlc.core.caching import per_run
from verlc.frontend.launch import Launch
from verlc.frontend.project import text_of
from verlc.upstream.compose.entry import EntryPoint
from verlc.upstream.compose.sys_path import folder_under, module_file, sys_path_of
from verlc.upstream.profiles import Profile

MAX_FILES = 5_000

_RESOLVER = r"""register_(?:new_)?resolver\(\s*(?:name\s*=\s*)?(?:["']([\w.-]+)["']\s*,)?"""
_ASSIGNMENT = r"(?m)^[ \t]*(?:self\.)?\w*(?:config|cfg)\.([\w.]+) *[-+*/]{0,2}=(?!=)"
_IMPORT = r"(?m)^\s*(?:from\s+([\w.]+)\s+import\s+\(?\s*(\w*)|import\s+([\w.]+))"


def registers_resolver(launch: Launch, profile: Profile, entry: EntryPoint, name: str) -> bool:
    """A registration under a computed name could be of any."""
    names = {found for place in _places(launch, profile, entry) for found in _registrations(place)[0]}
    return name in names or "" in names


def stores_configs(launch: Launch, profile: Profile, entry: EntryPoint) -> bool:
    has_plugins = folder_under(sys_path_of(launch, profile), "hydra_plugins") is not None
    return has_plugins or any(_registrations(place)[1] for place in _places(launch, profile, entry))


def assigned_keys(entry: EntryPoint) -> set[str]:
    """The keys that the user's entry module sets itself, so that their values in the config are not the last word."""
    return {key for file in entry.files for key in _assignments(file)}


def is_named_nearby(file: Path, name: str) -> bool:
    """Whether Python code beside a config file, or one folder up, uses a key's name."""
    return any(name in _names_in(folder) for folder in file.absolute().parents[:2])


def imports_in(code: str) -> list[tuple[str, str]]:
    """Each imported module as it is written, with the first name that is taken from it, if any."""
    return [(package or module, member) for package, member, module in re.findall(_IMPORT, code)]


def modules_by_folder(top: Path, *skipped: str) -> Iterator[list[Path]]:
    """The Python files of each folder that an import could reach."""
    skipped += ("venv", "node_modules")
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if name.isidentifier() and name not in skipped)
        yield [Path(folder, name) for name in files if name.endswith(".py")]


def _places(launch: Launch, profile: Profile, entry: EntryPoint) -> set[Path]:
    """The entry's modules, the packages that they are in or import, and a fork's package."""
    sys_path = sys_path_of(launch, profile)
    places = {*entry.files, *([profile.root / "verl"] if profile.root else [])}
    if launch.document:
        # Nothing says which module will load the file, so any of its project's may.
        file = Path(launch.document.name).absolute()
        places.update(Path(root) for root in launch.sys_path if file.is_relative_to(root))
    for file in entry.files:
        packages = [file.relative_to(root).parts[0] for root in sys_path if file.is_relative_to(root)][:1]
        packages += [module.partition(".")[0] for module, _ in imports_in(text_of(file))]
        for name in set(packages) - {"verl", ""}:
            near = (*sys_path, str(file.parent))
            places.update(filter(None, [folder_under(near, name) or module_file(near, name)]))
    return places


@per_run
def _registrations(place: Path) -> tuple[frozenset[str], bool]:
    """The resolvers' names, and whether the ConfigStore is used."""
    names, stores = set[str](), False
    for text in map(text_of, islice(_python_files(place), MAX_FILES)):
        names.update(re.findall(_RESOLVER, text) if "_resolver(" in text else ())
        stores |= "ConfigStore" in text
    return frozenset(names), stores


@per_run
def _assignments(file: Path) -> list[str]:
    return re.findall(_ASSIGNMENT, text_of(file))


@per_run
def _names_in(folder: Path) -> frozenset[str]:
    files = islice(folder.glob("*.py"), 100)
    return frozenset(name for file in files for name in re.findall(r"""(?<=[."'])\w+""", text_of(file)))


def _python_files(place: Path) -> Iterator[Path]:
    if place.suffix == ".py":
        yield place
    for files in islice(modules_by_folder(place), MAX_FILES):
        yield from files
