"""All that verlc does differently for each system. A system's dialect is the package of its name, beside this file."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Dialect:
    """Each part loads when it is first used, since `lint` needs only the first."""

    system: str

    def _part(self, name: str) -> Any:
        return import_module(f"verlc.upstream.{self.system}.{name}")
