"""Rewrites docs/rules.md from the rules that the compiler declares."""

from pathlib import Path

from verlc.tools.explain.rules import declared_rules

PAGE = Path(__file__).resolve().parents[1] / "docs/rules.md"
HEADER = """\
# Rules

`verlc rules` lists these, and `verlc explain CODE` prints a rule's page, with a failing and a passing example.
A released code keeps its name and meaning. `scripts/rule_table.py` generates this page.

| Severity | Meaning |
|---|---|
| `error` | Upstream will fail |
| `warning` | The job runs, but not as written; or it fails on likely data; or a part of it went unchecked |
| `info` | Advice, which `--verbose` shows |

One finding may be less severe than its rule.

| Code | Severity | Finds |
|---|---|---|
"""


def page():
    rows = (f"| [`{r.code}`](../rules/{r.code}.md) | {r.severity} | {r.summary} |\n" for r in declared_rules())
    return HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
