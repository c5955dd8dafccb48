"""`verlc schema`: JSON Schemas for editors and other tools."""

import json
import os
from pathlib import Path

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say
from verlc.core.errors import InputError
from verlc.core.files import refuse_existing, write_text
from verlc.tools.schemas import schema_names, schema_path, schema_text


@click.command("schema")
@click.argument("name", metavar="[NAME|ID]", required=False)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the schema here, and not to standard output.",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(name: str | None, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Print the JSON Schema of a recipe, a report or a release's YAML.

    NAME is `recipe`, a verb or a stored file. ID is a release, or a path to its source. Leave it out for a list.
    """
    if name is None:
        if out:
            raise InputError("--out needs a schema to write", "name one; `verlc schema` lists them")
        _list(as_json)
        return
    if out and not overwrite:
        refuse_existing([out])
    text = _text_of(name)
    if out is None:
        click.echo(text, nl=False)
        return
    write_text(out, text)
    if as_json:
        print_json({"path": out})
    else:
        say(f"wrote {out}")


def _list(as_json: bool) -> None:
    from verlc.upstream.profiles import profile_ids

    titles = {name: json.loads(schema_path(name).read_bytes())["title"] for name in schema_names()}
    titles |= {name: f"A YAML config for {name}" for name in profile_ids()}
    if as_json:
        print_json({"schemas": [{"name": name, "title": title} for name, title in titles.items()]})
        return
    width = max(map(len, titles))
    for name, title in titles.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {title}")


def _text_of(name: str) -> str:
    from verlc.core.suggest import closest
    from verlc.upstream.profiles import load_profile, profile_ids

    if name in schema_names():
        return schema_path(name).read_text(encoding="utf-8")
    releases = [*profile_ids(), "verl", "easyr1"]
    if name not in releases and not os.path.exists(name):
        guess = closest(name, [*schema_names(), *releases])
        remedy = f"did you mean `{guess}`?" if guess else "`verlc schema` lists them; for a fork, give its path"
        raise InputError(f"there is no schema `{name}`", remedy)
    from verlc.tools.schemas.configs import config_schema

    profile = load_profile(name)
    for gap in profile.gaps:
        say(f"note: {gap}", err=True)
    return schema_text(config_schema(profile))
