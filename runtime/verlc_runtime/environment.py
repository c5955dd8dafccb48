"""What is installed, found without importing it."""

import platform
import re
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from verlc import __version__
from verlc.errors import MissingExtraError, VerlcError

# The `train` extra, with the oldest version of each package that works.
TRAIN_EXTRA = {
    "torch": "2.6",
    "transformers": "5",
    "peft": "0.18",
    "safetensors": "0.4",
    "pyarrow": "16",
    "rich": "13",
}
INSTALL_TRAIN_EXTRA = "run `pip install '.[train]'` in a clone of verlc"


@dataclass(frozen=True)
class Package:
    name: str
    version: str | None
    minimum: str

    @property
    def usable(self) -> bool:
        return self.version is not None and _release(self.version) >= _release(self.minimum)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def find_package(name: str) -> Package:
    try:
        version = metadata.version(name) if find_spec(name) else None
    except ImportError:
        version = None
    return Package(name, version, TRAIN_EXTRA[name])


def require(purpose: str, *names: str) -> None:
    for package in map(find_package, names):
        if package.version is None:
            raise MissingExtraError(purpose, package.name, "train")
        if not package.usable:
            raise VerlcError(
                f"{purpose} needs {package.name} {package.minimum} or newer, but {package.version} is installed",
                INSTALL_TRAIN_EXTRA,
            )


def describe_environment() -> dict[str, str | None]:
    versions = {name: find_package(name).version for name in TRAIN_EXTRA}
    return {"verlc": __version__, "python": platform.python_version(), "platform": platform.platform(), **versions}
