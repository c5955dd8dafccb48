"""`verlc diff`: two jobs compared by what they mean."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from verlc.cli.options import JobOptions, JobVerb, flag, harmless_option, option
from verlc.cli.output import bold, dim, json_text, printable, show_page
from verlc.core.tables import aligned
from verlc.core.text import counted

if TYPE_CHECKING:
    from verlc.tools.diff.comparison import JobComparison, JobDifference

_LONGEST_KEY, _LONGEST_VALUE = 40, 100


@click.command("diff", cls=JobVerb)
@click.argument("a")
@click.argument("b")
@option("--profile-a ID", "A's release, in place of --profile.")
@option("--profile-b ID", "B's release, in place of --profile.")
@flag("--strict", "Exit with 1 if the two learn differently.")
@harmless_option
def command(
    a: str,
    b: str,
    profile_a: str | None,
    profile_b: str | None,
    strict: bool,
    harmless: tuple[str, ...],
    options: JobOptions,
) -> None:
    """Compare two jobs by meaning, across systems and releases.

    A and B are launch scripts, upstream YAMLs or recipes. Words after `--` apply to B alone.
    """
    from verlc.tools.diff.comparison import compare
    from verlc.tools.importing.normalised import read_normalised

    first = replace(options, profile=profile_a or options.profile, words=())
    second = replace(options, profile=profile_b or options.profile)
    result = compare(*(read_normalised(name, own.words, own.load, harmless) for name, own in ((a, first), (b, second))))
    show_page(result, _page(result))
    sys.exit(int(strict and not result.learns_alike))


def _page(result: "JobComparison") -> Iterator[str]:
    yield printable(f"A: {result.a.file} ({result.a.profile})\nB: {result.b.file} ({result.b.profile})\n")
    yield from _group("What is learned", result.learned)
    yield from _group("Validation, logs and checkpoints", result.surroundings)
    yield from _group("Placement", result.placement)
    yield from (dim(f"note: {note}") for note in result.notes)
    yield f"{counted(len(result.learned), 'difference')} in what is learned"


def _group(heading: str, differences: list["JobDifference"]) -> Iterator[str]:
    if not differences:
        return
    yield bold(heading)
    rows = [(printable(each.key), printable(f"{_text(each.a)} -> {_text(each.b)}")) for each in differences]
    # A long upstream key would push every value to the right, so it is not aligned.
    short = iter(aligned((row for row in rows if len(row[0]) <= _LONGEST_KEY), indent="  "))
    for each, row in zip(differences, rows, strict=True):
        line = next(short) if len(row[0]) <= _LONGEST_KEY else f"  {'  '.join(row)}"
        keys = ", ".join(dict.fromkeys(key for key in (*each.a_keys[:1], *each.b_keys[:1]) if key != each.key))
        yield line + (dim(f"  ({keys})") if keys else "")
        if each.reason:
            yield printable(f"    {each.reason}")
    yield ""


def _text(value: object) -> str:
    text, half = "none" if value is None else json_text(value), _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}...{text[-half:]}"
