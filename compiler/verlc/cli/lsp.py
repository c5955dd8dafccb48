"""`verlc lsp`: the language server that an editor starts."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import click

from verlc.cli.options import flag
from verlc.cli.output import print_json
from verlc.core.errors import InputError, MissingExtraError


@dataclass(frozen=True)
class ServerCommand:
    argv: list[str]


@click.command("lsp")
@flag("--stdio", "Use standard input and output, even if they are a terminal.")
@click.option("--json", "as_json", is_flag=True, help="Print the command that starts this installation's server.")
def command(stdio: bool, as_json: bool) -> None:
    """Start a language server, for diagnostics and completion in an editor.

    It uses the Language Server Protocol over standard input and output. It handles launch scripts, upstream YAML
    files and recipes.
    """
    if find_spec("pygls") is None:
        raise MissingExtraError("the language server", "pygls", "lsp")
    if as_json:
        program = shutil.which("verlc", path=Path(sys.executable).parent) or os.path.abspath(sys.argv[0])
        print_json(ServerCommand([program, "lsp", "--stdio"]))
        return
    if sys.stdin.isatty() and not stdio:
        raise InputError("`verlc lsp` talks to an editor, not to a terminal", "set it as your editor's language server")
    from verlc.lsp.server import serve

    sys.exit(serve())
