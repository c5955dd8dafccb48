"""Entry points: which system a launch is for, and where its module takes its config from."""

import posixpath
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from verlc.frontend.launch import Launch
from verlc.upstream.compose.roots import file_under, module_file, roots_of
from verlc.upstream.config import Role
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.release import System

if TYPE_CHECKING:
    from verlc.upstream.compose.programs import Program

CONFIG_WORD = r"[+~]*\w[\w./@-]*=|~\w|--config-(?:name|path|dir)\b|-c[npd]\b"

_SYSTEMS: tuple[System, ...] = ("verl", "easyr1")
_UPSTREAM_FILE = r"(?:.*/)?((?:verl|recipe)/[\w/]+)\.py"
_SHARED_KEY = r"algorithm\.adv_estimator=|trainer\.n_gpus_per_node="
_OWN_KEYS: dict[System, str] = {
    "verl": r"actor_rollout_ref[.=]|(?:--config-name=)?ppo_(?:megatron_)?trainer\b|model\.partial_pretrain=",
    "easyr1": r"worker\.(?:actor|critic|ref|reward|rollout)\.",
}


class Entry(NamedTuple):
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


def system_of(launch: Launch) -> System | None:
    """The system that a launch is for, by its module's name, its source or its keys; None for any other program."""
    if system := _trainer_of(launch.module):
        return system
    by_keys = _system_of_keys(launch)
    if by_keys and launch.module.startswith("verl."):
        return by_keys
    if program := own_program(launch, launch.module):
        if program.delegate:
            return _trainer_of(program.delegate) or by_keys or "verl"
        if program.system and (program.uses_verl or by_keys):
            return program.system
    name = upstream_name(launch.module) or ""
    configured = not launch.words or any(re.match(rf"{CONFIG_WORD}|__UNKNOWN_\w+$", w.text) for w in launch.words[:1])
    is_upstreams = name.startswith("verl.trainer.") or (name and configured and not program)
    return by_keys or _trainer_of(name) or ("verl" if is_upstreams else None)


def find_entry(launch: Launch, profile: Profile) -> Entry | None:
    """How the launch's module builds its config; None if the module is absent, out of sight or beyond reading."""
    return trainer_entry(profile) if launch.document else _entry_of(launch, profile, launch.module)


def trainer_entry(profile: Profile) -> Entry:
    if profile.system != "verl":
        return Entry("trainer")
    if profile.base and profile.module in profile.facts("entries"):
        return _listed_entry(profile, profile.module, "trainer")
    overlay = profile.release
    return Entry("trainer", *posixpath.split(overlay["config_folder"]), overlay["primary"])


def own_program(launch: Launch, module: str, profile: Profile | None = None) -> "Program | None":
    """What the module's source says, if that is in sight."""
    roots = roots_of(launch, profile)
    if module.endswith(".py"):
        file = file_under((launch.directory, *roots), module)
        roots, module = (str(file.parent), *roots) if file else roots, "__main__"
    else:
        file = module_file(roots, module, as_program=True)
    if file is None:
        return None
    from verlc.upstream.compose.programs import read_program

    return read_program(file, module, roots)


def _entry_of(launch: Launch, profile: Profile, module: str, *, follow: bool = True) -> Entry | None:
    name = upstream_name(module) if module.endswith(".py") else module
    # The profile speaks for the `verl` package, while a recipe on disk may have been edited.
    if module.startswith("verl.") and (stock := _stock_entry(profile, module)):
        return stock
    program = own_program(launch, module, profile)
    if program is None or (name and name.startswith("verl.") and _is_importable(launch, profile, name, program)):
        stock = _stock_entry(profile, name) if name else None
        if stock or program is None:
            return stock
    if program.delegate is None:
        return program.entry(profile) if program.system == profile.system else None
    inner = _entry_of(launch, profile, program.delegate, follow=False) if follow else None
    return inner and inner._replace(
        role="other" if inner.role == "other" else "derived",
        files=(*program.files, *inner.files),
        stores_configs=inner.stores_configs or program.stores_configs,
        one_pool=inner.one_pool or inner.role == "trainer",
    )


def _is_importable(launch: Launch, profile: Profile, name: str, program: "Program") -> bool:
    """Whether a file that is run by its path is also the module of that name."""
    return module_file(roots_of(launch, profile), name) == program.files[0]


def _stock_entry(profile: Profile, module: str) -> Entry | None:
    if module == profile.module:
        return trainer_entry(profile)
    if profile.system != "verl" or module not in profile.facts("entries"):
        return None
    return _listed_entry(profile, module, "other" if module in profile.release["no_training"] else "derived")


def _listed_entry(profile: Profile, module: str, role: Role) -> Entry:
    facts, folder = profile.facts("entries")[module], "/".join(module.split(".")[:-1])
    path = posixpath.relpath(f"/{facts['config_folder']}", f"/{folder}")
    return Entry(role, folder, path, facts["config_name"], one_pool=module in profile.release["one_pool"])


@cache
def _trainer_of(module: str) -> System | None:
    return next((system for system in _SYSTEMS if load_profile(system).module == module), None)


def upstream_name(module: str) -> str | None:
    """The dotted name of a module or file in upstream's packages."""
    if not module.endswith(".py"):
        return module if module.startswith(("verl.", "recipe.")) else None
    found = re.fullmatch(_UPSTREAM_FILE, module[-300:])
    return found[1].replace("/", ".") if found else None


def _system_of_keys(launch: Launch) -> System | None:
    texts = [word.text.lstrip("+~") for word in launch.words]
    for system, pattern in _OWN_KEYS.items():
        if any(re.match(pattern, text) for text in texts):
            return system
    if not any(re.match(_SHARED_KEY, text) for text in texts):
        return None
    return "easyr1" if any(text.startswith("config=") for text in texts) else "verl"
