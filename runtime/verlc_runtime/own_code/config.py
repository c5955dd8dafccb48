"""The `config` that the user's function gets: the recipe under verl's names, and then the project's own keys."""

import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from verlc.recipe.model import Recipe
from verlc.recipe.verl_names import config_for


class Config(dict[str, Any]):
    """Its keys are attributes too, as in both kinds of verl's config objects."""

    def __init__(self, values: Mapping[str, Any], key: str, verl_class: tuple[str, str] | None = None) -> None:
        """`key` is where a recipe has it. `verl_class` is a module and a name."""
        inner = {name: Config(value, f"{key}.{name}") for name, value in values.items() if isinstance(value, dict)}
        super().__init__({**values, **inner})
        vars(self).update(_key=key, _verl_class=verl_class, _read=set())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Code for verl asserts `isinstance(config, ActorConfig)`, though that class takes no keys of a project."""
        module, name = self._verl_class or ("", "")
        return getattr(sys.modules.get(module), name, Config)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Config, (dict(self), self._key, self._verl_class)

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"`config` has no `{name}`; set `{vars(self).get('_key')}.{name}` in the recipe")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __iter__(self) -> Iterator[str]:
        self._read.update(super().keys())
        return super().__iter__()

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()


_VERL_CLASSES = {"loss": ("verl.workers.config", "ActorConfig"), "advantage": ("verl.trainer.config", "AlgoConfig")}


def make_config(recipe: Recipe, section: str) -> Config:
    return Config(deepcopy(config_for(recipe, section)), f"{section}.config", _VERL_CLASSES.get(section))


def unread_keys(config: Config, own: Mapping[str, Any]) -> Iterator[str]:
    """The recipe's names for those of the keys in `own` that nothing has read."""
    for name, value in own.items():
        if name not in config._read:
            yield f"{config._key}.{name}"
        elif isinstance(inner := dict.get(config, name), Config) and isinstance(value, dict):
            yield from unread_keys(inner, value)
