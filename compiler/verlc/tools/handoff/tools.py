"""A run's tools in a bundle's code/ folder, with the local modules that they import."""

import re
from collections.abc import Callable
from pathlib import Path

from verlc.core.credentials import credentials_in
from verlc.core.errors import VerlcError
from verlc.core.source import Source
from verlc.recipe.model import Episodes
from verlc.tools.handoff.own_code import CODE, function_files
from verlc.upstream.verl.lower.episodes import CLASSES, FUNCTIONS
from verlc.upstream.verl.raising_episodes import TOOLS, adapter_text

_CLASS_MODULE = re.compile(r"""^[^#\n]*\bclass_name["']?\s*:\s*["']?([\w.]+)\.\w+""", re.MULTILINE)


def tool_files(episodes: Episodes, located: Callable[[str, str], str], home: Path) -> tuple[Episodes, dict[str, bytes]]:
    """The settings as they read from the bundle's top, and the files by their path there.

    `located` gives the path under a recipe's key as it reads from here. `home` is the folder where the run started.
    """
    files: dict[str, bytes] = {}

    def copied(key: str, place: str) -> str:
        inside, own = function_files(key, place if place.startswith("pkg://") else located(key, place), home)
        if clash := next((name for name in own if files.get(name, own[name]) != own[name]), None):
            raise VerlcError(f"two of the tools' files would both be {clash} in the bundle", "rename one of them")
        files.update(own)
        return inside

    classes = decorated = None
    if episodes.tool_config_path:
        classes, text = f"{CODE}/tool_config.yaml", _without_credentials(located(CLASSES, episodes.tool_config_path))
        files[classes] = text.encode()
        # The target's own verl has its tools.
        for module in (name for name in _CLASS_MODULE.findall(text) if not name.startswith("verl.")):
            copied(CLASSES, f"pkg://{module}")
    if episodes.function_tool_path:
        decorated = copied(FUNCTIONS, episodes.function_tool_path)
    if episodes.functions:
        parts = (reference.rpartition(":") for reference in episodes.functions)
        functions = [f"{copied('episodes.functions', place)}:{name}" for place, _, name in parts]
        text = adapter_text(decorated, functions).replace(f"'{CODE}/", "'$here/")
        decorated = f"{CODE}/{TOOLS}"
        files[decorated] = text.encode()
    return episodes.model_copy(
        update={"tool_config_path": classes, "function_tool_path": decorated, "functions": []}
    ), files


def _without_credentials(file: str) -> str:
    text = Source.read(Path(file).expanduser()).text
    for found in credentials_in(text):
        place = f"{file}:{text.count(chr(10), 0, found.start) + 1}"
        raise VerlcError(
            f"{place} spells out a credential, which a bundle must not carry", "write ${oc.env:NAME} instead"
        )
    return text
