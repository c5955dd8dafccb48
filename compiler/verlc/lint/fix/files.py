"""Showing edits to users' files as a patch, and saving them."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from verlc.core.errors import InputError
from verlc.core.files import edit_file
from verlc.core.secrets import Secrets
from verlc.core.source import Source


def unified_diff(texts: Mapping[str, str], originals: Mapping[str, Source], known: Sequence[Secrets]) -> str:
    return "".join(_file_diff(originals[path], text, known) for path, text in texts.items())


def _file_diff(original: Source, text: str, known: Sequence[Secrets]) -> str:
    """Secrets on the lines around a change are masked, so such a hunk no longer applies."""
    secrets = Secrets()
    secrets.scan(original.text)
    texts = [original.text, text]
    for each in (secrets, *known):
        texts = list(map(each.starred, texts))
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in texts)
    lines = difflib.unified_diff(before, after, original.name, original.name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def write_files(texts: Mapping[str, str], originals: Mapping[str, Source], consequence: str, other_way: str) -> None:
    # Replacing a file would get round its own permissions.
    for path in texts:
        if not (os.access(path, os.W_OK) and Path(path).stat().st_mode & 0o222):
            message = f"{originals[path].name} is read-only, so {consequence}"
            raise InputError(message, f"make it writable, or {other_way}")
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
