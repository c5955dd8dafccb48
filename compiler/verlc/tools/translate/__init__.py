"""Raising a recipe to an upstream profile, and so translating between systems."""

from verlc.tools.translate.outputs import write_translation
from verlc.tools.translate.translation import Translation, translate, translate_recipe

__all__ = ["Translation", "translate", "translate_recipe", "write_translation"]
