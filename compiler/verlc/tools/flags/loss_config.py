"""`--loss-config`: typed keys, and the recipe values that they stand for."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from verlc.core.errors import InputError
from verlc.core.suggest import closest
from verlc.recipe.fields import choices_of, recipe_fields
from verlc.recipe.losses import POLICY_LOSSES
from verlc.recipe.problems import shown
from verlc.tools.flags.losses import LOSSES, NamedLoss


class LossSetting(NamedTuple):
    target: str
    takes: str
    accepts: Callable[[Any], bool]


def _number(test: Callable[[float], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and abs(value) < 1e300 and test(value)


_AGGREGATIONS = choices_of(recipe_fields()["loss.aggregation"])
_ANY = ("a number", _number(math.isfinite))
_POSITIVE = ("a number above 0", _number(lambda value: value > 0))
_NON_NEGATIVE = ("a number, 0 or more", _number(lambda value: value >= 0))
_SHARE = ("a number from 0 to 1", _number(lambda value: 0 <= value <= 1))
_ABOVE_ONE = _number(lambda value: value > 1)

KEYS = {
    "clip_low_threshold": LossSetting("loss.clip_low", "a ratio from 0 to 1", _SHARE[1]),
    "clip_high_threshold": LossSetting("loss.clip_high", "a ratio, 1 or more", _number(lambda value: value >= 1)),
    "dual_clip": LossSetting(
        "loss.dual_clip", "a ratio above 1, or null", lambda value: value is None or _ABOVE_ONE(value)
    ),
    "delta_low": LossSetting("loss.clip_low", *_NON_NEGATIVE),
    "delta_high": LossSetting("loss.clip_high", *_NON_NEGATIVE),
    "tau_positive": LossSetting("loss.tau_positive", *_POSITIVE),
    "tau_negative": LossSetting("loss.tau_negative", *_POSITIVE),
    "beta": LossSetting("loss.dro_beta", *_POSITIVE),
    "covariance_share": LossSetting("loss.covariance_share", *_SHARE),
    "covariance_low": LossSetting("loss.covariance_low", *_ANY),
    "covariance_high": LossSetting("loss.covariance_high", *_ANY),
    "covariance_kl_coef": LossSetting("loss.covariance_kl_coef", *_NON_NEGATIVE),
    "value_clip": LossSetting("critic.value_clip", *_POSITIVE),
    "gamma": LossSetting("advantage.gamma", *_SHARE),
    "lam": LossSetting("advantage.lam", *_SHARE),
    "entropy_coef": LossSetting("loss.entropy_coef", *_ANY),
    "aggregation": LossSetting("loss.aggregation", f"one of {', '.join(_AGGREGATIONS)}", _AGGREGATIONS.__contains__),
}
_RATIOS = ("ratio", "log-ratio")
_EXAMPLE = """write it like --loss-config '{"clip_low_threshold": 0.8}'"""


def keys_of(loss: NamedLoss) -> tuple[str, ...]:
    """What `--loss-config` takes for this loss."""
    policy = POLICY_LOSSES[loss.policy]
    clips = ("clip_low_threshold", "clip_high_threshold") if policy.clips in _RATIOS else ("delta_low", "delta_high")
    others = (name for name, key in KEYS.items() if key.target.removeprefix("loss.") in policy.others)
    own = (*(clips if policy.clips else ()), *others, *(("value_clip", "gamma", "lam") if loss.has_critic else ()))
    return (*own, "entropy_coef", *(() if policy.aggregation else ("aggregation",)))


def configure(loss: NamedLoss, text: str) -> dict[str, Any]:
    """Recipe values by dotted key."""
    values = {}
    for name, value in _parse(text).items():
        if name not in keys_of(loss):
            raise _wrong_key(loss, name)
        if not KEYS[name].accepts(value):
            message = f"--loss-config: `{name}` must be {KEYS[name].takes}, not `{shown(value)}`"
            raise InputError(message, _remedy(name, value))
        values[KEYS[name].target] = _clip_distance(loss, name, value) if name.endswith("_threshold") else value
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
    owners = [other.name for other in LOSSES if name in keys_of(other)]
    meant = None if owners else closest(name, keys_of(loss))
    message = f"--loss-config: `{loss.name}` has no key `{name}`" + (f"; it is for {', '.join(owners)}" * bool(owners))
    return InputError(message, f"did you mean `{meant}`?" if meant else f"its keys are {', '.join(keys_of(loss))}")


def _remedy(name: str, value: object) -> str:
    if name == "clip_high_threshold" and isinstance(value, float) and 0 < value < 1:
        return f"thresholds are absolute ratios, so an upper clip of {value:g} is {1 + value:g}"
    if name.endswith("_threshold") and type(value) in (int, float):
        return "thresholds are absolute ratios: 0.8 and 1.2 clip by 0.2 on each side"
    return "write a number without quotes" if isinstance(value, str) and name != "aggregation" else "change the value"
