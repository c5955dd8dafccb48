"""A profile's `overlay/lowering.toml`.

Keys may start with one of the file's `prefixes`. Patterns take `*` and `{a,b}`, and `a.*` also matches `a` itself.
TOML has no null, so conditions write it as "null"; a key that the config lacks counts as null.
A `source` is a file of the release whose overlay states it. An `id` lets a later overlay change or drop the entry.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from verlc.lower.report import FieldClass
from verlc.profiles import Profile


def _expand(key: str, info: ValidationInfo) -> str:
    head, dot, rest = key.partition(".")
    return f"{(info.context or {}).get(head, head)}{dot}{rest}"


Key = Annotated[str, AfterValidator(_expand)]
Value = Annotated[Any, AfterValidator(lambda value: None if value == "null" else value)]
Values = list[Value]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Claim(_Table):
    """A class and its reason for the keys that match, in the jobs that meet the conditions."""

    id: str | None = None
    kind: FieldClass = Field("unsupported", alias="class")
    keys: list[Key] = []
    reason: str
    source: str
    """The upstream file that bears it out."""
    engines: list[str] | None = None
    legacy_workers: bool | None = None
    stock: bool | None = None
    """Whether the job runs the release's own main trainer, and neither a fork nor another entry point."""
    when: dict[Key, Values] = {}
    """Each of these keys must have one of its values."""
    exception: dict[Key, Values] = Field({}, alias="except")
    """The claim is void if each of these keys has one of its values."""

    def matches(self, key: str) -> bool:
        return bool(self._pattern.fullmatch(key))

    def names(self, key: str) -> bool:
        """Whether the key is spelled out, as opposed to caught by a `*`."""
        return any(key in _alternatives(pattern) for pattern in self.keys)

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
    feature: str | None = None
    """What the job needs when the limit is in force, if that is not `name`. `{}` stands for the switch's value."""


class Dead(Claim):
    """Keys that the dialect would read, and that upstream does not."""

    acts_as: dict[Key, Value]
    """The value that upstream behaves as if each had."""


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
    clip: list[Key]
    """The first that is not null applies."""
    betas: Key | None = None
    beta1: Key | None = None
    beta2: Key | None = None
    eps: Key | None = None
    zero_disables_clipping: bool = False
    lora: LoraKeys | None = None
    layers: dict[str, list[str]] = {}
    """The engine's own layer names, as Hugging Face modules."""


class LegacyEngine(_Table):
    """How an engine's legacy worker differs."""

    clip: list[Key]
    zero_warmup_is_none: bool = False
    """Whether 0 warm-up steps mean just that, and only a negative number defers to the ratio."""


class Entry(_Table):
    """One of upstream's entry points that trains with the PPO workers."""

    id: str | None = None
    modules: list[str]
    moves_keys: bool = False
    """Whether it applies the overlay's `moves`."""
    streams: bool = False
    """Whether its batch is a number of mini-batches, and its length a number of prompts."""
    unsupported: str | None = None
    feature: str | None = None
    source: str

    def matches(self, module: str) -> bool:
        return any(fnmatchcase(module, pattern) for pattern in self.modules)


class Dialect(_Table):
    """The switches for what a release's code does differently."""

    legacy_workers: Literal["never", "always", "by-default"] = "never"
    """`by-default`: unless `trainer.use_legacy_worker_impl` is `disable`."""
    overlong: Literal["keep-end", "fail", "truncation"] = "keep-end"
    """What becomes of an overlong prompt that is not filtered out. `truncation`: what `data.truncation` says."""
    sum_norm_counts_sequences: bool = True
    uneven_batch: str
    """What upstream does when the mini-batch does not divide the batch."""
    chat_template_is_text: bool = False
    """For EasyR1, whether the key holds the template itself and not a path."""


class Overlay(_Table):
    prefixes: dict[str, str]
    paths_as_written: list[Key] = []
    keys: dict[str, Key] = {}
    dialect: Dialect
    implied: dict[Key, Value] = {}
    """What upstream's code takes for a key that the config lacks."""
    before: dict[Key, Value] = {}
    """How a fork from before a key existed behaves, where that is not the key's default."""
    moves: dict[Key, Key] = {}
    """Old keys and sections, with the new ones that they replace at start-up."""
    entries: list[Entry]
    """The main trainer comes first, and the first that matches applies."""
    copies: dict[Key, str]
    """Upstream keys whose value goes unchanged to a recipe key."""
    choices: dict[str, dict[str, str]]
    """Upstream's names for a thing, with the recipe's name for each."""
    engines: dict[str, Engine] = {}
    legacy_engines: dict[str, LegacyEngine] = {}
    dead: list[Dead] = []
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
