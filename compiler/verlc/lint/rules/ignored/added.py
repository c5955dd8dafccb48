"""Keys that the release does not have, or has in another shape. Hydra lets both through."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase

from verlc.core.diagnostics import Diagnostic, Fix, Rule
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.tree import raw_at
from verlc.lint.faults import shown
from verlc.lint.rules.ignored.written import Written, default_tree, outwards
from verlc.upstream.config import Setting

UNREAD_KEY = Rule(
    "unread-key",
    "warning",
    """A key is added that neither upstream nor the job's own code reads.

    `+` and YAML files can add any key. verl reads `data`, `trainer` and `algorithm` as plain maps
    (`verl/trainer/main_ppo.py`), so a typo there, a key in the wrong section, or one from another release or from
    EasyR1 is accepted and never read.

    A key passes if upstream's code reads it, if another value interpolates it, or if it lies in a map that goes to
    another library, such as `engine_kwargs`. It also passes if your fork, entry point, dataset class, reward manager
    or agent loop names it, or if that code is not on this machine.""",
)
MISSHAPEN_KEY = Rule(
    "misshapen-key",
    "warning",
    """A value replaces a whole section, or a section replaces a value.

    Hydra lets an override put one value in the place of a whole section, or keys under what was one value. verl
    still reads the old shape, so the setting is lost or the job fails where it is first used. `data.custom_cls` is a
    section with a `path` and a `name` (`verl/utils/dataset/rl_dataset.py`).""",
)


def check_shapes(written: Written) -> list[Diagnostic]:
    config = written.config
    if config.role != "trainer" or config.profile.system != "verl":
        return []
    stock, found = default_tree(config.profile), []
    values_made_maps = defaultdict(list)
    for setting in list(written.settings.values()):
        if setting.action == "add":
            outer = next((key for key in outwards(setting.key) if _is_plain(raw_at(stock, key.split(".")))), None)
            if outer and outer != setting.key:
                values_made_maps[outer].append(setting)
        elif (
            _is_plain(setting.value) and isinstance(section := raw_at(stock, setting.key.split(".")), dict) and section
        ):
            found.append(_section_made_value(setting, [name for name in section if name != "_target_"]))
    for key, settings in values_made_maps.items():
        written.explained(settings)
        message = f"`{settings[0].key}` turns `{key}` into a map, but upstream reads it as one value"
        help = f"set `{key}` itself; its default is `{shown(raw_at(stock, key.split('.')))}`"
        found.append(MISSHAPEN_KEY.at(settings[0].position, message, keys=[s.key for s in settings], help=help))
    return found


def _is_plain(value: object) -> bool:
    """Null and interpolations may stand for a section."""
    is_scalar = isinstance(value, str | int | float)
    return is_scalar and "${" not in str(value) and not is_unknown(value)


def _section_made_value(setting: Setting, names: list[str]) -> Diagnostic:
    key, value = setting.key, setting.value
    message = f"`{key}={shown(value)}` replaces a whole section, whose keys upstream then cannot find"
    likely = ("enable", "enabled") if isinstance(value, bool) else ("path",) if "/" in str(value) else ("name",)
    if name := next((name for name in likely if name in names), None):
        help, fix = f"did you mean `{key}.{name}`?", Fix("rename", key, f"{key}.{name}")
    else:
        help, fix = "set the keys inside it, such as " + ", ".join(f"`{key}.{name}`" for name in names[:2]), None
    return MISSHAPEN_KEY.at(setting.position, message, keys=[key], help=help, fix=fix)


def check_readers(written: Written) -> list[Diagnostic]:
    config = written.config
    # A fork's defaults, and an own entry point's, hold keys that upstream has never heard of.
    has_own_defaults = config.role != "trainer" or config.profile.base is not None
    new = [
        setting
        for key, setting in written.settings.items()
        if (setting.action == "add" or has_own_defaults) and not is_open(key, written) and not written.is_passed_on(key)
    ]
    if not new:
        return []
    from verlc.lint.rules.ignored.unread import find_unread

    return find_unread(new, written)


def is_open(key: str, written: Written) -> bool:
    """Whether upstream hands the key to another library, whatever its name."""
    patterns = written.overlay["open"]
    return any(fnmatchcase(key, pattern) for pattern in patterns["keys"]) and not any(
        fnmatchcase(key, pattern) for pattern in patterns.get("except", ())
    )
