"""Finding credentials in users' text, so that nothing verlc prints or stores holds one.

A secret is replaced by the placeholder of an unknown, which a generated command turns into `${NAME}`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from verlc.unknown import Unknowns, is_unknown

# A shorter value could be an ordinary word elsewhere, so it is hidden only where it stands beside its name.
_DISTINCTIVE_LENGTH = 8

_VALUE = r"""(?:"(?P<double>[^"$`\n]+)"|'(?P<single>[^'$\n]+)'|\\?["']?(?P<bare>[^\s"'`$;&|<>(){}\[\],\\]+))"""
_SECRET_ENDING = (
    r"(?:(?:api|access|secret|private|auth|wandb|swanlab|openai)[_-]?key(?:_id)?|secret|passw(?:or)?d|token)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_ENDING}$", re.IGNORECASE)
_MODEL_TOKEN = re.compile(
    r"(?:^|_)(?:[eb]os|eo[dt]|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|vision|think|action"
    r"|max|min|num|per|by|next|last|first|gspo|mean)_?token$",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(
    rf"""{_SECRET_ENDING}(?P<joint>\\?["']?[ \t]*(?::[-=]|[=:]|[ \t](?=\S))[ \t]*)(?:["']?\$\{{\w+:?[-=])?{_VALUE}""",
    re.IGNORECASE,
)
_NAME_BEFORE = re.compile(r"[\w-]*$")
_NOT_A_SECRET = re.compile(r"(?:null|none|true|false|empty|\?\?\?|~|\.{0,2}/.*|~/.*|-.*|#.*)", re.IGNORECASE)
_SHAPES = {
    "HF_TOKEN": r"hf_[A-Za-z0-9]{30,}",
    "API_KEY": r"sk-(?<![\w-]sk-)[\w-]{20,}",
    "GITHUB_TOKEN": r"(?:gh[pousr]|github_pat)_\w{30,}",
    "AWS_ACCESS_KEY_ID": r"AKIA[0-9A-Z]{16}",
    "WANDB_API_KEY": r"""wandb[ .]login(?:\(key=|(?: +--?[\w=:/.-]+)* +)["']?(?P<value>[\w-]{20,})""",
    "SWANLAB_API_KEY": r"""swanlab login +-k +["']?(?P<value>\w{12,})""",
    "BEARER_TOKEN": r"Bearer +(?P<value>[\w.~+/=-]{12,})",
    "URL_PASSWORD": r"://[^\s/:@]{0,200}:(?P<value>[^\s/@$]{1,200})@",
}
_SHAPE_PATTERNS = {name: re.compile(pattern) for name, pattern in _SHAPES.items()}


class Secrets:
    """The secrets of one input. `scan` learns them, and the other methods hide them."""

    def __init__(self, unknowns: Unknowns | None = None) -> None:
        self._unknowns = Unknowns() if unknowns is None else unknowns
        self._names: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._names)

    def scan(self, text: str) -> None:
        for name, start, end in _secrets_in(text):
            self._names.setdefault(text[start:end], name)

    def scan_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if _is_secret(name, value):
                self._names.setdefault(value, name)

    def mask(self, text: str) -> str:
        """`text` with a placeholder for each secret."""
        return self._replace(text, lambda name, _: self._placeholder(name))

    def blot(self, text: str) -> str:
        """`text` with asterisks over each secret, so that columns stay where they are."""
        return self._replace(text, lambda _, value: "*" * len(value))

    def mask_value(self, value: Any, key: str = "") -> Any:
        """A config value, lists and maps included, with a placeholder for each secret."""
        if isinstance(value, dict):
            return {name: self.mask_value(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item) for item in value]
        if str(value) in self._names and _is_secret(key, str(value)):
            return self._placeholder(self._names[str(value)])
        return self.mask(value) if isinstance(value, str) else value

    def _placeholder(self, name: str) -> str:
        variable = re.sub(r"\W", "_", name.strip("-")).upper()
        variable = f"_{variable}" if variable[0].isdigit() else variable
        return self._unknowns.add(variable, f"${{{variable}}}")

    def _replace(self, text: str, substitute: Callable[[str, str], str]) -> str:
        if not self._names:
            return text
        spans = [(start, end, self._names.get(text[start:end], name)) for name, start, end in _secrets_in(text)]
        for value, name in self._names.items():
            if len(value) >= _DISTINCTIVE_LENGTH and value in text:
                spans += [(*match.span(), name) for match in re.finditer(re.escape(value), text)]
        pieces, done = [], 0
        for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], substitute(name, text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def _secrets_in(text: str) -> Iterator[tuple[str, int, int]]:
    """Each secret's name, start and end."""
    for match in _ASSIGNED.finditer(text):
        before = _NAME_BEFORE.search(text[max(0, match.start() - 80) : match.start()])
        name = (before[0] if before else "") + text[match.start() : match.start("joint")]
        is_assignment = match["joint"].strip(" \t\\\"'") or name.startswith("--")
        group = match.lastgroup or "bare"
        if is_assignment and _is_secret(name, match[group]):
            yield name, *match.span(group)
    for name, pattern in _SHAPE_PATTERNS.items():
        for match in pattern.finditer(text):
            if not is_unknown(match[0]):
                yield name, *match.span("value" if "value" in pattern.groupindex else 0)


def _is_secret(name: str, value: str) -> bool:
    if not value or not _SECRET_NAME.search(name) or _NOT_A_SECRET.fullmatch(value) or is_unknown(value):
        return False
    if name.lower().endswith("token"):
        # Most tokens in a training script are the model's: a count, a switch or a marker such as `<|im_end|>`.
        looks_opaque = re.fullmatch(r"(?!\d+$)[\w.~+/=-]{6,}", value) is not None
        return looks_opaque and not _MODEL_TOKEN.search(name)
    return True
