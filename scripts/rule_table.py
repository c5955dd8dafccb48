"""Rewrites docs/rules.md from the rules that the compiler declares."""

import pkgutil
from importlib import import_module
from pathlib import Path

import verlc
from verlc.diagnostics import Rule

PAGE = Path(__file__).resolve().parents[1] / "docs/rules.md"
HEADER = """\
# Diagnostic codes

An `error` means that upstream will fail. A `warning` means that the job runs, but not as written, or that a part of it
went unchecked. A released code keeps its name and meaning. `scripts/rule_table.py` generates this page.

| Code | Severity | Meaning |
|---|---|---|
"""


def declared_rules():
    names = (module.name for module in pkgutil.walk_packages(verlc.__path__, "verlc."))
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    rules = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    return sorted(rules, key=lambda rule: (rule.code, rule.severity))


def page():
    return HEADER + "".join(f"| `{rule.code}` | {rule.severity} | {rule.summary} |\n" for rule in declared_rules())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
