"""The registry of rules. A rule is a module-level `Rule("code", ...)` beside its check, and no list names it.

Rules are found in the text of the modules, because importing all of those would take longer than a whole `lint`.
"""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pathlib import Path

from verlc.core.diagnostics import Rule
from verlc.core.suggest import did_you_mean

_PACKAGES = ("lint", "upstream", "frontend", "recipe", "assets")


@cache
def _declared_in(package: str) -> dict[str, tuple[str, str]]:
    """The module and the variable of each rule, by code."""
    root, found = Path(__file__).parents[2], {}
    for folder, _, files in os.walk(root / "verlc" / package):
        for file in (Path(folder, name) for name in files if name.endswith(".py")):
            if b" = Rule(" in (text := file.read_bytes()):
                module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
                for variable, code in re.findall(r'\n(\w+) = Rule\(\s*"([\w-]+)"', text.decode()):
                    found[code] = module, variable
    return found


@cache
def known_codes() -> list[str]:
    return sorted(code for package in _PACKAGES for code in _declared_in(package))


def rule_named(code: str) -> Rule:
    module, variable = next(found[code] for found in map(_declared_in, _PACKAGES) if code in found)
    rule: Rule = getattr(import_module(module), variable)
    return rule


def all_rules() -> list[Rule]:
    return list(map(rule_named, known_codes()))


def matches(code: str, patterns: Iterable[str]) -> bool:
    """A pattern is a code, in which `*` stands for any text."""
    # No code has a bracket, and fnmatch takes quadratic time over unclosed ones.
    return any("[" not in pattern and fnmatchcase(code, pattern) for pattern in patterns)


def first_unknown(patterns: Iterable[str]) -> tuple[str, str] | None:
    """The first pattern that matches no code, and what to do about it."""
    unknown = (pattern for pattern in patterns if not any(matches(code, [pattern]) for code in known_codes()))
    return next(((pattern, advice_for(pattern)) for pattern in unknown), None)


def advice_for(wrong_code: str) -> str:
    return did_you_mean(wrong_code, known_codes(), "`verlc rules` lists the codes")
