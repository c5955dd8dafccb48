"""`verlc report`: one run or several as a page and a Markdown summary."""

from pathlib import Path

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say
from verlc.core.errors import InputError
from verlc.core.files import refuse_existing, write_text

PAGE, SUMMARY = "report.html", "summary.md"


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
    from verlc_runtime.report.content import Report, warnings
    from verlc_runtime.report.markdown import markdown_text
    from verlc_runtime.report.page import page_text
    from verlc_runtime.runs.inspection import inspect_run
    from verlc_runtime.runs.reading import find_run

    runs = list({run.resolve(): run for run in map(find_run, folders)}.values())
    out = out or (runs[0] if len(runs) == 1 else Path("report"))
    if not overwrite:
        refuse_existing([out / PAGE, out / SUMMARY])
    report = Report([inspect_run(run) for run in runs])
    if out.is_file():
        raise InputError(f"{out} is a file", f"--out names the folder for {PAGE} and {SUMMARY}")
    for name, text in {PAGE: page_text(report), SUMMARY: markdown_text(report)}.items():
        write_text(out / name, text)
    found = [
        {"run": label, "code": code, "message": message, "help": remedy}
        for label, run in zip(report.labels, report.runs, strict=True)
        for code, message, remedy in warnings(run)
    ]
    if as_json:
        print_json({"report": out / PAGE, "summary": out / SUMMARY, "runs": runs, "diagnoses": found})
        return
    for each in found:
        say(f"warning[{each['code']}]: {each['run']}: {each['message']}", err=True)
    say(f"wrote {out / PAGE} and {out / SUMMARY}")
