"""An entry point: where a module takes its config from."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.upstream.config import Role
from verlc.upstream.profiles import Profile


class EntryPoint(NamedTuple):
    role: Role
    """`derived` holds only if the config turns out to have the trainer's shape."""
    folder: str = ""
    """Where a relative config path starts: absolute, or from the root of upstream's tree."""
    config_path: str | None = None
    config_name: str | None = None
    takes_flags: bool = True
    """False if the module hands its words to `hydra.compose`, for which each is an override."""
    files: tuple[Path, ...] = ()
    """The user's modules on the way to the config."""
    stores_configs: bool = False
    """Whether those put configs of their own in Hydra's ConfigStore."""
    one_pool: bool = False
    """Whether it is known to run upstream's workers together on all the GPUs."""
    classes: Mapping[str, Any] | None = None
    """For EasyR1, the user's dataclasses together with the profile's, in the form of its `dataclasses` facts."""


def trainer_entry(profile: Profile) -> EntryPoint:
    if not profile.uses_hydra:
        return EntryPoint("trainer")
    if profile.base and profile.module in profile.facts("entries"):
        return _listed_entry(profile, profile.module, "trainer")
    return EntryPoint("trainer", *posixpath.split(profile.release["config_folder"]), profile.release["primary"])


def stock_entry(profile: Profile, module: str) -> EntryPoint | None:
    if module == profile.module:
        return trainer_entry(profile)
    if module not in profile.facts("entries"):
        return None
    return _listed_entry(profile, module, "other" if module in profile.release["no_training"] else "derived")


def _listed_entry(profile: Profile, module: str, role: Role) -> EntryPoint:
    facts, folder = profile.facts("entries")[module], "/".join(module.split(".")[:-1])
    path = posixpath.relpath(f"/{facts['config_folder']}", f"/{folder}")
    return EntryPoint(role, folder, path, facts["config_name"], one_pool=module in profile.release["one_pool"])
