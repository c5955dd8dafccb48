"""The `verlc` entry point: the list of verbs, and the one place where errors become exit statuses."""

from __future__ import annotations

import sys
from importlib import import_module
from io import TextIOWrapper
from itertools import takewhile
from pathlib import Path
from typing import Any

import click

from verlc import __version__
from verlc.cli.output import print_json, printable
from verlc.errors import InputError, VerlcError

VERBS_BY_TASK = {
    "Check an upstream job": {"lint": "lint", "resolve": "resolve", "command": "command", "diagnose": "diagnose"},
    "Write or move a job": {"init": "init", "migrate": "migrate", "translate": "translate", "diff": "diff"},
    "Turn it into a recipe": {"import": "importing", "validate": "validate"},
    "Train": {"plan": "plan", "train": "train", "serve": "serve", "data": "data", "doctor": "doctor"},
    "Use a run": {"inspect": "inspect", "report": "report"},
    "Hand it on": {"export-adapter": "export_adapter", "export-verl": "export_verl", "bridge": "bridge"},
    "Look things up": {"explain": "explain", "rules": "rules", "profiles": "profiles", "corpus": "corpus"},
    "Set up your tools": {"lsp": "lsp", "schema": "schema", "skill": "skill", "completion": "completion"},
}
MODULES = {verb: module for verbs in VERBS_BY_TASK.values() for verb, module in verbs.items()}
ALIASES = {"import-verl": "import"}


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = MODULES.get(ALIASES.get(cmd_name, cmd_name))
        command: click.Command | None = import_module(f"verlc.cli.{module}").command if module else None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for task, verbs in VERBS_BY_TASK.items():
            commands = {verb: command for verb in verbs if (command := self.get_command(ctx, verb))}
            with formatter.section(task):
                formatter.write_dl([(verb.ljust(width), c.get_short_help_str(80)) for verb, c in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in takewhile("--".__ne__, ctx.args)
        if isinstance(sys.stdout, TextIOWrapper):
            # A terminal that cannot show a file's name is no reason to fail.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            _require_working_directory()
            return super().invoke(ctx)
        except VerlcError as error:
            click.echo(f"{click.style('error', fg='red', bold=True)}: {printable(error.message)}", err=True)
            if error.remedy:
                click.echo(f"{click.style('help', fg='cyan', bold=True)}: {printable(error.remedy)}", err=True)
            if as_json:
                print_json({"error": {"message": error.message, "help": error.remedy}})
            sys.exit(error.exit_status)
        except click.UsageError as error:
            if as_json:
                print_json({"error": {"message": error.format_message(), "help": None}})
            raise
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(printable(f"error: {place}{error.strerror or error}"), err=True)
            sys.exit(InputError.exit_status)
        except KeyboardInterrupt:
            # Click would exit with 1, which means that errors were found.
            sys.exit(130)


def _require_working_directory() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise InputError("the working directory no longer exists", "change to one that does") from None


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "-V", "--version", prog_name="verlc", message="%(prog)s %(version)s")
def main() -> None:
    """Check verl and EasyR1 jobs without running them, and train them as recipes."""
