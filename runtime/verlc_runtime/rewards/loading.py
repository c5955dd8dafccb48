"""Importing a user's reward function, and pointing at the line where it fails."""

import inspect
import os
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
from verlc_runtime.failures import cause
from verlc_runtime.interrupts import keeping_handlers, raise_if_interrupted

# A fixed name, so that a file called math.py does not replace the standard module.
FILE_MODULE_NAME = "_verlc_reward"


@dataclass(frozen=True)
class RewardFunction:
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

    def failure(self, error: BaseException, label: str) -> VerlcError:
        if isinstance(error, VerlcError):
            return VerlcError(f"{label}: {error.message}", error.remedy)
        place = _failing_line(error, self.file)
        who = f"{place}: `{self.name}`" if place else self
        return VerlcError(f"{who} failed on {label}: {cause(error)}", "make it give a score for any response")


def load_function(reference: str, source: bytes | None = None) -> RewardFunction:
    location, name = reference.rsplit(":", 1)
    if location.startswith("pkg://"):
        module = _import_package(location)
    else:
        path = Path(location).expanduser()
        source = source or _read(path)
        module = _import_file(path, source)
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        guess = closest(name, defined)
        remedy = f"did you mean `{guess}`?" if guess else f"its functions are: {', '.join(defined) or 'none'}"
        raise InputError(f"{location} has no function `{name}`", remedy)
    file = getattr(module, "__file__", None)
    return RewardFunction(name, function, module, Path(file) if file else None, reference, source, Path.cwd())


@contextmanager
def user_code(file: Path | None) -> Iterator[None]:
    """Let reward code import from the working directory and from beside itself, after everything installed.

    The run's paths are relative, so a change of directory ends with the block. So does one of signal handlers.
    """
    working_directory = Path.cwd()
    folders = [working_directory, *([file.resolve().parent] if file else [])]
    added = {str(folder) for folder in folders} - set(sys.path)
    sys.path.extend(sorted(added))
    try:
        with keeping_handlers():
            yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        os.chdir(working_directory)
    raise_if_interrupted()


def _import_package(location: str) -> ModuleType:
    with _importing(location, None):
        return import_module(location.removeprefix("pkg://").replace("/", "."))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read the reward file {path}: {error.strerror}",
            "set `reward.function` to FILE.py:NAME; relative paths start at the working directory",
        ) from None


def _import_file(path: Path, source: bytes) -> ModuleType:
    module = sys.modules[FILE_MODULE_NAME] = ModuleType(FILE_MODULE_NAME)
    module.__file__ = str(path)
    with _importing(str(path), path):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _importing(location: str, file: Path | None) -> Iterator[None]:
    try:
        with user_code(file):
            yield
    except (Exception, SystemExit) as error:
        place = _failing_line(error, file) or location
        remedy = f"install what provides `{error.name}`" if isinstance(error, ModuleNotFoundError) else None
        raise InputError(f"{place}: the reward cannot be loaded: {cause(error)}", remedy) from error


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
