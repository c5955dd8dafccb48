"""Reading rows of either layout as chat messages with a ground truth."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from verlc.errors import InputError
from verlc.recipe.model import Data
from verlc_runtime.data.files import Origin, Row, count_rows, read_rows, read_text
from verlc_runtime.data.images import PLACEHOLDER, ImageSource, image_sources
from verlc_runtime.failures import cause
from verlc_runtime.identity import derive_seed

MEDIA_COLUMNS = {"image", "images", "video", "videos", "audio", "audios"}
TEXT_AND_IMAGES = "verlc trains on text, and on images in the column `data.image_key`; not on videos or audio"
GIVE_ROLE_AND_TEXT = "give each message a `role` and a `content`"
SET_PROMPT_KEY = "set `data.prompt_key` to the prompt's column"

Message = dict[str, Any]
Wrapper = Callable[[Row, str], str]


@dataclass(frozen=True)
class Example:
    origin: Origin
    messages: list[Message]
    ground_truth: Any
    data_source: Any
    extra_info: dict[str, Any]
    images: Sequence[ImageSource] = ()
    """One for each placeholder in the messages."""

    @property
    def text(self) -> str:
        """The prompt for a person to read."""
        if len(self.messages) == 1:
            return str(self.messages[0]["content"])
        return "\n".join(f"{message['role']}: {message['content']}" for message in self.messages)


def read_examples(data: Data, files: Sequence[Path], max_rows: int | None) -> Iterator[Example]:
    """One at a time, in the files' order."""
    wrap = prompt_wrapper(data.prompt_template)
    rows: Iterator[Row] = (row for file in files for row in read_rows(file))
    if max_rows and data.shuffle and max_rows < (count := sum(map(count_rows, files))):
        chosen = set(random.Random(derive_seed(data.seed, "rows")).sample(range(count), max_rows))
        rows = (row for index, row in enumerate(rows) if index in chosen)
    row = None
    for row in islice(rows, max_rows):
        yield _example(row, data, wrap)
    if row is None:
        raise InputError(f"there are no rows in {', '.join(map(str, files))}", "name files that hold your prompts")


def _example(row: Row, data: Data, wrap: Wrapper) -> Example:
    _refuse_other_media(row, data.image_key)
    if data.layout == "verl":
        messages = _chat_prompt(row, data.prompt_key)
        ground_truth = nested_ground_truth(row, "set `data.layout: easyr1`")
        row.column("data_source", "add it: in the `verl` layout it names each row's task")
    else:
        messages = [{"role": "user", "content": wrap(row, _prompt_string(row, data.prompt_key))}]
        ground_truth = row.column(data.answer_key, "set `data.answer_key` to the ground truth's column")
    extra_info = row.columns.get("extra_info") or {}
    if not isinstance(extra_info, dict):
        if data.layout == "verl":
            raise row.fault("extra_info", f"expected an object, found {_kind(extra_info)}")
        extra_info = {}
    images = image_sources(row, data.image_key, data.image_dir, (message["content"] for message in messages))
    return Example(row.origin, messages, ground_truth, row.columns.get("data_source"), extra_info, images)


def _refuse_other_media(row: Row, image_key: str) -> None:
    for name, value in row.columns.items():
        if name == image_key:
            continue
        first = value[0] if isinstance(value, list) and value else value
        # Hugging Face datasets store a picture or a clip as `bytes` and `path`, under any column name.
        if (name in MEDIA_COLUMNS and value) or (isinstance(first, dict) and first.keys() == {"bytes", "path"}):
            raise row.fault(name, "it holds images, videos or audio", TEXT_AND_IMAGES)


def _chat_prompt(row: Row, key: str) -> list[Message]:
    messages = row.column(key, SET_PROMPT_KEY)
    if not isinstance(messages, list) or not messages:
        remedy = "for prompts that are plain strings, set `data.layout: easyr1`" if isinstance(messages, str) else None
        raise row.fault(key, f"expected a list of chat messages, found {_kind(messages)}", remedy)
    return chat_messages(row, key)


def chat_messages(row: Row, key: str) -> list[Message]:
    """The list in a column, with each message's parts joined into one text."""
    return [_chat_message(row, key, number, message) for number, message in enumerate(row.columns[key], start=1)]


def _chat_message(row: Row, key: str, number: int, message: Any) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise row.fault(key, f"message {number} is not an object with `role` and `content`", GIVE_ROLE_AND_TEXT)
    content = message.get("content")
    if isinstance(content, list):
        parts = [_part_text(part) for part in content]
        if None in parts:
            raise row.fault(key, f"message {number} has a part that is not text", TEXT_AND_IMAGES)
        content = "".join(filter(None, parts))
    if not isinstance(content, str):
        raise row.fault(key, f"the `content` of message {number} is {_kind(content)}, not text", GIVE_ROLE_AND_TEXT)
    return {**message, "content": content}


def _part_text(part: Any) -> str | None:
    if not isinstance(part, dict):
        return None
    if part.get("type") == "image" and not any(part.get(key) for key in ("image", "url", "path")):
        return PLACEHOLDER
    return part["text"] if isinstance(part.get("text"), str) else None


def nested_ground_truth(row: Row, other_layout: str) -> Any:
    value = row.column("reward_model", f"add it with `ground_truth` inside, or {other_layout}")
    if not isinstance(value, dict) or "ground_truth" not in value:
        raise row.fault("reward_model", "expected an object with `ground_truth`", "add it")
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


def prompt_wrapper(file: str | Path | None) -> Wrapper:
    """Puts a row's prompt into the Jinja template in `file`, if there is one."""
    if file is None:
        return lambda _, prompt: prompt
    path = Path(file).expanduser()
    text = read_text(path)
    sandbox = ImmutableSandboxedEnvironment()
    try:
        variables = meta.find_undeclared_variables(sandbox.parse(text))
        template = sandbox.from_string(text.strip())
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid Jinja: {error.message}", "correct it") from None
    if "content" not in variables:
        raise InputError(f"{path} never uses `content`, so every prompt would be the same", "add `{{ content }}`")

    def wrap(row: Row, prompt: str) -> str:
        try:
            return template.render(content=prompt)
        except Exception as error:  # A template can raise anything.
            problem = f"{row.origin}: {file} cannot be rendered: {cause(error)}"
            raise InputError(problem, "correct the template") from None

    return wrap
