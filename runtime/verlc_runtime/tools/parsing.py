"""Finding a turn's tool calls with transformers' response parser. Each format is a response template for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import ResponseParser
from transformers.utils.chat_parsing.response_templates import load_response_template

from verlc.core.errors import InputError
from verlc_runtime.failures import explained

CALLS = "tool_calls"
_NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_JSON_OR_TEXT = {"allow_non_json": True}


def _json(start: str, end: str, **dialect: Any) -> dict[str, Any]:
    return {"open_pattern": start, "close": end, "content": "json", "content_args": _JSON_OR_TEXT | dialect}


def _tags(start: str, end: str, parameter: str, value_parser: dict[str, Any] | None = None) -> dict[str, Any]:
    values = value_parser or {"name": "json", "args": _JSON_OR_TEXT}
    content = {"content": "xml-inline", "content_args": {"tag_pattern": parameter, "value_parser": values}}
    return {"open_pattern": start, "close": end, **content}


# As in verl, a call inside the model's reasoning counts too.
FORMATS: dict[str, dict[str, Any]] = {
    "hermes": {
        "open": "<tool_call>",
        "close": "</tool_call>",
        "content": "json",
        "content_args": _JSON_OR_TEXT,
        "transform": {"function": "{content}"},
    },
    "qwen3_coder": _tags(
        r"<tool_call>\s*<function=(?P<name>[^>]+)>",
        "</function>",
        r"<parameter=(?P<key>[^>]+)>\n?(?P<value>.*?)\n?</parameter>",
        {"name": "text", "args": {"strip": False}},
    ),
    "glm": _tags(
        r"<tool_call>\s*(?P<name>[^<\s]+)",
        "</tool_call>",
        r"<arg_key>\s*(?P<key>.*?)\s*</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
    ),
    "seed": _tags(
        r"<seed:tool_call>\s*<function=(?P<name>[^>\n]+)>",
        "</seed:tool_call>",
        r"<parameter=(?P<key>[^>\n]+)>(?P<value>.*?)</parameter>",
    ),
    "minimax": _tags(
        r'(?:<minimax:tool_call>\s*)?<invoke name="(?P<name>[^"]+)">',
        "</invoke>",
        r'<parameter name="(?P<key>[^"]+)">(?P<value>.*?)</parameter>',
    ),
    "gpt-oss": _json(
        r"<\|channel\|>[^<]* to=functions\.(?P<name>[^<\s]+) ?<\|constrain\|>json<\|message\|>", "<|call|>"
    ),
    "gemma4": _json(
        r"<\|tool_call>call:(?P<name>\w+)", "<tool_call|>", unquoted_keys=True, string_delims=[['<|"|>', '<|"|>']]
    ),
}
STOP_TOKENS = {"glm": "<|observation|>", "gpt-oss": "<|call|>", "gemma4": "<tool_call|>"}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any
    """An object, unless the model wrote something else."""


class CallParser:
    def __init__(self, format: str | Mapping[str, Any], tokenizer: Any) -> None:
        field = format if isinstance(format, Mapping) else FORMATS.get(format)
        if field is not None:
            template: Any = {"fields": {CALLS: {"repeats": True, "transform": _NAMED, **field}}}
        elif not (template := tokenizer.response_template) or CALLS not in template["fields"]:
            raise InputError(
                "the tokenizer has no response template for tool calls",
                f"set `episodes.format` to one of {', '.join(FORMATS)}",
            )
        remedy = f"write it as the `{CALLS}` field of a response template of transformers"
        with explained("`episodes.format` is not valid", remedy):
            # The anchor is for prompts, and the parser is given none.
            anchor = {} if "start_anchor_pattern" in template else {"start_anchor": "assistant"}
            self._template = load_response_template({**anchor, **template})
        closing = format.get("close") if isinstance(format, Mapping) else STOP_TOKENS.get(format)
        added = tokenizer.get_added_vocab()
        self.stop_tokens = frozenset([added[closing]] if isinstance(closing, str) and closing in added else [])

    def calls_in(self, text: str, schemas: Sequence[dict[str, Any]]) -> list[ToolCall]:
        """As in verl, one that is malformed or never closed is no call."""
        try:
            # Without `finalize`, which would close an open call. The line break ends a pattern that could grow.
            events = ResponseParser(self._template, prefix="", tools=list(schemas)).feed(text + "\n")
        except (ValueError, KeyError, RecursionError):
            return []
        closed = [event["value"] for event in events if (event["type"], event["field"]) == ("region_close", CALLS)]
        values = [value for one in closed for value in (one if isinstance(one, list) else [one])]
        functions = [value.get("function") for value in values if isinstance(value, dict)]
        return [
            ToolCall(function["name"], function["arguments"])
            for function in functions
            if isinstance(function, dict) and isinstance(function.get("name"), str) and "arguments" in function
        ]
