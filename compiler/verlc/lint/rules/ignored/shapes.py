"""A value in the place of a section, or the reverse. Hydra allows both."""

from collections import defaultdict

from verlc.core.diagnostics import Diagnostic, Fix, Rule
from verlc.core.trees import key_and_sections, value_at
from verlc.core.unknown import is_unknown
from verlc.lint.errors import shown
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.upstream.catalog import default_tree
from verlc.upstream.config import Setting

MISSHAPEN_KEY = Rule(
    "misshapen-key",
    "warning",
    """A value replaces a whole section, or a section replaces a value.

    Hydra lets an override put one value in the place of a whole section, or keys under what was one value. verl
    still reads the old shape, so the setting is lost or the job fails where it is first used. `data.custom_cls` is a
    section with a `path` and a `name` (`verl/utils/dataset/rl_dataset.py`).""",
)


def check(written: UserSettings) -> list[Diagnostic]:
    config = written.config
    if config.role != "trainer" or not config.profile.uses_hydra:
        return []
    stock, found = default_tree(config.profile), []
    values_made_maps = defaultdict(list)
    for setting in list(written.settings.values()):
        if setting.action == "add":
            outer = next((key for key in key_and_sections(setting.key) if _is_plain(value_at(stock, key))), None)
            if outer and outer != setting.key:
                values_made_maps[outer].append(setting)
        elif isinstance(section := value_at(stock, setting.key), dict) and section and _is_plain(setting.value):
            found.append(_section_made_value(setting, [name for name in section if name != "_target_"]))
    for key, settings in values_made_maps.items():
        written.explained(settings)
        message = f"`{settings[0].key}` turns `{key}` into a map, but upstream reads it as one value"
        help = f"set `{key}` itself; its default is `{shown(value_at(stock, key))}`"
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
