"""The `${{ ... }}` and `{{ ... }}` that a scheduler, Helm or Jinja fills in before a YAML file is used."""

import re

from verlc.frontend.embedded.located import Located, joined, substituted

TOKEN = r"__TEMPLATE_(\d+)__"
ANY_VALUE = "__TEMPLATE_0__"
_EXPRESSION = r"\$\[\[.*?\]\]|\$?\{\{(.*?)\}\}|<< *((?:pipeline\.)?parameters\.[\w.-]+) *>>"
_KEYWORDS = r"(?:if|else|end|range|with|define|include|template|toYaml|tpl)\b|/\*|\$\w+ *:?=|[^{}\n]*\| *n?indent\b"
_DIRECTIVE = rf"(?:\{{%[-+]? *(\w+).*?%\}}|\{{\{{-? *({_KEYWORDS}).*?\}}\}})"
_OPENERS = ("if", "range", "with", "define", "for")


def with_tokens(text: Located) -> tuple[Located, list[str]]:
    """The text as YAML can parse it, and the expression that each token in it stands for."""
    expressions = ["value"]

    def token(found: re.Match[str]) -> str:
        expressions.append((found[1] or found[2] or "optional").strip(" -"))
        return f"__TEMPLATE_{len(expressions) - 1}__"

    if "{{" in text or "{%" in text:
        text = _first_branches(text)
    return substituted(_EXPRESSION, token, text), expressions


def _first_branches(text: Located) -> Located:
    """Without the template's directives, and without what stands in an `else`."""
    kept, done = [], 0
    skipping: list[bool] = []
    for found in re.finditer(rf"(?m)^[ \t]*(?:{_DIRECTIVE}[ \t]*)+?\n|(?<!\$){_DIRECTIVE}", text):
        keyword = next(filter(None, found.groups()))
        is_line = found[0].endswith("\n")
        if is_line and len(re.findall(r"\{[{%]", found[0])) > 1:
            # A branch on one line goes as a whole, so it leaves no blank line in a continued command.
            keyword = "include"
        elif keyword in ("include", "template", "toYaml", "tpl") and not is_line:
            continue
        kept += [text[done : found.start()]] * (not any(skipping))
        done = found.end()
        if keyword in _OPENERS:
            skipping.append(False)
        elif keyword in ("else", "elif") and skipping:
            skipping[-1] = True
        elif keyword.startswith("end") and skipping:
            skipping.pop()
    return joined([*kept, text[done:]])
