"""Keeping this machine's folders out of a translation.

Reading a job makes its relative paths, `$PWD` and `~` absolute. The outputs must work in another checkout too.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from verlc.core.results import map_result_text
from verlc.core.unknown import placeholder
from verlc.tools.importing.normalised import NormalisedJob
from verlc.tools.importing.stand_ins import from_working_directory
from verlc.upstream.raising.state import HERE

HOME = placeholder("HOME")

_Value = TypeVar("_Value")


class LocalPaths:
    """The folders around the job and the working directory. One that the user spelled out stays as it is."""

    def __init__(self, source: NormalisedJob) -> None:
        starts = (Path.cwd(), Path(os.path.abspath(source.name)).parent, Path.home())
        folders = {str(folder) for start in starts for folder in (start, *start.parents) if folder.name}
        names = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "(?!)"
        self._folder = re.compile(rf"(?<![\w./~)}}])(?:{names})(?![^/\s:@,;'\"`)\]}}])")
        self._spelled = set(self._folder.findall(source.text))

    def from_folder(self, value: _Value, folder: Path, here: str = HERE, home: str = HOME) -> _Value:
        """With paths that start at `here`, which stands for `folder`."""
        start = os.path.realpath(folder)
        return self._moved(value, lambda path: f"{here}/{os.path.relpath(path, start)}".removesuffix("/."), home)

    def from_working_directory(self, value: _Value, home: str = HOME) -> _Value:
        return self._moved(value, from_working_directory, home)

    def _moved(self, value: _Value, relative: Callable[[str], str], home: str) -> _Value:
        def moved(found: re.Match[str]) -> str:
            if found[0] in self._spelled:
                return found[0]
            return home if Path(found[0]) == Path.home() != Path.cwd() else relative(found[0])

        return map_result_text(value, lambda text: self._folder.sub(moved, text))
