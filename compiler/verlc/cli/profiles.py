"""`verlc profiles`: the releases that verlc knows, their keys, and what changed between them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from verlc.cli.options import PATH, Verb, flag, option
from verlc.cli.output import bold, dim, json_text, labelled, printable, show, show_page, table
from verlc.core.errors import InputError
from verlc.core.text import counted
from verlc.tools import profiles
from verlc.tools.profiles import ChangedNames, ProfileDiff, ProfileKeys, ProfileList, ProfileSummary
from verlc.upstream.profiles import Profile, load_profile, newest_profiles, profile_ids


@click.group("profiles")
def command() -> None:
    """List the upstream releases, show or compare their keys, or read a fork's."""


@command.command("list", cls=Verb)
def list_profiles() -> None:
    """List the bundled profiles, newest first."""
    result = ProfileList([profiles.summarise(load_profile(name)) for name in profile_ids()])
    notes = {newest.id: f"also `{newest.system}`" for newest in newest_profiles()}
    show_page(result, table((profile.id, _origin(profile), notes.get(profile.id, "")) for profile in result.profiles))


@command.command("show", cls=Verb)
@click.argument("name", metavar="ID")
@click.argument("prefix", metavar="[KEY-PREFIX]", default="")
def show_profile(name: str, prefix: str) -> None:
    """Summarise a profile, or list the keys that start with KEY-PREFIX and their defaults.

    ID may be the path of a checkout or wheel.
    """
    result = profiles.keys_with_prefix(profile := _load(name), prefix)
    show_page(result, _key_lines(result) if prefix else _summary(result, profile))


@command.command(cls=Verb)
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
def diff(first: str, second: str) -> None:
    """Show what changed from A to B: keys, defaults, choices and entry points.

    Each is a profile's id, or the path of a checkout or wheel.
    """
    result = profiles.compare(_load(first), _load(second))
    show_page(result, _diff_page(result))


@command.command(cls=Verb)
@click.argument("path", type=PATH)
@option("--out DIR", "Save it, for use as `--profile DIR`.", PATH)
@flag("--overwrite", "Replace the facts that are in DIR.")
@option("--repository URL", "Record where the source is published.")
@option("--commit SHA", "Record the commit that PATH holds.")
def extract(path: Path, out: Path | None, overwrite: bool, **origin: str | None) -> None:
    """Read the keys of a checkout or wheel without running it, and say which release it is nearest."""
    given = {name: text for name, text in origin.items() if text}
    if out is None and (given or overwrite):
        raise InputError(f"--{next(iter(given), 'overwrite')} needs --out", "name the folder to write with --out DIR")
    result = profiles.extract_profile(path, out, given, overwrite=overwrite)
    _note_unread(result.gaps)
    lines = [f"{path} is a fork, nearest to {result.base}" if result.base else f"{path} has the facts of {result.id}"]
    if result.base:
        lines.append(f"see what it changes with `verlc profiles diff {result.base} {out or path}`")
    if out:
        lines.append(f"wrote {out}; use it with `--profile {out}`")
    show(result, "\n".join(lines))


def _load(name: str) -> Profile:
    profile = load_profile(name)
    _note_unread(profile.unread)
    return profile


def _note_unread(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(labelled("note", note), err=True)


def _origin(profile: ProfileSummary) -> str:
    if profile.base:
        return f"a fork of {profile.base}"
    version = f"commit {profile.commit[:7]}" if profile.commit else f"wheel {profile.wheel!s:.19}"
    return f"{profile.repository}, {version}".removeprefix("https://")


def _key_lines(result: ProfileKeys) -> Iterator[str]:
    for entry in result.keys:
        only = "" if entry.engines == result.engines else f"  # {', '.join(entry.engines)}"
        yield printable(f"{entry.key} = {json_text(entry.default)}") + dim(only)


def _summary(result: ProfileKeys, profile: Profile) -> list[str]:
    sizes = {engine: sum(engine in key.engines for key in result.keys) for engine in result.engines}
    sites = result.sites
    rows = {
        "profile": [result.id],
        "source": [_origin(result) + (f" in {profile.root}" if profile.root else "")],
        "digest": [result.digest],
        "engines": [f"{engine} ({counted(size, 'key')})" for engine, size in sizes.items()],
        "entry points": result.entry_points,
        "sites": [
            f"{sites.total} asserts, raises, warnings and fallbacks; a config reaches {sites.reachable}",
            f"{sites.predicted} predicted, {sites.undecidable} undecidable or harmless",
        ],
        "edited": result.changed_files,
        "sections": [", ".join(sorted({entry.key.split(".")[0] for entry in result.keys}))],
    }
    return table(("" if at else label, line) for label, lines in rows.items() for at, line in enumerate(lines))


def _diff_page(diff: ProfileDiff) -> Iterator[str]:
    def signed(change: ChangedNames) -> list[str]:
        return [*(f"+{name}" for name in change.added), *(f"-{name}" for name in change.removed)]

    sections = {
        "Renamed": [f"{key.from_} -> {key.to}" + " (the old key is kept)" * key.kept for key in diff.renamed],
        "Removed": [change.key for change in diff.removed],
        "Changed defaults": [
            f"{each.key}: {json_text(each.from_)} -> {json_text(each.to)}" + f" ({each.engine})" * bool(each.engine)
            for each in diff.changed
        ],
        "Choices": [f"{change.name}: {' '.join(signed(change))}" for change in diff.choices],
        "Entry points": signed(diff.entry_points),
        "Added": [f"{change.key} = {json_text(change.default)}" for change in diff.added],
    }
    same = "" if any(sections.values()) else ": the same keys, defaults, choices and entry points"
    yield f"{diff.from_.id} -> {diff.to.id}{same}"
    for title, lines in sections.items():
        if lines:
            yield from [bold(f"\n{title} ({len(lines)})"), *(f"  {printable(line)}" for line in lines)]
