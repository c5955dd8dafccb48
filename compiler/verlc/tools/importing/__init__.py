"""Turning an upstream config into a recipe, and a report on every key."""

from verlc.tools.importing.job import Import, import_job
from verlc.upstream.lower.state import Files

__all__ = ["Files", "Import", "import_job"]
