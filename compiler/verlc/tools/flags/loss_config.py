"""`--loss-config`: its keys, and the recipe values that they stand for."""

import json
import math
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from verlc.core.errors import InputError
from verlc.core.suggest import did_you_mean
from verlc.recipe.fields import recipe_fields
from verlc.recipe.losses import POLICY_LOSSES
from verlc.recipe.problems import shown
from verlc.recipe.references import is_reference
from verlc.tools.flags.losses import LOSSES, NamedLoss

_CRITIC_KEYS = {"value_clip": "critic.value_clip", "gamma": "advantage.gamma", "lam": "advantage.lam"}
# A recipe holds these as distances from 1, so their ranges are not the recipe's.
_THRESHOLDS = {
    "clip_low_threshold": Annotated[float, Field(ge=0, le=1)],
    "clip_high_threshold": Annotated[float, Field(ge=1)],
}
_EXAMPLE = """write it like --loss-config '{"clip_low_threshold": 0.8}'"""


def keys_of(loss: NamedLoss) -> dict[str, str]:
    """What `--loss-config` takes for this loss, each with the recipe's key."""
    policy = POLICY_LOSSES[loss.policy]
    low, high = _THRESHOLDS if policy.clips in ("ratio", "log-ratio") else ("delta_low", "delta_high")
    names = {"clip_low": low, "clip_high": high, "dro_beta": "beta"}
    fields = (*policy.settings, "entropy_coef", *(() if policy.aggregation else ("aggregation",)))
    return {names.get(field, field): f"loss.{field}" for field in fields} | (_CRITIC_KEYS if loss.has_critic else {})


def configure(loss: NamedLoss, text: str) -> dict[str, Any]:
    """Recipe values by dotted key."""
    if is_reference(loss.policy):
        return {f"loss.config.{name}": value for name, value in _parse(text).items()}
    keys, values = keys_of(loss), {}
    for name, value in _parse(text).items():
        if name not in keys:
            raise _wrong_key(loss, name)
        kind: Any = _THRESHOLDS.get(name) or recipe_fields()[keys[name]].rebuild_annotation()
        try:
            TypeAdapter(kind, config=ConfigDict(strict=True, allow_inf_nan=False)).validate_python(value)
        except ValidationError as error:
            complaint = error.errors()[0]["msg"].replace("Input should", "must")
            message = f"--loss-config: `{name}` {complaint}, not `{shown(value)}`"
            raise InputError(message, _remedy(name, value)) from None
        values[keys[name]] = _clip_distance(loss, name, value) if name in _THRESHOLDS else value
    return values


def _parse(text: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--loss-config gives `{twice[0]}` twice", "keep the one that you mean")
        return dict(pairs)

    try:
        config = json.loads(text.strip().removeprefix("\ufeff"), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--loss-config is not valid JSON: {error}", _EXAMPLE) from None
    if not isinstance(config, dict):
        raise InputError(f"--loss-config must be a JSON object, not `{shown(config)}`", _EXAMPLE)
    return config


def _clip_distance(loss: NamedLoss, name: str, ratio: float) -> float:
    """A recipe holds a clip as a distance from 1, and `geo_mean` measures it between logarithms."""
    if POLICY_LOSSES[loss.policy].clips == "ratio":
        return float(round(abs(ratio - 1), 12))
    if ratio == 0:
        raise InputError(f"--loss-config: `{loss.name}` takes the logarithm of `{name}`, so it cannot be 0", "raise it")
    return abs(math.log(ratio))


def _wrong_key(loss: NamedLoss, name: str) -> InputError:
    message, keys = f"--loss-config: `{loss.name}` has no key `{name}`", f"its keys are {', '.join(keys_of(loss))}"
    if owners := [other.name for other in LOSSES if name in keys_of(other)]:
        return InputError(f"{message}; it is for {', '.join(owners)}", keys)
    return InputError(message, did_you_mean(name, keys_of(loss), keys))


def _remedy(name: str, value: object) -> str:
    if name == "clip_high_threshold" and isinstance(value, float) and 0 < value < 1:
        return f"thresholds are absolute ratios, so an upper clip of {value:g} is {1 + value:g}"
    if name in _THRESHOLDS and type(value) in (int, float):
        return "thresholds are absolute ratios: 0.8 and 1.2 clip by 0.2 on each side"
    return "write a number without quotes" if isinstance(value, str) and name != "aggregation" else "change the value"
