"""Turning an upstream config into a recipe, and a report on every key."""

from verlc.lower.job import Import, import_job
from verlc.lower.state import Files

__all__ = ["Files", "Import", "import_job"]
