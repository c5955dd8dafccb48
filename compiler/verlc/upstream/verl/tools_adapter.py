"""Offers plain Python functions to verl as tools. `verlc translate` fills in SETTINGS.

verl loads this file as its `function_tool_path`.
"""

import importlib
import importlib.util
import inspect
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

SETTINGS: dict[str, Any] = {}


@cache
def _module(place: str) -> Any:
    """`$here` is this folder."""
    if place.startswith("pkg://"):
        return importlib.import_module(place.removeprefix("pkg://").replace("/", "."))
    file = Path(os.path.expanduser(place.replace("$here", str(Path(__file__).resolve().parent)))).resolve()
    sys.path.append(str(file.parent))
    spec: Any = importlib.util.spec_from_file_location(f"_tools_{abs(hash(file))}", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _register(reference: str) -> None:
    """verl wants each parameter described in the docstring. As in verlc, its name stands in for a description."""
    place, _, name = reference.rpartition(":")
    function = getattr(_module(place), name)
    function.__doc__ = docstring = inspect.getdoc(function) or name
    if (names := inspect.signature(function).parameters) and "Args:" not in docstring:
        summary = docstring.partition("\nReturns:")[0]
        function.__doc__ = "\n    ".join([f"{summary}\n\nArgs:", *(f"{each}: {each}" for each in names)])
    importlib.import_module("verl.tools.function_tool").function_tool(name)(function)


if SETTINGS.get("decorated"):
    _module(SETTINGS["decorated"])
for _reference in SETTINGS.get("functions", ()):
    _register(_reference)
