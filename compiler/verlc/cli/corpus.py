"""`verlc corpus`: upstream's examples, checked against the recorded verdicts."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import counted, json_option, print_json, printable
from verlc.core.errors import InputError, VerlcError
from verlc.core.files import refuse_existing, write_text

if TYPE_CHECKING:
    from verlc.tools.corpus.survey import Survey


@click.command("corpus")
@click.argument("checkouts", nargs=-1, required=True, metavar="CHECKOUT...", type=Path)
@click.option("--profile", metavar="ID", help="The release. Recognised from the scripts' hashes if left out.")
@click.option("--out", metavar="FILE", type=Path, help="Write the report here, and not to standard output.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier report.")
@click.option("--update", is_flag=True, help="Record today's verdicts in the manifest.")
@json_option
def command(
    checkouts: tuple[Path, ...], profile: str | None, out: Path | None, overwrite: bool, update: bool, as_json: bool
) -> None:
    """Check upstream's examples against the recorded verdicts, and report on them.

    CHECKOUT is the root of a verl or EasyR1 release. The report, in Markdown, says which examples are broken, which
    import, and what the others need.
    """
    from verlc.tools.corpus.report import markdown
    from verlc.tools.corpus.survey import survey
    from verlc.upstream.profiles import profile_ids

    if profile and len(checkouts) > 1:
        raise InputError("--profile names one release, and there are several checkouts", "give one at a time")
    if out and not overwrite:
        refuse_existing([out])
    surveys = [survey(checkout, profile, may_be_new=update) for checkout in checkouts]
    if update:
        _record(surveys)
    report = markdown(sorted((each.found for each in surveys), key=lambda found: profile_ids().index(found.profile)))
    if out:
        write_text(out, report)
    if as_json:
        print_json({"checkouts": list(map(_survey_json, surveys)), "path": out})
    elif not out:
        click.echo(report, nl=False)
    for each in surveys:
        click.echo(printable(_summary(each, update)), err=True)
    sys.exit(int(not update and any(each.differences for each in surveys)))


def _record(surveys: list[Survey]) -> None:
    from verlc.tools.corpus.manifest import manifest_path, write_manifest

    for each in surveys:
        if other := next((found for found in each.differences if found.kind != "verdict"), None):
            raise VerlcError(
                f"{each.checkout} is not {each.found.profile} as released: {other.path} is {other.kind}",
                f"check out {each.found.commit}, or delete {manifest_path(each.found.profile)} to start it afresh",
            )
    for each in surveys:
        write_manifest(each.found)


def _survey_json(survey: Survey) -> dict[str, Any]:
    found = survey.found.model_dump(by_alias=True, include={"profile", "repository", "commit", "examples"})
    return {"checkout": str(survey.checkout), **found, "differences": [each._asdict() for each in survey.differences]}


def _summary(survey: Survey, updated: bool) -> str:
    lines = [f"{survey.checkout / found.path}: {found.message}" for found in survey.differences]
    differences = counted(len(lines), "difference") if lines else "no difference"
    subject = f"{survey.found.profile}: {counted(len(survey.found.examples), 'script')}"
    return "\n".join([*lines, f"{subject}, {'recorded' if updated else f'{differences} from the manifest'}"])
