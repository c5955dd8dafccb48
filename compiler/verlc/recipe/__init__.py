"""The recipe, and reading and writing it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from verlc.recipe.dump import dump_recipe
    from verlc.recipe.load import load_recipe
    from verlc.recipe.model import Recipe

__all__ = ["Recipe", "dump_recipe", "load_recipe"]
_MODULES = {"Recipe": "model", "dump_recipe": "dump", "load_recipe": "load"}


def __getattr__(name: str) -> Any:
    """These need pydantic, which `lint` and `--help` must not load when they read this package's tables."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
