"""Does the prompt template render, with the prompt in it?"""

from __future__ import annotations

import re
from pathlib import Path

from verlc.core.diagnostics import Rule
from verlc.core.source import MAX_FILE_BYTES
from verlc.lint.faults import UndecidableError
from verlc.lint.rules.local_files.scene import Scene, quoted, read_head

PROMPT_TEMPLATE = Rule(
    "prompt-template",
    "error",
    r"""The prompt template is not valid Jinja, or leaves the prompt out.

    EasyR1 renders `data.format_prompt` with Jinja, and passes the row's prompt as `content`
    (`verl/utils/dataset.py`). Invalid Jinja, such as `\boxed{{}}` from a Python format string, fails at the first
    row.

    A template that never uses `content` is a warning, and worse: the job runs, and the model never sees a question.
    Other variables come out empty.""",
)

_PLAIN_USE = r"\{\{\s*content\s*(\|\s*trim\s*)?\}\}"
_RAW = "put braces that are meant as text between `{% raw %}` and `{% endraw %}`"


class _InvalidError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def check(scene: Scene, key: str, path: Path) -> None:
    content = read_head(path, MAX_FILE_BYTES)
    if len(content) in (0, MAX_FILE_BYTES):
        return
    file = f"the template {quoted(path.name)}"
    try:
        names = _variables(content.decode())
    except UnicodeDecodeError:
        scene.report(PROMPT_TEMPLATE, f"{file} is not UTF-8 text", [key], "save it as UTF-8")
        return
    except _InvalidError as error:
        scene.report(PROMPT_TEMPLATE, f"{file} is not valid Jinja at line {error.line}", [key], _RAW)
        return
    if "content" not in names:
        message = f"{file} never uses `content`, so every row gets the same prompt, without its question"
        scene.report(PROMPT_TEMPLATE, message, [key], "put `{{ content }}` where the question goes", severity="warning")
    elif others := sorted(names - {"content"}):
        message = f"{file} uses {quoted(*others)}, but only `content` is passed and the rest comes out empty"
        scene.report(PROMPT_TEMPLATE, message, [key], _RAW, severity="warning")


def _variables(text: str) -> set[str]:
    """Jinja is slow to import, so it is spared the usual template, which only inserts the prompt."""
    rest, uses = re.subn(_PLAIN_USE, "", text)
    if not re.search(r"\{[{%#]", rest) and "{{{" not in text:
        return {"content"} if uses else set()
    import jinja2

    try:
        tree = jinja2.Environment().parse(text)
    except jinja2.TemplateSyntaxError as error:
        raise _InvalidError(error.lineno) from None
    except RecursionError:
        raise UndecidableError from None
    # Jinja's own search for variables evaluates constant expressions, and reading must run nothing.
    used = {node.name for node in tree.find_all(jinja2.nodes.Name)} - set(jinja2.Environment().globals)
    # A template with logic of its own may define other names, or allow for their absence.
    return used & {"content"} if "{%" in text or "default" in text else used
