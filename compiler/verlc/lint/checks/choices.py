"""Names that must come from a closed set."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from verlc.core.caching import per_run
from verlc.core.diagnostics import Fix, Rule
from verlc.core.suggest import closest
from verlc.core.trees import MISSING
from verlc.lint.errors import MISSING_VALUE, BadValueError, UndecidableError, either, shown
from verlc.lint.fault_table import ChoiceCheck, fault_table
from verlc.lint.reader import Reader
from verlc.lint.registry import rule_named
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

UNKNOWN_CHOICE = Rule(
    "unknown-choice",
    "error",
    """A value is not one of the names that upstream knows.

    The key takes one of a closed set of names, such as the estimators in `verl/trainer/ppo/core_algos.py`, and this
    release lacks the one given. Some names are looked up only at their first use, long after the models have loaded.
    `verlc explain KEY` lists them.""",
)


def check(entry: ChoiceCheck, reader: Reader) -> None:
    path, profile = entry["key"], reader.view.config.profile
    names = allowed_names(entry, profile)
    if reader.view.config.values.get(reader.key(path), MISSING) in names:  # Far quicker than a read.
        return
    try:
        value = reader.read(path)
    except BadValueError as fault:
        if fault.rule is MISSING_VALUE and fault.key == reader.key(path):
            fault.help = _listing(names)
        raise
    is_list = entry.get("each") and isinstance(value, list)
    allowed, suffix = [*names, *entry.get("tolerated", ())], entry.get("suffix", "")
    items = value if is_list else [value]
    unknown = [item for item in items if (item.removesuffix(suffix) if isinstance(item, str) else item) not in allowed]
    if profile.base:
        unknown = [item for item in unknown if not (isinstance(item, str) and _fork_may_know(profile.root, item))]
    if unknown and not (entry.get("registry") and _loads_plugins(reader.view.config)):
        which = entry.get("which", "upstream does not know")
        complaint = f"{'holds' if is_list else 'is'} `{shown(unknown[0])}`, which {which}"
        help, fix = _remedy(reader.key(path), value, unknown[0], names)
        rule = rule_named(entry["rule"]) if "rule" in entry else UNKNOWN_CHOICE
        raise BadValueError(rule, reader.key(path), complaint, help, fix)


def _remedy(key: str, value: Any, wrong: Any, names: Sequence[Any]) -> tuple[str, Fix | None]:
    if type(wrong) is int and all(type(name) is int for name in names):
        nearest = [*[name for name in names if name < wrong][-1:], *[name for name in names if name > wrong][:1]]
        return _listing(nearest), Fix("set", key, str(nearest[-1]))
    if wrong == "None":
        return f"`None` is only text to upstream, whose null is `null`; {_listing(names)}", None
    meant = closest(shown(wrong), map(str, names))
    if meant is None:
        return _listing(names), None
    fixed = meant
    if isinstance(value, list) and wrong in value:
        fixed = f"[{','.join(meant if item == wrong else shown(item) for item in value)}]"
    return f"did you mean `{meant}`?", Fix("set", key, fixed, safe=shown(wrong).lower() == meant)


def allowed_names(entry: ChoiceCheck, profile: Profile) -> list[Any]:
    if "choice_set" not in entry:
        return entry["of"]
    extracted = profile.facts("choices").get(entry["choice_set"])
    if extracted is None:  # A fork may lack the set.
        raise UndecidableError
    return [*extracted["values"], *entry.get("of", ())]


@per_run
def _fork_may_know(root: Path | None, name: str) -> bool:
    """Forks often test for a name of their own with a plain `==`, and list it nowhere."""
    if root is None:
        return True
    literals = [f"{quote}{name}{quote}".encode(errors="replace") for quote in "\"'"]
    for file in (root / "verl").rglob("*.py"):
        with suppress(OSError):
            if file.is_file() and any(map(file.read_bytes().__contains__, literals)):
                return True
    return False


def _listing(names: Sequence[str]) -> str:
    return f"use {either(f'`{name}`' for name in names)}"


def may_be_own(name: str, config: Config) -> bool:
    """Whether the job's fork, entry point or plug-ins may define a name that upstream lacks."""
    return bool(config.profile.base and _fork_may_know(config.profile.root, name)) or _loads_plugins(config)


def _loads_plugins(config: Config) -> bool:
    """Whether the job imports code of the user's that could add to a registry."""
    module = config.launch.module
    is_stock = not config.launch.document and module.startswith("verl.") and module in config.profile.facts("entries")
    if config.role != "trainer" and not is_stock:
        return True
    plugins = fault_table(config.profile).get("plugins", {})
    variables = {**config.launch.environment.variables, **config.launch.exports}
    names = [*map(variables.get, plugins.get("variables", ())), *map(config.get, plugins.get("registries", ()))]
    return any(names)
