"""`verlc profiles`: the releases that verlc knows, their keys, and what changed between them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import counted, json_option, jsonable, print_json, printable
from verlc.core.errors import InputError

if TYPE_CHECKING:
    from verlc.upstream.profiles import Profile


@click.group("profiles")
def command() -> None:
    """List the upstream releases, show or compare their keys, or read a fork's."""


@command.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """List the bundled profiles, newest first."""
    from verlc.upstream.profiles import load_profile, profile_ids

    profiles = [load_profile(name) for name in profile_ids()]
    if as_json:
        print_json({"profiles": [_summary(profile) for profile in profiles]})
        return
    notes = {profile_ids(profile.system)[0]: f"also `{profile.system}`" for profile in profiles}
    _table([(profile.id, _origin(profile), notes.get(profile.id, "")) for profile in profiles])


@command.command()
@click.argument("name", metavar="ID")
@click.argument("prefix", metavar="[KEY-PREFIX]", default="")
@json_option
def show(name: str, prefix: str, as_json: bool) -> None:
    """Summarise a profile, or list the keys that start with KEY-PREFIX and their defaults.

    ID may be the path of a checkout or wheel.
    """
    from verlc.upstream.catalog import all_defaults, defaults_by_engine, entry_points

    profile = _load(name)
    trees = defaults_by_engine(profile)
    values = all_defaults(trees)
    keys = [
        {"key": key, "default": values[key], "engines": [engine for engine in trees if key in trees[engine]]}
        for key in sorted(values)
        if key.startswith(prefix)
    ]
    if prefix and not keys:
        raise _no_such_key(profile, prefix, list(values))
    if as_json:
        print_json({**_summary(profile), "engines": list(trees), "entry_points": entry_points(profile), "keys": keys})
    elif prefix:
        for entry in keys:
            only = "" if len(entry["engines"]) == len(trees) else f"  # {', '.join(entry['engines'])}"
            click.echo(printable(f"{entry['key']} = {_shown(entry['default'])}") + _dim(only))
    else:
        rows = [("profile", profile.id), ("source", _origin(profile)), ("digest", profile.identity["digest"])]
        rows += _labelled("engines", [f"{engine} ({counted(len(trees[engine]), 'key')})" for engine in trees])
        rows += _labelled("entry points", entry_points(profile))
        rows += _labelled("edited", sorted(profile.changed_files))
        _table([*rows, ("sections", ", ".join(sorted({key.split(".")[0] for key in values})))])


@command.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@json_option
def diff(first: str, second: str, as_json: bool) -> None:
    """Show what changed from A to B: keys, defaults, choices and entry points.

    Each is a profile's id, or the path of a checkout or wheel.
    """
    from verlc.upstream.catalog import compare

    old, new = _load(first), _load(second)
    if old.system != new.system:
        raise InputError(f"{old.id} and {new.id} are different systems", "compare two releases of verl, or of EasyR1")
    changes = compare(old, new)
    if as_json:
        print_json({"from": _summary(old), "to": _summary(new), **changes})
        return
    sections = {title: lines for title, lines in _diff_lines(changes).items() if lines}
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
    from verlc.core.files import refuse_existing
    from verlc.upstream.profiles.archive import files_of, read_extraction, write_extraction
    from verlc.upstream.profiles.forks import profile_of_path

    given = {name: text for name, text in origin.items() if text}
    if out is None and (given or overwrite):
        raise InputError(f"--{next(iter(given), 'overwrite')} needs --out", "name the folder to write with --out DIR")
    if out:
        refuse_existing([] if overwrite else [file for file in files_of(out) if file.exists()][:1])
        write_extraction(read_extraction(path), out, given)
    profile = _noting_gaps(profile_of_path(out or path))
    if as_json:
        print_json({**_summary(profile), "path": out})
        return
    verdict = f"is a fork, nearest to {profile.base.id}" if profile.base else f"has the facts of {profile.id}"
    click.echo(printable(f"{path} {verdict}"))
    if profile.base:
        click.echo(printable(f"see what it changes with `verlc profiles diff {profile.base.id} {out or path}`"))
    if out:
        click.echo(printable(f"wrote {out}; use it with `--profile {out}`"))


def _load(name: str) -> Profile:
    from verlc.upstream.profiles import load_profile

    return _noting_gaps(load_profile(name))


def _noting_gaps(profile: Profile) -> Profile:
    for gap in profile.gaps:
        click.echo(f"{click.style('note', bold=True)}: {printable(gap)}", err=True)
    return profile


def _no_such_key(profile: Profile, prefix: str, keys: list[str]) -> InputError:
    from verlc.core.suggest import closest_key
    from verlc.upstream.profiles.history import explain_absence

    key = prefix.removesuffix(".")
    if absence := explain_absence(key, profile):
        remedy = f"it was {absence.sentence}"
    elif guess := closest_key(key, keys):
        remedy = f"did you mean `{guess}`?"
    else:
        remedy = "leave the prefix out to see the sections"
    return InputError(f"no key of {profile.id} starts with `{prefix}`", remedy)


def _summary(profile: Profile) -> dict[str, Any]:
    identity = {part: profile.identity.get(part) for part in ("id", "repository", "commit", "wheel", "digest")}
    fork = {
        "base": profile.base and profile.base.id,
        "gaps": profile.gaps,
        "changed_files": sorted(profile.changed_files),
    }
    return {**identity, "system": profile.system, "module": profile.module, **fork}


def _origin(profile: Profile) -> str:
    identity = profile.identity
    if profile.base:
        return f"a fork of {profile.base.id}" + (f" in {profile.root}" if profile.root else "")
    version = f"commit {identity['commit'][:7]}" if "commit" in identity else f"wheel {identity['wheel'][:19]}"
    return f"{identity['repository'].removeprefix('https://')}, {version}"


def _diff_lines(changes: Mapping[str, Any]) -> dict[str, list[str]]:
    def signed(change: Mapping[str, Any]) -> list[str]:
        return [*(f"+{name}" for name in change["added"]), *(f"-{name}" for name in change["removed"])]

    return {
        "Renamed": [f"{c['from']} -> {c['to']}" + " (the old key is kept)" * c["kept"] for c in changes["renamed"]],
        "Removed": [change["key"] for change in changes["removed"]],
        "Changed defaults": [
            f"{c['key']}: {_shown(c['from'])} -> {_shown(c['to'])}" + (f" ({c['engine']})" if c["engine"] else "")
            for c in changes["changed"]
        ],
        "Choices": [f"{change['name']}: {' '.join(signed(change))}" for change in changes["choices"]],
        "Entry points": signed(changes["entry_points"]),
        "Added": [f"{change['key']} = {_shown(change['default'])}" for change in changes["added"]],
    }


def _shown(value: Any) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)


def _dim(text: str) -> str:
    return click.style(printable(text), dim=True) if text else ""


def _labelled(label: str, lines: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        first, *others = (printable(cell).ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join([click.style(first, bold=True), *others]).rstrip())
