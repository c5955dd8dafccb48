"""`python -m verlc.profiles.extract SOURCE OUT_FOLDER --repository URL --commit SHA`"""

import sys
from pathlib import Path

import click

from verlc.errors import VerlcError
from verlc.profiles.extract import extract_facts, write_facts


@click.command()
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out_folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--repository", required=True, help="Where the source is published.")
@click.option("--commit", required=True, help="The commit that SOURCE holds.")
def command(source: Path, out_folder: Path, repository: str, commit: str) -> None:
    """Write the facts of the `verl` package in SOURCE to OUT_FOLDER, replacing those that are there."""
    try:
        click.echo(write_facts(extract_facts(source), out_folder, repository=repository, commit=commit))
    except VerlcError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    command()
