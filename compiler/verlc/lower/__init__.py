"""Turning an upstream config into a recipe, and a report on every key."""

from verlc.lower.job import Import, import_job

__all__ = ["Import", "import_job"]
