"""Importing a user's function or class, and pointing at the line where it fails."""

import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from verlc.core.errors import InputError, VerlcError
from verlc.core.suggest import closest
from verlc_runtime.failures import cause, is_out_of_memory
from verlc_runtime.identity import file_digest
from verlc_runtime.interrupts import keeping_handlers, raise_if_interrupted

REWARD = "reward.function"
INSTALL_VERL = "pip install codetiming orjson ray tensordict && pip install --no-deps verl"
_VERL_AND_ITS_IMPORTS = ("verl", "codetiming", "orjson", "ray", "tensordict")


@dataclass(frozen=True)
class UserFunction:
    name: str
    call: Callable[..., Any]
    module: ModuleType
    file: Path | None
    reference: str
    source: bytes | None
    """A file's text as it was loaded, so that an edit during the run does not reach a worker."""
    home: Path

    def __str__(self) -> str:
        code = getattr(inspect.unwrap(self.call), "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else self.file or self.module.__name__
        return f"{place}: `{self.name}`"

    @property
    def identity(self) -> dict[str, str | None]:
        if self.source is not None:
            return {"function": self.reference, "sha256": hashlib.sha256(self.source).hexdigest()}
        is_file = self.file and self.file.is_file()
        return {"function": self.reference, "sha256": file_digest(self.file) if self.file and is_file else None}

    @contextmanager
    def running(self, label: str, remedy: str = "correct it") -> Iterator[None]:
        """For calls of it. `label` says what it is called on."""
        try:
            with user_code(self.file):
                yield
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            raise self.failure(error, label, install_remedy(error) or remedy) from error

    def failure(
        self, error: BaseException, label: str, remedy: str = "make it give a score for any response"
    ) -> VerlcError:
        if isinstance(error, VerlcError):
            return VerlcError(f"{label}: {error.message}", error.remedy)
        place = _failing_line(error, self.file)
        who = f"{place}: `{self.name}`" if place else self
        return VerlcError(f"{who} failed on {label}: {cause(error)}", remedy)


def load_function(reference: str, source: bytes | None = None, key: str = REWARD) -> UserFunction:
    """`key` is the recipe's key that names it."""
    return function_in(*load_module(reference.rpartition(":")[0], source, key), reference)


def load_module(location: str, source: bytes | None, key: str) -> tuple[ModuleType, bytes | None]:
    """With its text, if it is a file."""
    if location.startswith("pkg://"):
        return _import_package(location, key), source
    path = Path(location).expanduser()
    source = source or _read(path, key)
    return _import_file(path, source, key), source


def function_in(module: ModuleType, source: bytes | None, reference: str) -> UserFunction:
    location, name = reference.rsplit(":", 1)
    function = getattr(module, name, None)
    if not callable(function):
        defined = [each for each, value in vars(module).items() if inspect.isfunction(value) or _is_its(value, module)]
        guess = closest(name, defined)
        remedy = f"did you mean `{guess}`?" if guess else f"its functions are: {', '.join(defined) or 'none'}"
        raise InputError(f"{location} has no function `{name}`", remedy)
    file = getattr(module, "__file__", None)
    return UserFunction(name, function, module, Path(file) if file else None, reference, source, Path.cwd())


def _is_its(value: object, module: ModuleType) -> bool:
    return inspect.isclass(value) and value.__module__ == module.__name__


def install_remedy(error: BaseException) -> str | None:
    if not isinstance(error, ImportError):
        return None
    if error.name in _VERL_AND_ITS_IMPORTS and isinstance(error, ModuleNotFoundError):
        return f"install verl without its GPU dependencies: {INSTALL_VERL}"
    if str(error.name).partition(".")[0] == "verl":
        return (
            "install the verl that this code was written for: pip install --no-deps verl==VERSION, or a fork's folder"
        )
    return f"install what provides `{error.name}`" if isinstance(error, ModuleNotFoundError) else None


@contextmanager
def user_code(file: Path | None) -> Iterator[None]:
    """Let the code import from the working directory, its folder and its package, after everything installed.

    The run's paths are relative, so a change of directory ends with the block. So does one of signal handlers.
    """
    working_directory = Path.cwd()
    folders = [working_directory, *([file.resolve().parent, _package_of(file)[0]] if file else [])]
    added = {str(folder) for folder in folders} - set(sys.path)
    sys.path.extend(sorted(added))
    try:
        with keeping_handlers():
            yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        os.chdir(working_directory)
    raise_if_interrupted()


def _package_of(file: Path) -> tuple[Path, str]:
    """The folder from which the file's package is imported, and the package's name."""
    folder = file.resolve().parent
    root = next((each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file()), folder)
    return root, ".".join(folder.relative_to(root).parts)


def _noun(key: str) -> str:
    return "the reward" if key == REWARD else f"`{key}`"


def _import_package(location: str, key: str) -> ModuleType:
    with _importing(location, None, key):
        return import_module(location.removeprefix("pkg://").replace("/", "."))


def _read(path: Path, key: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read {_noun(key)} file {path}: {error.strerror}",
            f"set `{key}` to FILE.py:NAME; relative paths start at the working directory",
        ) from None


def _import_file(path: Path, source: bytes, key: str) -> ModuleType:
    # Not the file's name, so that a file called math.py does not replace the standard module.
    name = "_verlc_reward" if key == REWARD else "_verlc_" + re.sub(r"\W", "_", key)
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), _package_of(path)[1] or None
    _unregister(path)
    with _importing(str(path), path, key):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _unregister(path: Path) -> None:
    """verl refuses an estimator that is registered twice, and a file is loaded once for each key that names it."""
    registry = getattr(sys.modules.get("verl.trainer.ppo.core_algos"), "ADV_ESTIMATOR_REGISTRY", {})
    for name, function in list(registry.items()):
        file = getattr(inspect.unwrap(function), "__globals__", {}).get("__file__")
        if file and Path(file).resolve() == path.resolve() and not function.__module__.startswith("verl."):
            del registry[name]


@contextmanager
def _importing(location: str, file: Path | None, key: str) -> Iterator[None]:
    try:
        with user_code(file):
            yield
    except (Exception, SystemExit) as error:
        place = _failing_line(error, file) or location
        raise InputError(f"{place}: {_noun(key)} cannot be loaded: {cause(error)}", install_remedy(error)) from error


def _failing_line(error: BaseException, file: Path | None) -> str | None:
    """The innermost line of `file` on the way to the error. Without a file, that of the module being imported."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    if file:
        own = [frame for frame in frames if Path(frame.filename) == file][-1:]
    else:
        own = [frame for frame in frames if frame.name == "<module>"][:1]
    return f"{own[0].filename}:{own[0].lineno}" if own else None
