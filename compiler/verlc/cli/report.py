"""`verlc report`: one run or several as a page and a Markdown summary."""

from pathlib import Path

import click

from verlc.cli.options import PATH, Verb, flag, option
from verlc.cli.output import say, show, wants_json


@click.command("report", cls=Verb)
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=PATH)
@option("--out DIR", "Where the two files go.  [default: the run's folder, or report/ for several]", PATH)
@flag("--overwrite", "Replace an earlier report.")
def command(folders: tuple[Path, ...], out: Path | None, overwrite: bool) -> None:
    """Write report.html and summary.md, with several runs overlaid."""
    from verlc_runtime.report.writing import write_report

    result = write_report(folders, out, overwrite=overwrite)
    for warning in [] if wants_json() else result.diagnoses:
        say(f"warning[{warning.code}]: {warning.run}: {warning.message}", err=True)
    show(result, f"wrote {result.report} and {result.summary}")
