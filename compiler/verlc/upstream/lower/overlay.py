"""A profile's `overlay/lowering.toml`.

Keys may start with one of the file's `prefixes`. Patterns take `*` and `{a,b}`, and `a.*` also matches `a` itself.
TOML has no null, so conditions write it as "null"; a key that the config lacks counts as null.
A `source` is a file of the release whose overlay states it. An `id` lets a later overlay change or drop the entry.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from verlc.upstream.lower.report import FieldClass
from verlc.upstream.profiles import Profile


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
    critic_too: bool = False
    """Whether the same holds of the critic's twins of these keys, in a job that has a critic."""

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
    cycles: Key | None = None
    zero_indexed: Key | None = None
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
    scorer_options: dict[str, bool] = {}
    """The `reward.kwargs` with which `by-data-source` scores as this release does."""
    sum_norm_counts_sequences: bool = True
    uneven_batch: str
    """What upstream does when the mini-batch does not divide the batch."""
    chat_template_is_text: bool = False
    """For EasyR1, whether the key holds the template itself and not a path."""
    bypass_loss_key: str = "loss_type"
    """The key of `rollout_correction` that chooses the loss of bypass mode."""
    rejects_by_inverse_ratio: bool = False
    """Whether rejection bounds the learner's probability over the sampler's, with the lower bound in its own key."""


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
    parameters: dict[Key, str] = {}
    """The same, for keys that only some estimators or losses read."""
    parameter_owners: dict[Key, str] = {}
    """Where two of those keys have one target, the loss that each belongs to."""
    forced_aggregation: dict[str, str] = {}
    """The losses that aggregate in one way, whatever the config says."""
    critic_twins: dict[Key, Key] = {}
    """The actor's sections, with the critic's that mirror them. The first that matches applies."""
    choices: dict[str, dict[str, str]]
    """Upstream's names for a thing, with the recipe's name for each."""
    engines: dict[str, Engine] = {}
    legacy_engines: dict[str, LegacyEngine] = {}
    dead: list[Dead] = []
    limits: list[Limit]
    rules: list[KeyRule]

    def critic_twin(self, key: str) -> str:
        twins = ((own, twin) for own, twin in self.critic_twins.items() if key.startswith(f"{own}."))
        return next((twin + key.removeprefix(own) for own, twin in twins), key)


@cache
def overlay_of(profile: Profile) -> Overlay:
    tables = profile.overlay("lowering")
    overlay = Overlay.model_validate(tables, context=tables["prefixes"])
    tables = {"dead": overlay.dead, "limits": overlay.limits, "rules": overlay.rules}
    return overlay.model_copy(update={name: list(_with_twins(claims, overlay)) for name, claims in tables.items()})


def _with_twins(claims: Iterable[Claim], overlay: Overlay) -> Iterator[Claim]:
    for claim in claims:
        yield claim
        if not claim.critic_too:
            continue
        twin: dict[str, Any] = {"keys": list(map(overlay.critic_twin, claim.keys))}
        for name in ("when", "exception", "unless", "acts_as"):
            if table := getattr(claim, name, None):
                twin[name] = {overlay.critic_twin(key): value for key, value in table.items()}
        twin["when"] = {**twin.get("when", {}), "algorithm.adv_estimator": ["gae"]}
        yield claim.model_copy(update=twin)


def _alternatives(pattern: str) -> Iterator[str]:
    if braces := re.search(r"\{([^{}]*)\}", pattern):
        for choice in braces[1].split(","):
            yield from _alternatives(pattern[: braces.start()] + choice + pattern[braces.end() :])
    else:
        yield pattern
