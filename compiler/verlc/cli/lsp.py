import click


@click.command("lsp")
def command() -> None:
    """To be written."""
