"""A profile, and loading one by its id or path."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from verlc.core.errors import InputError
from verlc.core.files import bundled, read_bundled
from verlc.upstream.profiles.inherit import extend

System = Literal["verl", "easyr1"]


@dataclass(eq=False, repr=False)
class Profile:
    """A folder under `profiles/`, or a fork's facts on top of one. Parts load on first use, as `lint` needs few."""

    id: str
    folder: Path
    _parts: dict[str, Any]
    base: Profile | None = None
    """For a fork, the nearest bundled profile, whose overlays it uses."""
    root: Path | None = None
    """For a fork that is on disk, the folder that holds its `verl` package."""
    gaps: tuple[str, ...] = ()
    """A sentence for each part of a fork that could not be read."""
    changed_files: frozenset[str] = frozenset()
    """The files that the base's checks cite and whose code the fork has edited or deleted."""

    def facts(self, name: str) -> Any:
        """`generated/NAME.json`, written by the extractor."""
        return self._part(f"generated/{name}.json")

    def overlay(self, name: str) -> Mapping[str, Any]:
        """`overlay/NAME.toml`, written from a reading of upstream's source. It may `extend` another profile's."""
        if self.base:
            return self.base.overlay(name)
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
        """`id` and the `digest` of the facts, with upstream's `repository` and its `commit` or `wheel` if known."""
        return {"id": self.id, **self.facts("identity")}

    def _part(self, name: str) -> Any:
        if name not in self._parts:
            self._parts[name] = read_bundled(self.folder / name)
        return self._parts[name]


@cache
def _releases() -> dict[str, list[str]]:
    releases: dict[str, list[str]] = read_bundled(bundled("profiles") / "releases.toml")
    return releases


def profile_ids(system: str | None = None) -> list[str]:
    """The bundled profiles, of one system or of all. Within a system, the newest comes first."""
    return [name for own, names in _releases().items() if system in (None, own) for name in names]


def load_profile(name: str) -> Profile:
    """The profile with this id, or that of a checkout, wheel or extract. A system's name means its newest release."""
    if name in _releases():
        return _bundled(profile_ids(name)[0])
    if name in profile_ids():
        return _bundled(name)
    if name and os.path.exists(name):
        from verlc.upstream.profiles.forks import profile_of_path

        return profile_of_path(Path(name))
    choices = ", ".join([*profile_ids(), *_releases()])
    raise InputError(f"there is no profile {name!r}", f"choose from {choices}, or give the path of a checkout or wheel")


@cache
def _bundled(name: str) -> Profile:
    return Profile(name, bundled("profiles") / name, {})
