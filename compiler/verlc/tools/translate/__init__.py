"""Translating a job to another system or release, by way of a recipe."""

from verlc.tools.translate.outputs import write_translation
from verlc.tools.translate.translation import Translation, translate, translate_recipe

__all__ = ["Translation", "translate", "translate_recipe", "write_translation"]
