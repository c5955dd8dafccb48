"""Loading the code that a recipe names, and trying it before any model loads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from verlc.recipe.model import Recipe
from verlc.recipe.references import is_reference
from verlc_runtime.own_code.calls import TRIAL
from verlc_runtime.own_code.config import unread_keys
from verlc_runtime.own_code.estimator import OwnEstimator
from verlc_runtime.own_code.group_filter import OwnFilter
from verlc_runtime.own_code.loss import OwnLoss


@dataclass(frozen=True)
class OwnCode:
    loss: OwnLoss | None = None
    estimator: OwnEstimator | None = None
    filter: OwnFilter | None = None

    @property
    def identities(self) -> dict[str, Any]:
        parts = {"loss.policy": self.loss, "advantage.estimator": self.estimator, "filter.keep": self.filter}
        return {key: part.function.identity for key, part in parts.items() if part}

    @property
    def needs_greedy_scores(self) -> bool:
        return bool(self.estimator and self.estimator.needs_greedy_scores)


def load_own_code(recipe: Recipe, warn: Callable[[str], None]) -> OwnCode:
    # The trial has copies of its own, so that code which keeps a running mean does not start from made-up values.
    for warning in _trial(tried := _load(recipe), recipe):
        warn(warning)
    own = _load(recipe)
    if own.loss and tried.loss:
        own.loss.mask_type = tried.loss.mask_type
    return own


def _load(recipe: Recipe) -> OwnCode:
    return OwnCode(
        OwnLoss(recipe) if is_reference(recipe.loss.policy) else None,
        OwnEstimator(recipe) if is_reference(recipe.advantage.estimator) else None,
        OwnFilter(recipe, recipe.filter.keep) if recipe.filter and is_reference(recipe.filter.keep) else None,
    )


def _trial(own: OwnCode, recipe: Recipe) -> Iterator[str]:
    if own.loss:
        yield from own.loss.try_out()
        yield from _unread(own.loss, recipe.loss.config)
    if own.estimator:
        yield from own.estimator.try_out()
        yield from _unread(own.estimator, recipe.advantage.config if own.estimator.can_be_tried else {})


def _unread(code: OwnLoss | OwnEstimator, keys: Mapping[str, Any]) -> Iterator[str]:
    if unread := ", ".join(f"`{key}`" for key in unread_keys(code.config, keys)):
        yield f"{code.function} did not read {unread} on {TRIAL}; check the spelling"
