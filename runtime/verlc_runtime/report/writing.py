"""Writing a report's two files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from verlc.core.errors import InputError
from verlc.core.files import refuse_existing, write_text
from verlc_runtime.report.content import RunReport, warnings
from verlc_runtime.report.markdown import markdown_text
from verlc_runtime.report.page import page_text
from verlc_runtime.runs.diagnoses import RunProblem
from verlc_runtime.runs.inspection import inspect_run
from verlc_runtime.runs.reading import find_run

PAGE, SUMMARY = "report.html", "summary.md"


@dataclass(frozen=True)
class ReportWarning(RunProblem):
    run: str
    """Its id, or its path where ids repeat."""


@dataclass(frozen=True)
class WrittenReport:
    report: str
    """The path of the HTML page."""
    summary: str
    """The path of the Markdown file."""
    runs: list[str]
    diagnoses: list[ReportWarning]


def write_report(folders: Sequence[Path], out: Path | None, *, overwrite: bool) -> WrittenReport:
    runs = list({run.resolve(): run for run in map(find_run, folders)}.values())
    out = out or (runs[0] if len(runs) == 1 else Path("report"))
    if not overwrite:
        refuse_existing([out / PAGE, out / SUMMARY])
    report = RunReport([inspect_run(run) for run in runs])
    if out.is_file():
        raise InputError(f"{out} is a file", f"--out names the folder for {PAGE} and {SUMMARY}")
    for name, text in {PAGE: page_text(report), SUMMARY: markdown_text(report)}.items():
        write_text(out / name, text)
    labelled = zip(report.labels, report.runs, strict=True)
    found = [ReportWarning(**vars(warning), run=label) for label, run in labelled for warning in warnings(run)]
    return WrittenReport(str(out / PAGE), str(out / SUMMARY), list(map(str, runs)), found)
