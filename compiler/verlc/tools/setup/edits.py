"""Adding to a project's settings and hooks as text, so that their comments and layout stay.

Each result is parsed again, and must differ from the original by the addition alone.
"""

import json
import re
from contextlib import suppress
from textwrap import indent
from typing import Any

import yaml

from verlc.core.errors import VerlcError
from verlc.core.files import parse_toml
from verlc.core.source import Source
from verlc.core.text import one_line

HOOK = """\
- repo: local
  hooks:
    - id: verlc
      name: verlc lint
      entry: verlc lint --only-jobs
      language: system
      types: [text]
      exclude_types: [markdown, json]
      require_serial: true
"""
_BOM = "\ufeff"


def with_profile(settings: Source, name: str | None, note: str) -> str:
    """`settings` is a `verlc.toml`, or a `pyproject.toml` that has the table."""
    if name is None:
        return settings.text or f"# Settings for `verlc lint`. This file {one_line(note)}.\n"
    wanted = parse_toml(settings.text.removeprefix(_BOM))
    is_shared = settings.name.endswith("pyproject.toml")
    table = wanted["tool"]["verlc"] if is_shared else wanted
    if "profile" in table:
        return settings.text
    table["profile"] = name
    line = f"profile = {json.dumps(name, ensure_ascii=False)}"
    place = re.search(
        r"(?m)^\ufeff?[ \t]*\[ *tool\.verlc *\].*\n?" if is_shared else r"\A\ufeff?(?:#.*\n)*", settings.text
    )
    with suppress(ValueError):
        if place and parse_toml((text := _inserted(settings, place.end(), f"{line}\n")).removeprefix(_BOM)) == wanted:
            return text
    raise VerlcError(f"cannot add to verlc's settings in {settings.name}", f"add `{line}` to them, and run this again")


def with_hook(config: Source) -> str:
    if re.search(r"""(?m)^[^#\n]*\b(?:id["']?: *["']?verlc(?![\w-])|verlc lint\b)""", config.text):
        return config.text
    with suppress(yaml.YAMLError, TypeError, RecursionError):
        before: Any = yaml.safe_load(config.text) or {}
        wanted = {**before, "repos": [*yaml.safe_load(HOOK), *({**before}.get("repos") or ())]}
        if yaml.safe_load(text := _hook_added(config)) == wanted:
            return text
    remedy = f"add this under `repos`, and run this again; or pass --no-hook\n{HOOK.rstrip()}"
    raise VerlcError(f"cannot add to {config.name}, which is not a block of YAML with a list `repos`", remedy)


def _hook_added(config: Source) -> str:
    """At the top of the list, since the comments after its end may belong to the next key."""
    key = re.search(r"""(?m)^\ufeff?["']?repos["']? *:(?P<empty> *\[ *\])?(?P<rest>.*\n?)""", config.text)
    if key is None:
        return _inserted(config, len(config.text), f"repos:\n{indent(HOOK, '  ')}")
    first = re.match(r"(?:[ \t\r]*(?:#.*)?\n)*( *)-", config.text[key.end() :])
    text = _inserted(config, key.end(), indent(HOOK, first[1] if first else "  "))
    return text[: key.start("empty")] + text[key.end("empty") :] if key["empty"] else text


def _inserted(source: Source, at: int, lines: str) -> str:
    before = source.text[:at]
    lines = "\n" * (before.removeprefix(_BOM)[-1:] not in ("", "\n")) + lines
    return before + (lines.replace("\n", "\r\n") if "\r\n" in source.text else lines) + source.text[at:]
