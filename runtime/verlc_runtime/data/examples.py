"""Reading rows of either layout as chat messages with a ground truth."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from verlc.errors import InputError
from verlc.recipe.model import Data
from verlc_runtime.data.files import Origin, Row, read_rows, read_text
from verlc_runtime.failures import explained
from verlc_runtime.identity import derive_seed

MEDIA_COLUMNS = {"image", "images", "video", "videos", "audio", "audios"}
TEXT_ONLY = "verlc trains on text alone: use data without images, videos or audio"
SET_PROMPT_KEY = "set `data.prompt_key` to the prompt's column"

Message = dict[str, Any]


@dataclass(frozen=True)
class Example:
    origin: Origin
    messages: list[Message]
    ground_truth: Any
    data_source: Any
    extra_info: dict[str, Any]


def read_examples(data: Data, files: Sequence[Path]) -> list[Example]:
    wrap = _prompt_wrapper(data)
    rows = (row for file in files for row in read_rows(file))
    examples = [_example(row, data, wrap) for row in islice(rows, None if data.shuffle else data.max_rows)]
    if not examples:
        raise InputError(f"there are no rows in {', '.join(data.train)}", "point `data.train` at your prompts")
    if data.max_rows is not None and data.max_rows < len(examples):
        return random.Random(derive_seed(data.seed, "rows")).sample(examples, data.max_rows)
    return examples


def _example(row: Row, data: Data, wrap: Callable[[str], str]) -> Example:
    _refuse_media(row)
    if data.layout == "verl":
        messages, ground_truth = _chat_messages(row, data.prompt_key), _nested_ground_truth(row)
        row.column("data_source", "add it: in the `verl` layout it names each row's task")
    else:
        prompt = _prompt_string(row, data.prompt_key)
        with explained(f"{row.origin}: {data.prompt_template} cannot be rendered", "correct the template"):
            messages = [{"role": "user", "content": wrap(prompt)}]
        ground_truth = row.column(data.answer_key, "set `data.answer_key` to the ground truth's column")
    extra_info = row.columns.get("extra_info") or {}
    if not isinstance(extra_info, dict):
        if data.layout == "verl":
            raise row.fault("extra_info", f"expected an object, found {_kind(extra_info)}")
        extra_info = {}
    return Example(row.origin, messages, ground_truth, row.columns.get("data_source"), extra_info)


def _refuse_media(row: Row) -> None:
    for name, value in row.columns.items():
        first = value[0] if isinstance(value, list) and value else value
        # Hugging Face datasets store a picture or a clip as `bytes` and `path`, under any column name.
        if (name in MEDIA_COLUMNS and value) or (isinstance(first, dict) and first.keys() == {"bytes", "path"}):
            raise row.fault(name, "it holds images, videos or audio", TEXT_ONLY)


def _chat_messages(row: Row, key: str) -> list[Message]:
    messages = row.column(key, SET_PROMPT_KEY)
    if not isinstance(messages, list) or not messages:
        remedy = "for prompts that are plain strings, set `data.layout: easyr1`" if isinstance(messages, str) else None
        raise row.fault(key, f"expected a list of chat messages, found {_kind(messages)}", remedy)
    return [_chat_message(row, key, number, message) for number, message in enumerate(messages, start=1)]


def _chat_message(row: Row, key: str, number: int, message: Any) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise row.fault(key, f"message {number} is not an object with `role` and `content`")
    content = message.get("content")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise row.fault(key, f"message {number} has a part that is not text", TEXT_ONLY)
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise row.fault(key, f"the `content` of message {number} is {_kind(content)}, not text")
    return {**message, "content": content}


def _nested_ground_truth(row: Row) -> Any:
    value = row.column("reward_model", "add it with `ground_truth` inside, or set `data.layout: easyr1`")
    if not isinstance(value, dict) or "ground_truth" not in value:
        raise row.fault("reward_model", "expected an object with `ground_truth`")
    return value["ground_truth"]


def _prompt_string(row: Row, key: str) -> str:
    prompt = row.column(key, SET_PROMPT_KEY)
    if not isinstance(prompt, str):
        remedy = "for prompts that are chat messages, set `data.layout: verl`" if isinstance(prompt, list) else None
        raise row.fault(key, f"expected a string, found {_kind(prompt)}", remedy)
    return prompt


def _kind(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    names: dict[type, str] = {str: "a string", dict: "an object"}
    return names.get(type(value), f"a value of type {type(value).__name__}")


def _prompt_wrapper(data: Data) -> Callable[[str], str]:
    if data.prompt_template is None:
        return str
    path = Path(data.prompt_template).expanduser()
    text = read_text(path)
    sandbox = ImmutableSandboxedEnvironment()
    try:
        variables = meta.find_undeclared_variables(sandbox.parse(text))
        template = sandbox.from_string(text.strip())
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid Jinja: {error.message}") from None
    if "content" not in variables:
        raise InputError(f"{path} never uses `content`, so every prompt would be the same", "add `{{ content }}`")
    return lambda content: template.render(content=content)
