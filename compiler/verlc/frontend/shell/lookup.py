"""Finds the file that a script names."""

import os.path
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from verlc.core.errors import InputError
from verlc.core.source import Position, Source
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.shell import unchecked
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value


def load(shell: Shell, name: Value, caller: Position) -> Source | Value | None:
    """A file on disk, or one that this script has written; None if it cannot be read."""
    path = shell.path(name.text)
    if (written := shell.evaluation.files.get(path)) is not None:
        known = all(isinstance(chunk, str) for chunk in written)
        return shell.value_of(written, name.position) if known else None
    shell.budget.spend(20)
    if is_unknown(path) or not os.path.isfile(path):
        if not (path := next(filter(os.path.isfile, _other_places(shell, name.text, caller)), "")):
            return None
        message = f"`{shell.describe(name.text)}` is taken to be `{_shown(shell, path, caller)}`"
        shell.evaluation.assume(message, caller)
    try:
        return Source(_shown(shell, path, caller), Source.read(path).text)
    except InputError:
        return None


def _other_places(shell: Shell, name: str, caller: Position) -> Iterator[str]:
    """Scripts are written to be run from their own folder or from one above it, up to the repository's root."""
    if (root := PLACEHOLDER.match(name)) and not unchecked.sets_up_tools(shell, name) and "HOME" not in root[0]:
        name = name[root.end() :].lstrip("/")
    elif name.startswith(f"{shell.directory}/"):
        name = name.removeprefix(f"{shell.directory}/")
    if not name or name.startswith("/") or is_unknown(name):
        return
    for folder in PurePosixPath(os.path.normpath(PurePosixPath(shell.evaluation.directory, caller.file))).parents:
        if folder.name:
            yield os.path.normpath(folder / name)
        if os.path.exists(folder / ".git"):
            return


def _shown(shell: Shell, path: str, caller: Position) -> str:
    """A name in the style of the caller's, so that a file has the same one whether it is called or linted."""
    if caller.file.startswith("/"):
        return path
    if caller.file.startswith("../"):
        return os.path.relpath(path, shell.evaluation.directory)
    return path.removeprefix(f"{shell.evaluation.directory}/")


def is_shell_script(text: str) -> bool:
    """Bash runs a text file without a `#!` line itself."""
    return not text.startswith("#!") or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text) is not None
