"""`verlc schema`: JSON Schemas for editors and other tools."""

import os
from pathlib import Path

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say
from verlc.core.errors import InputError
from verlc.core.files import refuse_existing, write_text
from verlc.core.suggest import closest
from verlc.core.tables import aligned
from verlc.tools.schemas import SchemaFile, list_schemas, schema_names, schema_path, schema_text
from verlc.upstream.profiles import load_profile, newest_profiles, profile_ids


@click.command("schema")
@click.argument("name", metavar="[NAME|ID]", required=False)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Write the schema here.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(name: str | None, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Print the JSON Schema of a recipe, a report or a release's YAML.

    NAME is `recipe`, a verb or a stored file. ID is a release, or a path to its source. Leave it out for a list.
    """
    if name is None:
        if out:
            raise InputError("--out needs a schema to write", "name one; `verlc schema` lists them")
        if as_json:
            print_json(list_schemas())
        else:
            rows = ((click.style(schema.name, bold=True), schema.title) for schema in list_schemas().schemas)
            click.echo("\n".join(aligned(rows)))
        return
    if out and not overwrite:
        refuse_existing([out])
    text = _text_of(name)
    if out is None:
        click.echo(text, nl=False)
        return
    write_text(out, text)
    if as_json:
        print_json(SchemaFile(str(out)))
    else:
        say(f"wrote {out}")


def _text_of(name: str) -> str:
    from verlc.tools.schemas.configs import config_schema

    if name in schema_names():
        return schema_path(name).read_text(encoding="utf-8")
    releases = [*profile_ids(), *(newest.system for newest in newest_profiles())]
    if name not in releases and not os.path.exists(name):
        guess = closest(name, [*schema_names(), *releases])
        remedy = f"did you mean `{guess}`?" if guess else "`verlc schema` lists them; for a fork, give its path"
        raise InputError(f"there is no schema `{name}`", remedy)
    profile = load_profile(name)
    for gap in profile.unread:
        say(f"note: {gap}", err=True)
    return schema_text(config_schema(profile))
