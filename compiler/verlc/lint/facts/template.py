"""What the chat template can do."""

import re

from verlc.assets.chat_template import chat_template
from verlc.assets.reading import CannotTellError
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact

# The first that the text holds counts, since the first two forms are inside `<tool_call>` too.
_CALL_SIGNS = {"<function=": "qwen3_coder", "<arg_key>": "glm", "<|channel|>": "gpt-oss", "<tool_call>": "hermes"}
_TYPE_FORMATS = {"qwen3_5": "qwen3_coder", "gpt_oss": "gpt-oss"}


def _template(job: LocalJob) -> Fact:
    """The job's own text, or else the tokenizer's, which is empty if it has none."""
    keys = job.overlay["models"]["actor"]
    for key in keys.get("templates", ()):
        if isinstance(text := job.value(key), str) and text:
            # EasyR1's key names a file, and any text without Jinja in it is not the template itself.
            if "{" not in text:
                raise UndecidableError
            return Fact(text, (key,))
    key = next(key for key in (keys.get("tokenizer", ""), keys["path"]) if key == keys["path"] or job.value(key))
    if not (folder := job.files.find_model(job.value(key))):
        raise UndecidableError
    return Fact(chat_template(folder), (key, keys["path"]))


def has_template(job: LocalJob) -> Fact:
    fact = _template(job)
    return fact._replace(value=bool(fact.value))


def _has(job: LocalJob, pattern: str) -> Fact:
    if not (fact := _template(job)).value:
        raise UndecidableError
    return fact._replace(value=re.search(pattern, fact.value) is not None)


def template_tools(job: LocalJob) -> Fact:
    return _has(job, r"\btools\b")


def template_thinking_switch(job: LocalJob) -> Fact:
    return _has(job, r"\benable_thinking\b")


def template_refuses_system(job: LocalJob) -> Fact:
    return _has(job, r"""== *['"]system['"] *-?%\}\s*\{\{-? *raise_exception""")


def tool_format(job: LocalJob) -> Fact:
    """The name of verl's parser for the calls that the template writes."""
    try:
        fact, signs = _template(job), _CALL_SIGNS
    except (UndecidableError, CannotTellError):
        fact, signs = job.fact("hf.model_type"), _TYPE_FORMATS
    if not (name := next((name for sign, name in signs.items() if sign in str(fact.value)), None)):
        raise UndecidableError
    return fact._replace(value=name)
