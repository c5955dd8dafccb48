"""Loading a bundled profile."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from verlc.errors import InputError
from verlc.files import bundled
from verlc.profiles.inherit import extend

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

System = Literal["verl", "easyr1"]


@dataclass(frozen=True, eq=False)
class Profile:
    """A folder under `profiles/`. Its parts load on first use, since `lint` needs few of them."""

    id: str
    folder: Path
    _parts: dict[str, Any] = field(default_factory=dict, repr=False)

    def facts(self, name: str) -> Any:
        """`generated/NAME.json`, written by the extractor."""
        return self._part(f"generated/{name}.json")

    def overlay(self, name: str) -> Mapping[str, Any]:
        """`overlay/NAME.toml`, written from a reading of upstream's source. It may `extend` another profile's."""
        if name not in self._parts:
            own = dict(self._part(f"overlay/{name}.toml"))
            base = own.pop("extends", None)
            self._parts[name] = extend(load_profile(base).overlay(name), own) if base else own
        part: Mapping[str, Any] = self._parts[name]
        return part

    @property
    def system(self) -> System:
        system: System = self.overlay("release")["system"]
        return system

    @property
    def module(self) -> str:
        """The trainer's entry point."""
        return str(self.overlay("release")["module"])

    @cached_property
    def identity(self) -> Mapping[str, str]:
        """`id`, upstream's `repository` and `commit`, and the `digest` of the generated facts."""
        return {"id": self.id, **self.facts("identity")}

    def _part(self, name: str) -> Any:
        if name not in self._parts:
            text = (self.folder / name).read_text(encoding="utf-8")
            self._parts[name] = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
        return self._parts[name]


@cache
def _releases() -> dict[str, list[str]]:
    return tomllib.loads((bundled("profiles") / "releases.toml").read_text(encoding="utf-8"))


def profile_ids(system: str | None = None) -> list[str]:
    """The bundled profiles, of one system or of all. Within a system, the newest comes first."""
    return [name for own, names in _releases().items() if system in (None, own) for name in names]


@cache
def load_profile(name: str) -> Profile:
    """The profile with this id. A system's name stands for its newest release."""
    if name in _releases():
        return load_profile(profile_ids(name)[0])
    if name not in profile_ids():
        raise InputError(f"there is no profile {name!r}", f"choose from {', '.join([*profile_ids(), *_releases()])}")
    return Profile(name, bundled("profiles") / name)
