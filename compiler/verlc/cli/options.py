"""What every verb that reads an upstream job accepts: `[INPUT] [options] [-- WORD...]`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from verlc.core.errors import InputError
from verlc.frontend.launch import Environment

if TYPE_CHECKING:
    from verlc.lint.job import Job


@dataclass(frozen=True)
class JobOptions:
    words: tuple[str, ...]
    profile: str | None
    environment: Environment
    launch_number: int | None

    def load(self, input: str | None) -> Job:
        from verlc.lint.job import load_job

        if input and re.match(r"[+~]*[\w.]+=", input) and not os.path.lexists(input):
            raise InputError(f"`{input.partition('=')[0]}=…` is an override, not a file", "put overrides after `--`")
        return load_job(
            input, self.words, profile=self.profile, environment=self.environment, launch_number=self.launch_number
        )


class JobCommand(click.Command):
    """Passes the shared options and the words after `--` to the callback as one argument, `options`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(
                ["--profile"], metavar="ID", help="The release, or a path to its source. By default verlc detects it."
            ),
            click.Option(
                ["--env", "variables"],
                metavar="NAME=VALUE",
                multiple=True,
                callback=_variables,
                help="Set a variable that the script reads. Repeat it for more.",
            ),
            click.Option(
                ["--inherit-env"], is_flag=True, help="Use this shell's variables, and treat all others as unset."
            ),
            click.Option(
                ["--launch", "launch_number"],
                metavar="N",
                type=click.IntRange(min=1),
                help="Use only the Nth trainer that the script starts.",
            ),
        ]

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- WORD...]"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click would drop the `--` and mix the overrides in with the inputs.
        cut = args.index("--") if "--" in args else len(args)
        words = tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        if ctx.resilient_parsing:  # A half-typed line is being completed.
            return rest
        inherit = ctx.params.pop("inherit_env")
        variables = {**(os.environ if inherit else {}), **(ctx.params.pop("variables") or {})}
        environment = Environment(variables, complete=inherit)
        ctx.params["options"] = JobOptions(
            words, ctx.params.pop("profile"), environment, ctx.params.pop("launch_number")
        )
        return rest


def job_command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    return click.command(name, cls=JobCommand)


def _variables(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[A-Za-z_]\w*=", pair, re.ASCII) for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)
