"""`verlc profiles`: the releases that verlc knows, their keys, and what changed between them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, printable, say
from verlc.core.errors import InputError
from verlc.core.results import jsonable
from verlc.core.tables import aligned
from verlc.upstream.profiles import Profile, load_profile, newest_profiles, profile_ids

if TYPE_CHECKING:
    from verlc.tools.profiles import ChangedNames, ProfileDiff, ProfileSummary


@click.group("profiles")
def command() -> None:
    """List the upstream releases, show or compare their keys, or read a fork's."""


@command.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """List the bundled profiles, newest first."""
    from verlc.tools.profiles import ProfileList, summarise

    result = ProfileList([summarise(load_profile(name)) for name in profile_ids()])
    if as_json:
        print_json(result)
    else:
        notes = {newest.id: f"also `{newest.system}`" for newest in newest_profiles()}
        _print_table((profile.id, _origin(profile), notes.get(profile.id, "")) for profile in result.profiles)


@command.command()
@click.argument("name", metavar="ID")
@click.argument("prefix", metavar="[KEY-PREFIX]", default="")
@json_option
def show(name: str, prefix: str, as_json: bool) -> None:
    """Summarise a profile, or list the keys that start with KEY-PREFIX and their defaults.

    ID may be the path of a checkout or wheel.
    """
    from verlc.tools.profiles import keys_with_prefix

    profile = _load(name)
    result = keys_with_prefix(profile, prefix)
    if as_json:
        print_json(result)
    elif prefix:
        for entry in result.keys:
            only = "" if entry.engines == result.engines else f"  # {', '.join(entry.engines)}"
            click.echo(printable(f"{entry.key} = {_shown(entry.default)}") + click.style(printable(only), dim=True))
    else:
        sizes = {engine: sum(engine in key.engines for key in result.keys) for engine in result.engines}
        rows = {
            "profile": [result.id],
            "source": [_origin(result) + (f" in {profile.root}" if profile.root else "")],
            "digest": [result.digest],
            "engines": [f"{engine} ({counted(size, 'key')})" for engine, size in sizes.items()],
            "entry points": result.entry_points,
            "edited": result.changed_files,
            "sections": [", ".join(sorted({entry.key.split(".")[0] for entry in result.keys}))],
        }
        _print_table(("" if at else label, line) for label, lines in rows.items() for at, line in enumerate(lines))


@command.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def diff(first: str, second: str, as_json: bool) -> None:
    """Show what changed from A to B: keys, defaults, choices and entry points.

    Each is a profile's id, or the path of a checkout or wheel.
    """
    from verlc.tools.profiles import compare

    result = compare(old := _load(first), new := _load(second))
    if as_json:
        print_json(result)
        return
    sections = {title: lines for title, lines in _diff_lines(result).items() if lines}
    click.echo(f"{old.id} -> {new.id}" + ("" if sections else ": the same keys, defaults, choices and entry points"))
    for title, lines in sections.items():
        click.secho(f"\n{title} ({len(lines)})", bold=True)
        click.echo("\n".join(f"  {printable(line)}" for line in lines))


@command.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="Save it, for use as `--profile DIR`.")
@click.option("--overwrite", is_flag=True, help="Replace the facts that are in DIR.")
@click.option("--repository", metavar="URL", help="Record where the source is published.")
@click.option("--commit", metavar="SHA", help="Record the commit that PATH holds.")
@json_option
def extract(path: Path, out: Path | None, overwrite: bool, as_json: bool, **origin: str | None) -> None:
    """Read the keys of a checkout or wheel without running it, and say which release it is nearest."""
    from verlc.tools.profiles import extract_profile

    given = {name: text for name, text in origin.items() if text}
    if out is None and (given or overwrite):
        raise InputError(f"--{next(iter(given), 'overwrite')} needs --out", "name the folder to write with --out DIR")
    result = extract_profile(path, out, given, overwrite=overwrite)
    _note_unread(result.gaps)
    if as_json:
        print_json(result)
        return
    say(f"{path} is a fork, nearest to {result.base}" if result.base else f"{path} has the facts of {result.id}")
    if result.base:
        say(f"see what it changes with `verlc profiles diff {result.base} {out or path}`")
    if out:
        say(f"wrote {out}; use it with `--profile {out}`")


def _load(name: str) -> Profile:
    profile = load_profile(name)
    _note_unread(profile.unread)
    return profile


def _note_unread(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"{click.style('note', bold=True)}: {printable(note)}", err=True)


def _origin(profile: ProfileSummary) -> str:
    if profile.base:
        return f"a fork of {profile.base}"
    version = f"commit {profile.commit[:7]}" if profile.commit else f"wheel {profile.wheel!s:.19}"
    return f"{profile.repository}, {version}".removeprefix("https://")


def _diff_lines(diff: ProfileDiff) -> dict[str, list[str]]:
    def signed(change: ChangedNames) -> list[str]:
        return [*(f"+{name}" for name in change.added), *(f"-{name}" for name in change.removed)]

    return {
        "Renamed": [f"{key.from_} -> {key.to}" + " (the old key is kept)" * key.kept for key in diff.renamed],
        "Removed": [change.key for change in diff.removed],
        "Changed defaults": [
            f"{change.key}: {_shown(change.from_)} -> {_shown(change.to)}" + f" ({change.engine})" * bool(change.engine)
            for change in diff.changed
        ],
        "Choices": [f"{change.name}: {' '.join(signed(change))}" for change in diff.choices],
        "Entry points": signed(diff.entry_points),
        "Added": [f"{change.key} = {_shown(change.default)}" for change in diff.added],
    }


def _shown(value: Any) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)


def _print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = ([click.style(printable(first), bold=True), *map(printable, others)] for first, *others in rows)
    click.echo("\n".join(aligned(cells)))
