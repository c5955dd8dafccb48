"""`verlc migrate`: the same run on another release."""

from __future__ import annotations

import shlex
import sys
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, print_json
from verlc.cli.patches import print_patch, write_files
from verlc.cli.render import assumption_json, diagnostic_json, position_json, print_assumptions, print_diagnostics
from verlc.cli.text import say
from verlc.core.errors import VerlcError

if TYPE_CHECKING:
    from verlc.tools.migrate import Field, Migration

_ROUTINE = ("exact", "informational", "ignored-upstream")


@job_command("migrate")
@click.argument("input", required=False)
@click.option("--to", required=True, metavar="ID", help="The release to move to, or a path to its source.")
@click.option("--write", is_flag=True, help="Change the files, instead of printing a diff.")
@click.option("--force", is_flag=True, help="With --write, do so despite a guessed release or what cannot be kept.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the keys that stay as they are.")
@json_option
def command(
    input: str | None, options: JobOptions, to: str, write: bool, force: bool, verbose: bool, as_json: bool
) -> None:
    """Edit a job so that it trains the same on another release.

    INPUT is a launch script or an upstream YAML, and --profile is the release that it runs on now. Without INPUT, the
    words after -- are the whole job.
    """
    from verlc.lint.fix.diff import unified_diff
    from verlc.tools.migrate import migrate
    from verlc.upstream.profiles import load_profile

    if force and not write:
        raise click.UsageError("--force has no effect without --write")
    load_profile(to)
    job = options.load(input)
    result = migrate(
        job,
        lambda words, name: replace(options, words=tuple(words), profile=name).load(input),
        options.words,
        to,
        is_whole=options.launch_number is None,
    )
    diff = "".join(unified_diff(result.originals[path], text, [job.secrets]) for path, text in result.texts.items())
    is_written = write and bool(result.texts) and (force or result.is_complete)
    if is_written and result.source.guessed and not force:
        # A key that is dead in the guess, and is removed for that, may be alive in the real release.
        raise VerlcError(
            f"{input} is only guessed to be for {result.source.profile.id}, so nothing was written",
            "name the release that it runs on with --profile, or accept the guess with --force",
        )
    if is_written:
        write_files(result.texts, result.originals, "nothing was migrated", "leave out --write to see the diff")
    words = [job.secrets.mask(word) for word in options.words]
    if as_json:
        print_json(_document(result, diff, is_written))
    elif input is None:
        say(shlex.join(result.words))
    elif not is_written:
        print_patch(diff)
    _print_report(result, verbose)
    if input is not None and result.words != words:
        say(f"note: the words after `--` become: {shlex.join(result.words)}", err=True)
    say(_verdict(result, is_written, write, result.words != words), err=True)
    sys.exit(int(bool(result.errors) or not result.is_complete))


def _document(result: Migration, diff: str, is_written: bool) -> dict[str, Any]:
    reading = result.job.reading
    return {
        "from": result.source.profile.id,
        "from_reason": result.source.reason,
        "from_guessed": result.source.guessed,
        "to": result.target,
        "complete": result.is_complete,
        "written": is_written,
        "files": [result.originals[path].name for path in result.texts],
        "diff": diff,
        "argv": result.argvs[0] if result.argvs else None,
        "launches": [
            {"module": target.launch.module, "argv": argv}
            for target, argv in zip(result.job.targets, result.argvs, strict=True)
        ],
        "overrides": result.words,
        "fields": list(map(_field_json, result.fields)),
        "diagnostics": [diagnostic_json(found, reading.sources) for found in result.errors],
        "assumptions": list(map(assumption_json, reading.assumptions)),
        "unknowns": dict(reading.unknowns),
    }


def _field_json(field: Field) -> dict[str, Any]:
    named = field._asdict()
    return {"class": named.pop("kind"), **position_json(named.pop("position")), **named}


def _print_report(result: Migration, verbose: bool) -> None:
    """Keys with one reason share an entry, and what most needs reading comes last."""
    from verlc.tools.migrate.passage import CLASSES

    groups = defaultdict(list)
    for field in sorted(result.fields, key=lambda field: CLASSES.index(field.kind)):
        if verbose or field.action != "kept" or field.kind not in _ROUTINE:
            groups[field.kind, field.reason].append(_change_text(field))
    for (kind, reason), changes in groups.items():
        say("\n    ".join([f"{kind}: {reason}", *dict.fromkeys(changes)]), err=True)
    print_diagnostics(result.errors, result.job.reading.sources, err=True)
    print_assumptions(result.job.reading.assumptions, err=True)
    say(f"from: {result.source.profile.id}, {result.source.reason}", err=True)
    if result.source.guessed:
        say("warning: what is pinned or removed depends on that release; name yours with --profile", err=True)


def _change_text(field: Field) -> str:
    from verlc.tools.migrate.scripts import value_text

    if field.action in ("pinned", "changed"):
        return f"{field.action} {field.target}={value_text(field.target_value)}"
    if field.action == "renamed":
        return f"renamed {field.key} to {field.target}"
    return field.key if field.action == "noted" else f"{field.action} {field.key}"


def _verdict(result: Migration, is_written: bool, write: bool, has_new_words: bool) -> str:
    files = counted(len(result.texts), "file")
    if not result.is_complete:
        advice = "" if not result.texts else "; --write --force makes the other changes"
        done = f", but --force changed {files}" if is_written else ", so nothing was written" * write + advice
        return f"The job cannot be kept whole on {result.target}{done}."
    caveats = f" It still has {counted(len(result.errors), 'error')} from before." if result.errors else ""
    if any(field.kind == "approximate" for field in result.fields):
        caveats += " It will not train quite the same; see `approximate` above."
    if is_written or not result.texts:
        done = f"Changed {files}" if is_written else "Changed the words" if has_new_words else "Nothing needs to change"
        return f"{done} for {result.target}.{caveats}"
    return f"Would change {files} for {result.target}; --write does it.{caveats}"
