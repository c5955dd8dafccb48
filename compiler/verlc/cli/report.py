"""`verlc report`: one run or several as a page and a Markdown summary."""

from pathlib import Path

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say


@click.command("report")
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the two files go.  [default: the run's folder, or report/ for several]",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier report.")
@json_option
def command(folders: tuple[Path, ...], out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Write report.html and summary.md, with several runs overlaid."""
    from verlc_runtime.report.writing import write_report

    result = write_report(folders, out, overwrite=overwrite)
    if as_json:
        print_json(result)
        return
    for warning in result.diagnoses:
        say(f"warning[{warning.code}]: {warning.run}: {warning.message}", err=True)
    say(f"wrote {result.report} and {result.summary}")
