"""The rules that the compiler declares, and each one's page in `rules/`."""

import pkgutil
import re
from functools import cache
from importlib import import_module
from typing import NamedTuple

import verlc
from verlc.core.diagnostics import Rule
from verlc.core.files import bundled

_FENCED = re.compile(r"^```(\S*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
REPEATED = re.compile(r"\{\{(\S+) x (\d+)\}\}")
_PROMPT = "$ "


class File(NamedTuple):
    name: str
    text: str
    """`{{TEXT x N}}` in it stands for TEXT written N times."""
    saved_with: tuple[str, ...]
    """What a page cannot show: `crlf` and `bom`."""

    @property
    def is_abridged(self) -> bool:
        return bool(REPEATED.search(self.text))


class Example(NamedTuple):
    files: list[File]
    command: str
    """From a `console` block. Without one, the first file is linted."""


class Page(NamedTuple):
    failing: Example
    passing: Example


@cache
def declared_rules() -> list[Rule]:
    """Every rule, by code. This imports the whole compiler, so a check must never call it."""
    names = (module.name for module in pkgutil.walk_packages(verlc.__path__, "verlc."))
    # The language server declares no rule, and needs an extra.
    modules = [import_module(name) for name in names if not name.startswith(("verlc.__main__", "verlc.lsp."))]
    rules = {value for module in modules for value in vars(module).values() if isinstance(value, Rule)}
    return sorted(rules, key=lambda rule: (rule.code, rule.severity))


def page_of(code: str) -> Page:
    text = (bundled("rules") / f"{code}.md").read_text(encoding="utf-8")
    _, failing, passing = re.split(r"^## (?:Failing|Passing)$", text, flags=re.MULTILINE)
    return Page(_example(failing), _example(passing))


def _example(section: str) -> Example:
    files, command = [], None
    for language, label, text in _FENCED.findall(section):
        if language == "console":
            command = text.strip().removeprefix(_PROMPT)
        else:
            name, *saved_with = label.split()
            files.append(File(name, text, tuple(saved_with)))
    return Example(files, command or f"verlc lint {files[0].name}")
