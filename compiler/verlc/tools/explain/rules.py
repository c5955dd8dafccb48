"""A rule's explanation, with its failing and its passing example from `rules/CODE.md`."""

import re
from dataclasses import dataclass
from typing import Literal

from verlc.core.diagnostics import Severity
from verlc.core.files import bundled
from verlc.lint.registry import all_rules, rule_named

_FENCED = re.compile(r"^```(\S*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
REPEATED = re.compile(r"\{\{(\S+) x (\d+)\}\}")


@dataclass(frozen=True)
class RuleSummary:
    code: str
    severity: Severity
    summary: str


@dataclass(frozen=True)
class RuleList:
    rules: list[RuleSummary]


@dataclass(frozen=True)
class ExampleFile:
    name: str
    text: str
    """`{{TEXT x N}}` in it stands for TEXT written N times."""
    saved_with: tuple[str, ...]
    """What the text cannot show: `crlf` and `bom`."""


@dataclass(frozen=True)
class RuleExample:
    command: str
    files: list[ExampleFile]


@dataclass(frozen=True)
class RuleExplanation(RuleSummary):
    kind: Literal["rule"]
    description: str
    failing: RuleExample
    passing: RuleExample


def list_rules() -> RuleList:
    return RuleList([RuleSummary(rule.code, rule.severity, rule.summary) for rule in all_rules()])


def explain_rule(code: str) -> RuleExplanation:
    rule, text = rule_named(code), (bundled("rules") / f"{code}.md").read_text(encoding="utf-8")
    failing, passing = map(_example, re.split(r"(?m)^## (?:Failing|Passing)$", text)[1:])
    return RuleExplanation(code, rule.severity, rule.summary, "rule", rule.description, failing, passing)


def _example(section: str) -> RuleExample:
    """A `console` block gives the command. Without one, the first file is linted."""
    files, command = [], None
    for language, label, text in _FENCED.findall(section):
        if language == "console":
            command = text.strip().removeprefix("$ ")
        else:
            name, *saved_with = label.split()
            files.append(ExampleFile(name, text, tuple(saved_with)))
    return RuleExample(command or f"verlc lint {files[0].name}", files)
