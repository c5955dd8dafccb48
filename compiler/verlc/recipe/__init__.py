"""The recipe, and reading and writing it."""

from verlc.recipe.dump import dump_recipe
from verlc.recipe.load import load_recipe
from verlc.recipe.model import Recipe

__all__ = ["Recipe", "dump_recipe", "load_recipe"]
