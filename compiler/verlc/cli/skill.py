import click


@click.command("skill")
def command() -> None:
    """To be written."""
