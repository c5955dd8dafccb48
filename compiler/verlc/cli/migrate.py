"""`verlc migrate`: the same run on another release."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import click

from verlc.cli.options import JobOptions, JobVerb, flag, option
from verlc.cli.output import print_json, say, wants_json
from verlc.cli.render import print_assumptions, print_diagnostics, print_patch
from verlc.core.diagnostics import errors_in
from verlc.core.text import counted
from verlc.lint.job import Job
from verlc.tools.migrate import Migration, migrate
from verlc.tools.migrate.launch import CLASSES, MigratedKey
from verlc.tools.migrate.scripts import value_text
from verlc.upstream.profiles import load_profile

_ROUTINE = ("exact", "informational", "ignored-upstream")


@click.command("migrate", cls=JobVerb)
@click.argument("input", required=False)
@option("--to ID", "The release to move to, or a path to its source.", required=True)
@option(
    "--pins WHICH",
    "Keep `all` the old defaults, or only those that change the `maths`.",
    click.Choice(["all", "maths"]),
    default="all",
)
@flag("--write", "Edit the files, instead of printing a diff.")
@flag("--force", "Write even if the current release is a guess, or some settings are lost.")
@flag("-v --verbose", "Also list the keys that stay as they are.")
def command(
    input: str | None, options: JobOptions, to: str, pins: str, write: bool, force: bool, verbose: bool
) -> None:
    """Edit a job so that it trains the same on another release.

    INPUT is a launch script or an upstream YAML file, and --profile is the release that it runs on now. Without INPUT,
    the overrides after -- are the whole job.
    """
    if force and not write:
        raise click.UsageError("--force has no effect without --write")
    load_profile(to)
    job = options.load(input)

    def load(words: Sequence[str], profile: str) -> Job:
        return replace(options, words=tuple(words), profile=profile).load(input)

    is_whole = options.launch_number is None
    result, edited = migrate(
        job, load, options.words, to, is_whole=is_whole, write=write, force=force, only_maths=pins == "maths"
    )
    if wants_json():
        print_json(result)
    elif input is None:
        say(shlex.join(result.overrides))
    elif not result.written:
        print_patch(result.diff)
    _print_report(result, edited, verbose)
    has_new_words = result.overrides != list(map(job.secrets.mask, options.words))
    if input is not None and has_new_words:
        say(f"note: the words after `--` become: {shlex.join(result.overrides)}", err=True)
    if shared := [file for file in result.files if file != input]:
        say(f"note: any other job that uses {' or '.join(shared)} must be migrated too", err=True)
    say(_verdict(result, write, has_new_words), err=True)
    sys.exit(int(bool(result.diagnostics) or not result.complete))


def _print_report(result: Migration, edited: Job, verbose: bool) -> None:
    """Keys with the same reason share an entry, and the most important entries come last."""
    groups = defaultdict(list)
    for field in sorted(result.fields, key=lambda field: CLASSES.index(field.class_)):
        if verbose or field.action != "kept" or field.class_ not in _ROUTINE:
            groups[field.class_, field.reason].append(_change_text(field))
    for (kind, reason), changes in groups.items():
        say("\n    ".join([f"{kind}: {reason}", *dict.fromkeys(changes)]), err=True)
    print_diagnostics(errors_in(edited.diagnostics_on_any_path), edited.analysis.sources, err=True)
    print_assumptions(edited.analysis.assumptions, err=True)
    say(f"from: {result.from_}, {result.from_reason}", err=True)
    if result.from_guessed:
        say("warning: what is pinned or removed depends on that release; name yours with --profile", err=True)


def _change_text(field: MigratedKey) -> str:
    if field.action in ("pinned", "changed"):
        return f"{field.action} {field.target}={value_text(field.target_value)}"
    if field.action == "renamed":
        return f"renamed {field.key} to {field.target}"
    return field.key if field.action == "noted" else f"{field.action} {field.key}"


def _verdict(result: Migration, write: bool, has_new_words: bool) -> str:
    files = counted(len(result.files), "file")
    if not result.complete:
        advice = "" if not result.files else "; --write --force makes the other changes"
        done = f", but --force changed {files}" if result.written else ", so nothing was written" * write + advice
        return f"The job cannot be kept whole on {result.to}{done}."
    caveats = f" It still has {counted(len(result.diagnostics), 'error')} from before." if result.diagnostics else ""
    if any(field.class_ == "approximate" for field in result.fields):
        caveats += " It will not train quite the same; see `approximate` above."
    if result.written:
        return f"Changed {files} for {result.to}.{caveats}"
    if result.files:
        return f"Would change {files} for {result.to}; --write does it.{caveats}"
    return f"{'Changed the words' if has_new_words else 'Nothing needs to change'} for {result.to}.{caveats}"
