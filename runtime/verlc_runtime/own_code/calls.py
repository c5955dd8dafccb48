"""Calling the user's function with the arguments that it names."""

import inspect
import random
from collections.abc import Collection, Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from verlc.core.errors import InputError
from verlc_runtime.identity import derive_seed
from verlc_runtime.rewards.loading import UserFunction

TRIAL = "a made-up batch"
_Parameter = inspect.Parameter


class Signature:
    def __init__(
        self, function: UserFunction, usual: Collection[str], on_request: Collection[str], ordered: int = 0
    ) -> None:
        """A parameter gets a `usual` argument by its name, and one `on_request` only if it has no default.

        So a default stays in force where it would in verl. The first `ordered` parameters may have any names.
        """
        self._function = function
        with function.running("a look at its signature"):
            parameters = list(inspect.signature(function.call).parameters.values())
        named = [each for each in parameters if each.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)]
        self.takes_any = any(each.kind is _Parameter.VAR_KEYWORD for each in parameters)
        self.defaults = {each.name: each.default for each in named if each.default is not _Parameter.empty}
        self._arguments: dict[str, str] = {}
        """By the parameter's name."""
        free = [name if name not in {each.name for each in named} else None for name in usual][:ordered]
        for place, each in enumerate(named):
            is_required = each.name not in self.defaults
            if each.name in usual or (each.name in on_request and is_required):
                self._arguments[each.name] = each.name
            elif is_required and place < len(free) and (argument := free[place]):
                self._arguments[each.name] = argument
            elif is_required:
                raise InputError(
                    f"{function} needs the argument `{each.name}`, which verlc does not have",
                    f"give it a default, or read it from `config`; verlc has {', '.join([*usual, *on_request])}",
                )
        self._positional = [each.name for each in named if each.kind is _Parameter.POSITIONAL_ONLY]
        self.names = set(self._arguments.values())

    def call(self, arguments: Mapping[str, Any], to_any: Collection[str] = ()) -> Any:
        """A function with `**kwargs` also gets the arguments in `to_any`."""
        given = {name: arguments[name] for name in to_any if self.takes_any and name not in self.names}
        given |= {parameter: arguments[name] for parameter, name in self._arguments.items()}
        return self._function.call(*(given.pop(name) for name in self._positional if name in given), **given)


def widened(values: Tensor, width: int) -> Tensor:
    """A copy, since the function may write to it. verl pads responses to their limit, and code divides by that."""
    return torch.cat([values, values.new_zeros(len(values), max(0, width - values.shape[1]))], dim=1)


def made_up_responses(rows: int, width: int) -> tuple[Tensor, Tensor]:
    """A mask for responses of unequal lengths, and several sets of noise with its shape."""
    generator = torch.Generator().manual_seed(0)
    lengths = width - torch.arange(rows) * width // rows
    return torch.arange(width) < lengths[:, None], torch.randn(4, rows, width, generator=generator)


def seed_user_code(seed: int, purpose: str, iteration: int) -> None:
    """Code that draws from a global generator then draws the same after a resume."""
    number = derive_seed(seed, purpose, iteration)
    random.seed(number)
    numpy.random.seed(number % 2**32)
    torch.default_generator.manual_seed(number)
