import click


@click.command("schema")
def command() -> None:
    """To be written."""
