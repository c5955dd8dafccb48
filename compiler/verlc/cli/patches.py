"""Showing and saving edits to users' files."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from verlc.cli.text import printable
from verlc.core.errors import InputError
from verlc.core.files import edit_file
from verlc.core.source import Source


def print_patch(diff: str) -> None:
    """Byte for byte when piped, so that `patch` can apply it."""
    if sys.stdout.isatty():
        click.echo(printable(diff.expandtabs()), nl=False)
    else:
        click.echo(diff.encode("utf-8", "surrogateescape"), nl=False)


def write_files(texts: Mapping[str, str], originals: Mapping[str, Source], consequence: str, other_way: str) -> None:
    # Replacing a file would get round its own permissions.
    for path in texts:
        if not (os.access(path, os.W_OK) and Path(path).stat().st_mode & 0o222):
            raise InputError(
                f"{originals[path].name} is read-only, so {consequence}", f"make it writable, or {other_way}"
            )
    before: dict[str, bytes] = {}
    for path, text in texts.items():
        try:
            content = Path(path).read_bytes()
            edit_file(Path(path), text.encode("utf-8", "surrogateescape"))
            before[path] = content
        except OSError as error:
            # The files of one job fit together only if all of them change.
            for done, content in before.items():
                edit_file(Path(done), content)
            message = f"cannot write {originals[path].name}: {error.strerror or error}, so {consequence}"
            raise InputError(message, f"check its permissions and the free space, or {other_way}") from None
