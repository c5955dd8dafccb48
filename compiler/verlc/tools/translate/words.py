"""Upstream values as the fewest words that give them, in Hydra's grammar or OmegaConf's."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from verlc.frontend.overrides import format_value
from verlc.lint.job import load_job
from verlc.tools.diff.stand_ins import HERE, in_folder
from verlc.tools.translate.state import stock_config
from verlc.upstream.lower.overlay import overlay_of
from verlc.upstream.profiles import Profile

_PLAIN_NAME = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_PLAIN_YAML = re.compile(r"(?:[A-Za-z_/]|\./)[\w./@+,:-]*(?<!:)", re.ASCII)
_YAML_WORDS = frozenset({"null", "true", "false", "yes", "no", "on", "off", "y", "n"})


def needed_values(values: Mapping[str, Any], profile: Profile) -> dict[str, Any]:
    """Those that the target would not come to by itself. A default may follow another key, so this composes."""
    stock, wanted = stock_config(profile), dict(_leaves(values))

    def follows(key: str) -> bool:
        return key in stock.origins and bool(stock.origins[key].follows) and profile.system == "verl"

    needed = {key: value for key, value in wanted.items() if not follows(key) and not _is_stock(key, value, profile)}
    followers = [key for key in wanted if follows(key)]
    while followers:
        config = load_job(None, words_of(needed, profile), profile=profile.id).only_config()
        wrong = [key for key in followers if config and config.get(key) != wanted[key]]
        # Setting a key may mend those that follow it.
        first = [key for key in wrong if not set(stock.origins[key].follows) & set(wrong)] or wrong
        needed |= {key: wanted[key] for key in first}
        followers = [key for key in followers if key not in first] if first else []
    return _in_stock_order(needed, list(stock.values))


def _in_stock_order(values: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    """An added key goes to the end of its section."""
    places = {key.rsplit(".", up)[0]: place for place, key in enumerate(keys) for up in range(key.count(".") + 1)}

    def place_of(key: str) -> int:
        return places.get(key, -1) if key in places or not key else place_of(key.rpartition(".")[0])

    return {key: values[key] for key in sorted(values, key=place_of)}


def _is_stock(key: str, value: Any, profile: Profile) -> bool:
    stock = stock_config(profile)
    if key in stock.values:
        return bool(stock.values[key] == value)
    return key in (implied := overlay_of(profile).implied) and implied[key] == value


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value and all(_PLAIN_NAME.fullmatch(str(name)) for name in value):
            yield from _leaves({f"{key}.{name}": item for name, item in value.items()})
        else:
            yield key, value


def words_of(values: Mapping[str, Any], profile: Profile, folder: str = HERE) -> list[str]:
    """`folder` is where the translation's own files are."""
    stock, is_hydra = stock_config(profile).values, profile.system == "verl"

    def word(key: str, value: Any) -> str:
        mark = "+" if is_hydra and (key not in stock or isinstance(value, dict)) else ""
        if isinstance(value, str) and value.startswith(HERE):
            # The folder's name may hold anything that the grammar reserves.
            return f"{mark}{key}='{value}'"
        return f"{mark}{key}={(format_value if is_hydra else _yaml_text)(literal(value))}"

    return [word(key, in_folder(value, folder)) for key, value in values.items()]


def literal(value: Any) -> Any:
    """With each `${` escaped, which both systems would otherwise interpolate."""
    if isinstance(value, dict):
        return {name: literal(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return re.sub(r"(\\*)\$\{", lambda found: f"{2 * found[1]}\\${{", value) if isinstance(value, str) else value


def _yaml_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(json.dumps(item) if ',' in str(item) else _yaml_text(item) for item in value)}]"
    if isinstance(value, float) and math.isinf(value):
        return ".inf"
    is_plain = isinstance(value, str) and _PLAIN_YAML.fullmatch(value) and value.lower() not in _YAML_WORDS
    return value if is_plain else json.dumps(value, ensure_ascii=False)
