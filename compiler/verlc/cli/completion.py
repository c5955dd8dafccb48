import click


@click.command("completion")
def command() -> None:
    """To be written."""
