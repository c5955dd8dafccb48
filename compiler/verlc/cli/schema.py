"""`verlc schema`: JSON Schemas for editors and other tools."""

import os
from pathlib import Path

import click

from verlc.cli.options import FILE, Verb, check_out, option, overwrite_flag
from verlc.cli.output import say, show, show_page, table
from verlc.core.errors import InputError
from verlc.core.files import write_text
from verlc.core.suggest import did_you_mean
from verlc.tools.schemas import SchemaFile, list_schemas, schema_names, schema_path, schema_text
from verlc.tools.schemas.configs import config_schema
from verlc.upstream.profiles import is_bundled, load_profile, newest_profiles, profile_ids


@click.command("schema", cls=Verb)
@click.argument("name", metavar="[NAME|ID]", required=False)
@option("--out FILE", "Write the schema here.", FILE)
@overwrite_flag
def command(name: str | None, out: Path | None, overwrite: bool) -> None:
    """Print the JSON Schema of a recipe, a report or a release's YAML.

    NAME is `recipe`, a verb or a stored file. ID is a release, or a path to its source. Leave it out for a list.
    """
    if name is None and out:
        raise InputError("--out needs a schema to write", "name one; `verlc schema` lists them")
    if name is None:
        show_page(listed := list_schemas(), table((schema.name, schema.title) for schema in listed.schemas))
    elif out:
        check_out(out, overwrite)
        write_text(out, _text_of(name))
        show(SchemaFile(str(out)), f"wrote {out}")
    else:
        click.echo(_text_of(name), nl=False)


def _text_of(name: str) -> str:
    if name in schema_names():
        return schema_path(name).read_text(encoding="utf-8")
    if not (is_bundled(name) or os.path.exists(name)):
        names = [*schema_names(), *profile_ids(), *(newest.system for newest in newest_profiles())]
        remedy = did_you_mean(name, names, "`verlc schema` lists them; for a fork, give its path")
        raise InputError(f"there is no schema `{name}`", remedy)
    profile = load_profile(name)
    for gap in profile.unread:
        say(f"note: {gap}", err=True)
    return schema_text(config_schema(profile))
