"""A profile's `overlay/lowering.toml`.

Keys may start with one of the file's `prefixes`. Patterns take `*` and `{a,b}`, and `a.*` also matches `a` itself.
TOML has no null, so conditions write it as "null"; a key that the config lacks counts as null.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import translate
from functools import cache, cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from verlc.lower.report import FieldClass
from verlc.profiles import Profile


def _expand(key: str, info: ValidationInfo) -> str:
    head, dot, rest = key.partition(".")
    return f"{(info.context or {}).get(head, head)}{dot}{rest}"


Key = Annotated[str, AfterValidator(_expand)]
Values = Annotated[list[Any], AfterValidator(lambda values: [None if value == "null" else value for value in values])]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Claim(_Table):
    """A class and its reason for the keys that match, in the jobs that meet the conditions."""

    kind: FieldClass = Field("unsupported", alias="class")
    keys: list[Key] = []
    reason: str
    source: str
    """The upstream file that bears it out."""
    engines: list[str] | None = None
    when: dict[Key, Values] = {}
    """Each of these keys must have one of its values."""
    exception: dict[Key, Values] = Field({}, alias="except")
    """The claim is void if each of these keys has one of its values."""

    def matches(self, key: str) -> bool:
        return bool(self._pattern.fullmatch(key))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        patterns = [pattern for key in self.keys for pattern in _alternatives(key)]
        patterns += [pattern.removesuffix(".*") for pattern in patterns]
        return re.compile("|".join(map(translate, patterns)))


class Limit(Claim):
    """Something that the runtime lacks. It falls on its switches even at their defaults, and on `keys` if set."""

    unless: dict[Key, Values] = {}
    """The switches, each with its harmless values. Without any, the first key of `when` is the switch."""
    name: str | None = None
    """What the job does without when the limit is not in force. Its keys are then informational."""


class KeyRule(Claim):
    """The class of keys that neither the dialect nor a limit has dealt with."""

    target: str | None = None
    only_if_set: bool = False


class LoraKeys(_Table):
    rank: Key
    alpha: Key
    targets: Key
    exclude: Key | None = None
    adapter: Key | None = None


class Engine(_Table):
    """Where one of verl's training engines reads its settings. None means that it has no such key."""

    sections: list[Key]
    lr_schedule: list[Key]
    """The first that is not null applies."""
    min_lr: Key | None = None
    min_lr_ratio: Key | None = None
    warmup_steps: Key | None = None
    betas: Key | None = None
    beta1: Key | None = None
    beta2: Key | None = None
    eps: Key | None = None
    zero_disables_clipping: bool = False
    lora: LoraKeys | None = None
    layers: dict[str, list[str]] = {}
    """The engine's own layer names, as Hugging Face modules."""


class Overlay(_Table):
    prefixes: dict[str, str]
    paths_as_written: list[Key] = []
    keys: dict[str, Key] = {}
    copies: dict[Key, str]
    """Upstream keys whose value goes unchanged to a recipe key."""
    choices: dict[str, dict[str, str]]
    """Upstream's names for a thing, with the recipe's name for each."""
    engines: dict[str, Engine] = {}
    limits: list[Limit]
    rules: list[KeyRule]


@cache
def overlay_of(profile: Profile) -> Overlay:
    tables = profile.overlay("lowering")
    return Overlay.model_validate(tables, context=tables["prefixes"])


def _alternatives(pattern: str) -> Iterator[str]:
    if braces := re.search(r"\{([^{}]*)\}", pattern):
        for choice in braces[1].split(","):
            yield from _alternatives(pattern[: braces.start()] + choice + pattern[braces.end() :])
    else:
        yield pattern
