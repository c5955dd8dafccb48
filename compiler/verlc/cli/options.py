"""How verbs declare their options, and the options that they share."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.core.errors import InputError
from verlc.core.files import refuse_existing
from verlc.frontend.launch import Environment

if TYPE_CHECKING:
    from verlc.lint.job import Job

Decorator = Callable[[Any], Any]

PATH, FILE = click.Path(path_type=Path), click.Path(path_type=Path, dir_okay=False)
COUNT, NODES, GPUS_PER_NODE = click.IntRange(min=1), click.IntRange(1, 4096), click.IntRange(1, 64)


def option(usage: str, help: str, kind: Any = None, *, name: str = "", **settings: Any) -> Decorator:
    """`usage` is as --help shows it, such as `--out FILE`. `name` is the callback's, if that differs."""
    spelling, _, metavar = usage.partition(" ")
    settings |= {"metavar": metavar or None, "type": kind, "show_default": "default" in settings}
    return click.option(spelling, *filter(None, [name]), help=help, **settings)


def flag(spellings: str, help: str) -> Decorator:
    return click.option(*spellings.split(), is_flag=True, help=help)


overwrite_flag = flag("--overwrite", "Replace FILE if it exists.")
harmless_option = option(
    "--harmless KEY", "A key of your own code that does not change what is learned. Repeatable.", multiple=True
)


def check_out(out: Path | None, overwrite: bool) -> None:
    if out and not overwrite:
        refuse_existing([out])


class Verb(click.Command):
    """Adds --json. The callback does not get it, since `show` and `wants_json` find it in the context."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        flag("--json", "Print one JSON document instead of text.")(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        ctx.meta["json"] = ctx.params.pop("json", False)
        return rest


@dataclass(frozen=True)
class JobOptions:
    words: tuple[str, ...]
    profile: str | None
    environment: Environment
    launch_number: int | None

    def load(self, input: str | None) -> "Job":
        from verlc.lint.job import load_job

        if input and re.match(r"[+~]*[\w.]+=", input) and not os.path.lexists(input):
            raise InputError(f"`{input.partition('=')[0]}=…` is an override, not a file", "put overrides after `--`")
        return load_job(input, **vars(self))


class JobVerb(Verb):
    """For a verb that reads an upstream job. The callback gets these options and the words after `--` as `options`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for add in (
            option("--profile ID", "The release, or a path to its source. By default verlc detects it."),
            option(
                "--env NAME=VALUE",
                "Set a variable that the script reads. Repeatable.",
                multiple=True,
                callback=_variables,
            ),
            flag("--inherit-env", "Use this shell's variables, and treat all others as unset."),
            option("--launch N", "Use only the Nth trainer that the script starts.", COUNT),
        ):
            add(self)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- WORD...]"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click would drop the `--` and mix the overrides in with the inputs.
        cut = args.index("--") if "--" in args else len(args)
        words, rest = tuple(args[cut + 1 :]), super().parse_args(ctx, args[:cut])
        if not ctx.resilient_parsing:  # Otherwise a half-typed line is being completed.
            profile, variables, inherit, launch = map(ctx.params.pop, ("profile", "env", "inherit_env", "launch"))
            environment = Environment({**(os.environ if inherit else {}), **variables}, complete=inherit)
            ctx.params["options"] = JobOptions(words, profile, environment, launch)
        return rest


def _variables(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[A-Za-z_]\w*=", pair, re.ASCII) for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)
