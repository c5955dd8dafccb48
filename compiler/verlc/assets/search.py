"""Finding the files that a job names, on this machine and without a download."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from verlc.assets.names import is_hub_id
from verlc.assets.reading import CannotTellError, read_head
from verlc.core.caching import per_run
from verlc.core.unknown import is_unknown

MODEL_CONFIG = "config.json"
# Where the Hugging Face cache lies under each variable's folder. The first variable that is set decides.
_CACHE_UNDER = {"HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": "", "HF_HOME": "hub", "XDG_CACHE_HOME": "huggingface/hub"}
LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_PROJECT_FILES = (*LOCK_FILES, "pyproject.toml", "Dockerfile")
_LISTS = ("requirements", "constraints", "environment")
_DEFAULT_CACHE = "~/.cache/huggingface/hub"


class FileSearch(NamedTuple):
    """The defaults suit a job that starts in the working directory, with verlc's own variables."""

    directory: str = ""
    """Where the job starts."""
    other_folders: Sequence[str] = ()
    """Where else people might start it."""
    variables: Mapping[str, str] = {}
    """Those that the job sets."""
    mapped: Callable[[str], Path | None] = lambda _: None
    """Where the user says that a path on the cluster is here."""
    models: dict[tuple[str, str, bool], Path | None] | None = None
    """Where to keep what `find_model` has found, if the disk will not change meanwhile."""

    def candidates(self, path: object) -> list[Path]:
        """Where a path could be. A leading `~` is left alone, since the job may run as another user."""
        if not isinstance(path, str) or not path or is_unknown(path) or "://" in path or path.startswith("~"):
            return []
        if own := self.mapped(path):
            return [own]
        if path.startswith("/"):
            return [Path(path)]
        if is_unknown(self.directory) or not os.path.isdir(self.directory or os.curdir):
            return []
        return [Path(folder, path) for folder in dict.fromkeys([self.directory, *self.other_folders])]

    def find(self, path: object) -> Path | None:
        return next(filter(os.path.exists, self.candidates(path)), None)

    def find_model(self, name: object, marker: str = MODEL_CONFIG, *, any_revision: bool = False) -> Path | None:
        """A model's or adapter's folder: the path itself, or a snapshot in the hub's cache that holds `marker`."""
        if not isinstance(name, str):
            return None
        known = {} if self.models is None else self.models
        if (asked := (name, marker, any_revision)) not in known:
            known[asked] = self._find_model(*asked)
        return known[asked]

    def _find_model(self, name: str, marker: str, any_revision: bool) -> Path | None:
        if (folder := self.find(name)) or not is_hub_id(name):
            return folder
        places = (f"{cache}/models--{name.replace('/', '--')}" for cache in self._hub_caches())
        repositories = map(Path, filter(os.path.isdir, places))
        snapshots = (snapshot for repository in repositories for snapshot in _snapshots(repository, any_revision))
        return next((snapshot for snapshot in snapshots if os.path.isfile(snapshot / marker)), None)

    def _hub_caches(self) -> Iterator[str]:
        """The job's own cache first, then that of whoever runs verlc."""
        for variables in (self.variables, os.environ):
            chosen = (f"{variables[name]}/{rest}" for name, rest in _CACHE_UNDER.items() if variables.get(name))
            folder = os.path.expanduser(next(chosen, _DEFAULT_CACHE).replace("\0", ""))
            yield os.path.join(self.directory, folder)  # noqa: PTH118 (pathlib is slow, and each job asks)


@per_run
def requirement_files(folder: Path) -> list[Path]:
    """Those that may say which versions of its libraries a project runs with."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 (names only)
    except OSError:
        return []
    if "verl" in names:  # The lists beside upstream's package are its own, for several kinds of machine.
        return [folder / name for name in names if name in LOCK_FILES]
    lists = (name for name in names if name.startswith(_LISTS) and name.endswith((".txt", ".yml", ".yaml")))
    return [folder / name for name in (*(name for name in names if name in _PROJECT_FILES), *lists)]


def _snapshots(repository: Path, any_revision: bool) -> list[Path]:
    """That of the main branch comes first."""
    try:
        revision = read_head(repository / "refs/main", 100).strip()
    except (CannotTellError, OSError):
        revision = b""
    main = [repository / "snapshots" / revision.decode()] if revision.isalnum() else []
    return main + (sorted(repository.glob("snapshots/*")) if any_revision and os.path.isdir(repository) else [])
