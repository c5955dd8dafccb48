"""Registers a recipe's own loss and estimator with verl, which imports this file in each of its processes.

Two variables name each function and hold its keys as JSON, since verl's config classes take no keys of a project.
"""

import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

NAME = "verlc_own_code"
LOSS = ("VERLC_POLICY_LOSS", "VERLC_POLICY_LOSS_CONFIG")
ESTIMATOR = ("VERLC_ADV_ESTIMATOR", "VERLC_ADV_ESTIMATOR_CONFIG")
_ABSENT = object()


class Config:
    """verl's config with other keys over it."""

    def __init__(self, base: Any, own: Mapping[str, Any]) -> None:
        self._base, self._own = base, own

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._base)

    def get(self, name: str, default: Any = None) -> Any:
        below, own = self._base.get(name, default), self._own.get(name, _ABSENT)
        if isinstance(own, dict):
            return Config(below if isinstance(below, Mapping) else {}, own)
        return below if own is _ABSENT else own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self.get(name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Config, (self._base, self._own)

    __getitem__ = __getattr__

    def keys(self) -> list[str]:
        return list(dict.fromkeys([*self._base.keys(), *self._own]))

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self.get(name)) for name in self]

    def __iter__(self) -> Any:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())


def policy_loss(
    old_log_prob: Any,
    log_prob: Any,
    advantages: Any,
    response_mask: Any,
    loss_agg_mode: str,
    config: Any,
    rollout_is_weights: Any = None,
) -> tuple[Any, dict[str, Any]]:
    given = dict(locals())
    function, keys = _load(*LOSS)
    # The legacy workers average their micro-batches, and leave the totals out.
    alone = {"dp_size": 1, "batch_num_tokens": response_mask.sum(), "global_batch_size": len(response_mask)}
    totals = {} if config.get("global_batch_info") else {"global_batch_info": alone}
    given["config"] = Config(config, {**keys, **totals})
    try:
        result = _call(function, {**given, "response_mask": response_mask.bool()})
    except RuntimeError:
        # Code for older releases may subtract the mask.
        result = _call(function, {**given, "response_mask": response_mask.long()})
    loss, *rest = result if isinstance(result, tuple | list) else (result,)
    unnamed = ("actor/pg_clipfrac", "actor/ppo_kl", "actor/pg_clipfrac_lower")
    metrics = dict(zip(unnamed, rest, strict=True)) if len(rest) == 3 else rest[0] if rest else {}
    return loss, {name: float(value) for name, value in metrics.items() if not isinstance(value, str)}


def estimator(token_level_rewards: Any, response_mask: Any, config: Any, index: Any = None, **_: Any) -> Any:
    function, keys = _load(*ESTIMATOR)
    config = Config(config, keys)
    given = {"token_level_rewards": token_level_rewards, "response_mask": response_mask, "index": index}
    result = _call(function, {**given, "config": config}, config)
    pair = result[:2] if isinstance(result, tuple | list) else (result, result)
    return tuple(each * response_mask for each in pair)


def _call(function: Any, given: dict[str, Any], settings: Any = ()) -> Any:
    """Each parameter gets the argument of its name. One with no default may also get a setting, or go by its place."""
    arguments: dict[str, Any] = {}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= given
        elif name in given:
            arguments[name] = given[name]
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            arguments[name] = settings[name] if name in settings else list(given.values())[place]
    return function(**arguments)


@cache
def _load(function_variable: str, keys_variable: str) -> tuple[Any, dict[str, Any]]:
    place, _, name = os.environ[function_variable].rpartition(":")
    return getattr(_module(place), name), json.loads(os.environ.get(keys_variable) or "{}")


@cache
def _module(place: str) -> Any:
    if place.startswith("pkg://"):
        return importlib.import_module(place.removeprefix("pkg://").replace("/", "."))
    file = Path(place).expanduser().resolve()
    root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
    sys.path += map(str, (Path.cwd(), file.parent, root))
    package = file.parent.relative_to(root).parts
    spec: Any = importlib.util.spec_from_file_location(".".join([*package, f"_own_{file.stem}"]), file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == NAME:
    algorithms = importlib.import_module("verl.trainer.ppo.core_algos")
    algorithms.register_policy_loss(NAME)(policy_loss)
    algorithms.register_adv_est(NAME)(estimator)
