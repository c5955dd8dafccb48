"""Values of the wrong type, which verl never checks. A key's type comes from its default and its dataclass field."""

import re
from functools import cache
from typing import Any

from verlc.core.diagnostics import Fix
from verlc.core.suggest import closest
from verlc.core.trees import ABSENT, MISSING, is_under, value_at
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.structured import WRONG_TYPE
from verlc.lint.checks.engine import context_if
from verlc.lint.errors import BadValueError, mistyped, shown
from verlc.lint.fault_table import fault_table
from verlc.lint.view import CheckInfo, View, class_facts
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.history import releases_with
from verlc.upstream.verl.compose.engines import engines, stock_for_engine

_KINDS = {"int": "number", "float": "number", "bool": "switch", "list": "list", "tuple": "list", "NoneType": "null"}
_LISTED = {"number": "numbers", "switch": "switches"}
_MEANT = {"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}


def check(view: View) -> None:
    config = view.config
    if "typing" not in fault_table(config.profile):
        return
    view.running = CheckInfo(is_late=True)
    for key in dict.fromkeys(setting.key for setting in config.settings):
        value = config.values.get(key, MISSING)
        fault = None if value == MISSING else _fault(config, key, value)
        if fault and not is_unknown(value) and _is_used(view, key) and not _is_up_to_the_fork(config, fault):
            is_fatal = config.role == "trainer" and _among(config.profile, "essential", key)
            view.running = CheckInfo(severity=None if is_fatal else "warning", is_late=True)
            view.reject(fault)


def _fault(config: Config, key: str, value: Any) -> BadValueError | None:
    profile = config.profile
    if isinstance(value, int | float):
        if _among(profile, "labels", key):
            help = "put it in quotes that reach Hydra, as in `\"'0102_0304'\"`"
            return BadValueError(WRONG_TYPE, key, f"is read as the value `{shown(value)}`, not as text", help)
        is_count = isinstance(value, float) and _among(profile, "counts", key)
        return mistyped(key, value, "a whole number") if is_count else None
    if config.launch.document and config.role != "trainer" and isinstance(value, str) and value.isdigit():
        return None  # `oc.env` gives text, which the program that loads the file may convert.
    # Another entry point may leave null what it never reads, or fills in later.
    if value is None and not (config.role == "trainer" and _among(profile, "essential", key)):
        return None
    section, strategy = key.rpartition(".")[0], config.values.get(profile.release["strategy_key"])
    kinds = _kinds(profile, key, str(config.values.get(f"{section}._target_")), str(strategy))
    if value == "None" and "null" in kinds:
        complaint = "is the text `None`, which is not null to upstream"
        return BadValueError(WRONG_TYPE, key, complaint, "write `null`", Fix("set", key, "null", safe=True))
    if (value is None and "null" in kinds) or _among(profile, "lenient", key):
        return None
    return _mismatch(key, value, kinds - {"null"})


def _mismatch(key: str, value: Any, kinds: frozenset[str]) -> BadValueError | None:
    if kinds == {"number"}:
        return mistyped(key, value, "a number")
    if kinds == {"switch"}:
        return _not_a_switch(key, value) if isinstance(value, str) else mistyped(key, value, "true or false")
    if kinds == {"list"} and isinstance(value, str) and re.fullmatch(r"\[.*\]", value):
        complaint = f"is the text `{shown(value)}`, not a list"
        return BadValueError(WRONG_TYPE, key, complaint, "drop the quotes that reach Hydra", Fix("set", key, value))
    return None


def _not_a_switch(key: str, text: str) -> BadValueError | None:
    """In Python, any text that is not empty counts as true."""
    word = text.strip().lower()
    if _MEANT.get(word) == "true":
        return None
    meant = _MEANT.get(word) or closest(word, ("true", "false"))
    complaint = f"is the text `{shown(text)}`, which counts as true" if text else "is empty, which counts as false"
    if meant is None:
        return BadValueError(WRONG_TYPE, key, complaint, "write `true` or `false`")
    return BadValueError(WRONG_TYPE, key, complaint, f"write `{meant}`", Fix("set", key, meant, safe=word in _MEANT))


def _is_up_to_the_fork(config: Config, fault: BadValueError) -> bool:
    """A fork's own key may take a name where its default is `false`, so only a near miss counts."""
    return bool(config.profile.base and not fault.fix and not releases_with(fault.key, config.profile.system))


def _is_used(view: View, key: str) -> bool:
    used = fault_table(view.config.profile)["typing"]["used"]
    conditions = [condition for section, condition in used.items() if is_under(key, section)]
    return all(context_if(condition, view) is not None for condition in conditions)


def _among(profile: Profile, table: str, key: str) -> bool:
    whole, endings = _patterns(profile, table)
    return key in whole or key.endswith(endings)


@cache
def _patterns(profile: Profile, table: str) -> tuple[frozenset[str], tuple[str, ...]]:
    patterns = profile.overlay("faults")["typing"][table]
    return frozenset(patterns), tuple(pattern[1:] for pattern in patterns if pattern.startswith("*"))


@cache
def _kinds(profile: Profile, key: str, target: str, strategy: str) -> frozenset[str]:
    """Every kind that the default or the annotation allows, with `other` for text and all else."""
    fields = class_facts(profile, target).get("fields", {})
    annotation = fields.get(key.rpartition(".")[2], {}).get("type")
    names = _members(annotation) if annotation else []
    default = _default(profile, key, strategy, resolve=not annotation)
    if default is not ABSENT:
        names.append(type(default).__name__)
    kinds = {_KINDS.get(name, "other") for name in names}
    if kinds <= {"null"}:
        kinds |= {kind for kind, table in _LISTED.items() if _among(profile, table, key)}
    return frozenset(kinds)


def _members(annotation: str) -> list[str]:
    """The outermost types of a union."""
    if annotation.startswith("Optional["):
        return ["NoneType", *_members(annotation.removeprefix("Optional[")[:-1])]
    return [name.replace("None", "NoneType") for name in re.sub(r"\[.*\]", "", annotation).split(" | ")]


def _default(profile: Profile, key: str, strategy: str, *, resolve: bool) -> Any:
    first, *others = engines(profile)
    for engine in (first, *(other for other in others if other.name == strategy)):
        stock = stock_for_engine(profile, engine)
        default = value_at(stock.tree, key)
        if isinstance(default, str) and default.startswith("${"):
            return value_at(stock.resolved, key) if resolve else ABSENT
        if default is not ABSENT:
            return ABSENT if default == MISSING else default
    return ABSENT
