"""The templates, and the quoting that keeps a user's text from being run as shell code."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import FileSystemLoader, StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from verlc.core.unknown import placeholder

HOME = placeholder("HOME")
"""Stands at the start of a sample's path."""

# What shellcheck warns of, although the quoted text is meant exactly as it is written.
_FALSE_ALARMS = {
    "SC2016": r"[$`]",
    "SC1003": r"\\",
    "SC1111,SC1112": "[\u2018\u2019\u201c\u201d]",
}


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.sh.j2").render(**values)


def waived_for(texts: Iterable[str]) -> list[str]:
    """The shellcheck codes that quoting these texts would set off."""
    joined = "\n".join(texts)
    return [codes for codes, pattern in _FALSE_ALARMS.items() if re.search(pattern, joined)]


def quoted(word: str) -> str:
    """An override for bash. Hydra's own quotes read best between double ones."""
    key, equals, value = word.partition("=")
    if re.fullmatch(r"[\w./:+@-]+", value, re.ASCII):
        return f'{key}="$HOME{value.removeprefix(HOME)}"' if value.startswith(HOME) else word
    is_inert = "'" in value and not re.search(r'[$`"\\!]', value)
    return key + equals + (f'"{value}"' if is_inert else _single(value))


def _single(text: str) -> str:
    """Unlike `shlex.quote` it always quotes, since a bare comma in an array looks like a mistake to shellcheck."""
    return "'" + text.replace("'", "'\"'\"'") + "'"


@cache
def _environment() -> SandboxedEnvironment:
    environment = SandboxedEnvironment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # `${#array[@]}` would open one of Jinja's usual comments.
        comment_start_string="{##",
    )
    environment.filters["quoted"] = quoted
    return environment
