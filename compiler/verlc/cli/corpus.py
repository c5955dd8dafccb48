"""`verlc corpus`: upstream's examples, checked against the recorded verdicts."""

import sys
from pathlib import Path

import click

from verlc.cli.options import PATH, Verb, check_out, flag, option, overwrite_flag
from verlc.cli.output import say, show_file
from verlc.core.errors import InputError
from verlc.core.text import counted
from verlc.upstream.profiles import profile_ids


@click.command("corpus", cls=Verb)
@click.argument("checkouts", nargs=-1, required=True, metavar="CHECKOUT...", type=Path)
@option("--profile ID", "The release. Recognised from the scripts' hashes if left out.")
@option("--out FILE", "Write the report here, and not to standard output.", PATH)
@overwrite_flag
@flag("--update", "Record today's verdicts in the manifest.")
def command(checkouts: tuple[Path, ...], profile: str | None, out: Path | None, overwrite: bool, update: bool) -> None:
    """Check upstream's examples against the recorded verdicts, and report on them.

    CHECKOUT is the root of a verl or EasyR1 release. The report, in Markdown, says which examples are broken, which
    import, and what the others need.
    """
    from verlc.tools.corpus.report import markdown
    from verlc.tools.corpus.survey import CorpusReport, check_checkouts

    if profile and len(checkouts) > 1:
        raise InputError("--profile names one release, and there are several checkouts", "give one at a time")
    check_out(out, overwrite)
    reports = check_checkouts(checkouts, profile, update=update)
    text = markdown(sorted(reports, key=lambda report: profile_ids().index(report.profile)))
    show_file(CorpusReport(reports, str(out) if out else None), text, out)
    for report in reports:
        for found in report.differences:
            say(f"{Path(report.checkout, found.path)}: {found.message}", err=True)
        differences = counted(len(report.differences), "difference") if report.differences else "no difference"
        outcome = "recorded" if update else f"{differences} from the manifest"
        say(f"{report.profile}: {counted(len(report.examples), 'script')}, {outcome}", err=True)
    sys.exit(int(not update and any(report.differences for report in reports)))
