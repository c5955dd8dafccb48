"""`profiles/bugs/`: upstream's bugs, each written once with the range of releases that have it."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypedDict

from verlc.core.diagnostics import Severity
from verlc.lint.fault_table import Checker
from verlc.upstream.profiles.profile import bundled_bugs, bundled_profile, profile_ids

MAIN = "main"


class _Described(TypedDict):
    since: str
    """The oldest profile that has the bug."""
    source: str
    """The upstream functions that hold it. One that moved between releases is cited under each of its names."""
    says: str
    """What goes wrong. As in a requirement, `{KEY}` becomes the key, and `{KEY=}` the key with its value."""
    help: str
    """How to avoid it without a change of release."""


class Bug(_Described, total=False):
    fixed_in: str
    """The first later profile without the bug, or `main`. Absent while upstream has no fix."""
    commit: str
    """The commit that fixes it."""
    report: int
    """The number of a report or pull request that describes it."""
    when: list[str]
    """Conditions that must all hold. Put the cheapest first: the others are compiled only if it holds.

    A bug with none is one that a job's files cannot decide, or that most jobs meet. `lint` does not report it.
    """
    blames: str
    """The key to point at. It defaults to one that the last condition reads."""
    severity: Severity
    """`error` if the job is certain to fail, `info` if only its metrics or its speed suffer. Else a warning."""
    by: Checker
    """As in a check. It defaults to `workers`."""
    modules: list[str]
    """The entry points that have the bug, in place of `by`."""
    fix: dict[str, Any]
    log: list[str]
    """Parts of the error message, by which `diagnose` knows the bug."""
    raised_in: str
    """As in a check."""


def all_bugs() -> Mapping[str, Bug]:
    return bundled_bugs()


def releases_with(bug: Bug) -> list[str]:
    """Oldest first."""
    return _span(bug["since"], bug.get("fixed_in", MAIN))


@cache
def _span(since: str, fixed_in: str) -> list[str]:
    releases = profile_ids(since.partition("-")[0])[::-1]
    return releases[releases.index(since) : None if fixed_in == MAIN else releases.index(fixed_in)]


@cache
def bugs_in(release: str) -> Mapping[str, Bug]:
    return {name: bug for name, bug in all_bugs().items() if release in releases_with(bug)}


def fix_status(bug: Bug) -> str:
    if "fixed_in" not in bug:
        return "no release fixes this"
    if (release := bug["fixed_in"]) == MAIN:
        return "only upstream's main fixes this"
    if "modules" in bug and bundled_profile(release).facts("entries").keys().isdisjoint(bug["modules"]):
        return f"{release} no longer has this entry point"
    return f"{release} fixes this"
