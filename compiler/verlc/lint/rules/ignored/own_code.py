"""A job's own code: a fork's edits, its own entry point, and the plug-ins that it names."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from verlc.core.caching import per_run
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.frontend.cluster_paths import local_file
from verlc.frontend.file_kinds import YAML_SUFFIXES
from verlc.upstream.compose.entries import find_entry
from verlc.upstream.compose.project_code import imports_in, modules_by_folder
from verlc.upstream.compose.sys_path import file_under, module_file, sys_path_of
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

MAX_FILES = 3_000

_CLASS_PATH = r"""(?:_target_|class_name)["']?\s*:\s*["']?([\w.]+)"""


class OwnCode:
    """`plugins_for` is a key: the plug-ins that receive its section count too."""

    def __init__(self, config: Config, plugins_for: str | None = None, *, whole_project: bool = False) -> None:
        self._config, self._key, self._whole_project = config, plugins_for, whole_project
        self._roots = sys_path_of(config.launch, config.profile)

    @property
    def is_available(self) -> bool:
        profile = self._config.profile
        return self._files is not None and not (profile.base and profile.root is None)

    def uses(self, name: str) -> bool:
        """Whether the name occurs as an attribute, a string or a call."""
        if _using(self._files or frozenset(), name):
            return True
        profile = self._config.profile
        if not (profile.base and profile.root):
            return False
        files = _files_under(profile.root / "verl")
        if files is None or any(_is_edited(file, profile.root, profile.base) for file in _using(files, name)):
            return True
        imported = _imported_by_fork(files, profile.root, profile.base)
        return imported is None or bool(_using(imported, name))

    def files_with(self, text: str) -> list[Path]:
        """Those of the fork's changed files and of the job's others that hold the text."""
        base, root = self._config.profile.base, self._config.profile.root
        in_fork = _holding(_files_under(root / "verl") or frozenset(), text) if base and root else ()
        edited = {file for file in in_fork if base and root and _is_edited(file, root, base)}
        return sorted(edited.union(_holding(self._files or frozenset(self.imported_files()), text)))

    def imported_files(self) -> list[Path]:
        """Those that are sure to run, which the rest of their packages are not."""
        found = dict.fromkeys(filter(None, self._starts))
        waiting = list(found)
        while waiting and len(found) < MAX_FILES:
            new = dict.fromkeys(file for file in _imports_of(waiting.pop(), self._roots) if file not in found)
            found |= new
            waiting += new
        return list(found)

    @cached_property
    def _starts(self) -> list[Path | None]:
        entry = self._entry_files() if self._config.role != "trainer" else ()
        return [*entry, *(self._plugin_files(self._key) if self._key else ())]

    @cached_property
    def _files(self) -> frozenset[Path] | None:
        """None if some of it is not on this machine, or there is too much to search."""
        if None in self._starts:
            return None
        reached = _with_imports(frozenset(filter(None, self._starts)), self._roots)
        beside = list(self._beside_document())
        if reached is None or None in beside:
            return None
        # `_using` finds the same set in its cache at once, where a copy would be hashed again.
        return reached.union(*filter(None, beside)) if beside else reached

    def _entry_files(self) -> Iterator[Path | None]:
        launch = self._config.launch
        entry = find_entry(launch, self._config.profile)
        if entry and entry.files:
            yield from entry.files
            # A fork that has renamed its `trainer` folder makes no profile, so all of its package is its own.
            if launch.module.startswith("verl.") and not self._config.profile.root:
                yield module_file(self._roots, "verl")
        elif not launch.module.startswith("verl."):
            yield None

    def _beside_document(self) -> Iterator[frozenset[Path] | None]:
        """Nothing says which module will load a standalone file."""
        launch = self._config.launch
        if launch.document is None:
            return
        file = Path(launch.document.name).absolute()
        yield from map(_files_in, file.parents[:2])
        if self._whole_project:
            yield from (_files_under(Path(root)) for root in launch.sys_path if file.is_relative_to(root))

    def _plugin_files(self, read: str) -> Iterator[Path | None]:
        config = self._config
        plugins = config.profile.overlay("faults").get("plugins", {})
        names = [config.launch.environment.variables.get(variable) for variable in plugins.get("variables", ())]
        names += [config.get(key) for key, sees in plugins.get("keys", {}).items() if read.startswith(sees)]
        for name in filter(None, names):
            for each in name if isinstance(name, list) else str(name).split(","):
                yield from self._located(str(each).strip())

    def _located(self, name: str) -> Iterator[Path | None]:
        """The code behind a file's path, a module's or class's dotted name, or a YAML file that lists classes."""
        name = name.removeprefix("file://")
        if name.endswith((".py", *YAML_SUFFIXES)):
            name = str(file_under(self._roots, name) or local_file(self._config.launch, name) or name)
        if name.endswith(".py"):
            yield file_under(self._roots, name)
        elif name.endswith(YAML_SUFFIXES):
            listing = file_under(self._roots, name)
            classes = re.findall(_CLASS_PATH, _text(listing)) if listing else []
            yield from (file for found in classes for file in self._located(found)) if listing else [None]
        elif not (dotted := name.removeprefix("pkg://").replace("/", ".")).startswith("verl."):
            yield module_file(self._roots, dotted) or module_file(self._roots, dotted.rpartition(".")[0])


@per_run
def _holding(files: frozenset[Path], text: str) -> list[Path]:
    return [file for file in files if text in _text(file)]


@per_run
def _using(files: frozenset[Path], name: str) -> list[Path]:
    use = re.compile(rf"""[."']{re.escape(name)}\b|\b{re.escape(name)}\(""")
    return [file for file in files if name in _text(file) and use.search(_text(file))]


@per_run
def _with_imports(starts: frozenset[Path], roots: tuple[str, ...]) -> frozenset[Path] | None:
    """The files, the rest of each one's package, and whatever those import from the project."""
    found, pending = set(starts), list(starts)
    for start in starts:
        # A package that also holds the scripts is among the roots itself.
        is_loose = not any(start.parent.parent.is_relative_to(root) for root in roots)
        package = _files_in(start.parent) if is_loose else _files_under(start.parent)
        if package is None:
            return None
        pending += package - found
        found |= package
    while pending:
        if len(found) > MAX_FILES:
            return None
        imported = set(_imports_of(pending.pop(), roots)) - found
        pending += imported
        found |= imported
    return frozenset(found)


@per_run
def _imported_by_fork(files: frozenset[Path], root: Path, base: Profile) -> frozenset[Path] | None:
    """The project's other packages that a fork's edits import, such as its environments."""
    starts: set[Path] = set()
    for file in files:
        outside = {each for each in _imports_of(file, (str(root),)) if not each.is_relative_to(root / "verl")}
        starts |= outside if outside and _is_edited(file, root, base) else set()
    return _with_imports(frozenset(starts), (str(root),))


_module_file = per_run(module_file)


@per_run
def _imports_in(file: Path) -> list[tuple[str, str]]:
    return imports_in(_text(file))


def _imports_of(file: Path, roots: tuple[str, ...]) -> Iterator[Path]:
    for module, member in _imports_in(file):
        name = module.lstrip(".")
        levels = len(module) - len(name)
        if levels > len(file.parents) or (not levels and name.partition(".")[0] == "verl"):
            continue
        places = (str(file.parents[levels - 1]),) if levels else (*roots, str(file.parent))
        for each in (name, f"{name}.{member}".lstrip(".")):
            # One place at a time, since scripts in different folders share most of their places.
            yield from islice(filter(None, (_module_file((place,), each) for place in places)), 1)


@per_run
def _files_in(folder: Path) -> frozenset[Path]:
    return frozenset(islice(folder.glob("*.py"), MAX_FILES))


@per_run
def _files_under(top: Path) -> frozenset[Path] | None:
    """Without a copy of upstream's package further down. None if there are too many."""
    found: list[Path] = []
    for count, files in enumerate(modules_by_folder(top, "verl")):
        found += files
        if max(count, len(found)) > MAX_FILES:
            return None
    return frozenset(found)


def _is_edited(file: Path, root: Path, base: Profile) -> bool:
    from verlc.upstream.profiles.functions import edited_digest  # Only a fork needs it.

    return edited_digest(root, file.relative_to(root).as_posix(), base) is not None


@per_run
def _text(file: Path) -> str:
    try:
        return Source.read(file).text if file.is_file() else ""
    except (InputError, OSError):
        return ""
