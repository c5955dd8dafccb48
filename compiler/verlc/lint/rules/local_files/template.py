"""Does the prompt template render, with the prompt in it?"""

import re

from verlc.assets.quoting import quoted
from verlc.assets.reading import DamagedFileError, read_whole
from verlc.core.diagnostics import Rule
from verlc.core.source import MAX_FILE_BYTES
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob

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


def check(job: LocalJob) -> None:
    key = job.key("data.prompt_template")
    if not ((path := job.files.find(job.value(key))) and (content := read_whole(path, MAX_FILE_BYTES))):
        return
    file = f"the template {quoted(path.name)}"
    try:
        names = _variables(content.decode())
    except UnicodeDecodeError:
        job.report(PROMPT_TEMPLATE, f"{file} is not UTF-8 text", [key], "save it as UTF-8")
        return
    except DamagedFileError as error:
        job.report(PROMPT_TEMPLATE, f"{file} {error}", [key], _RAW)
        return
    if "content" not in names:
        message = f"{file} never uses `content`, so every row gets the same prompt, without its question"
        job.report(PROMPT_TEMPLATE, message, [key], "put `{{ content }}` where the question goes", severity="warning")
    elif others := sorted(names - {"content"}):
        message = f"{file} uses {quoted(*others)}, but only `content` is passed and the rest comes out empty"
        job.report(PROMPT_TEMPLATE, message, [key], _RAW, severity="warning")


def _variables(text: str) -> set[str]:
    """Jinja is slow to import, so it is not used for the usual template, which only inserts the prompt."""
    rest, uses = re.subn(_PLAIN_USE, "", text)
    if not re.search(r"\{[{%#]", rest) and "{{{" not in text:
        return {"content"} if uses else set()
    import jinja2

    try:
        tree = jinja2.Environment().parse(text)
    except jinja2.TemplateSyntaxError as error:
        raise DamagedFileError(f"is not valid Jinja at line {error.lineno}") from None
    except RecursionError:
        raise UndecidableError from None
    # Jinja's own search for variables evaluates constant expressions, and reading must run nothing.
    used = {node.name for node in tree.find_all(jinja2.nodes.Name)} - set(jinja2.Environment().globals)
    # A template with logic of its own may define other names, or allow for their absence.
    return used & {"content"} if "{%" in text or "default" in text else used
