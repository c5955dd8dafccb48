"""The outcome of detection."""

from pathlib import Path
from typing import NamedTuple

from verlc.upstream.profiles import Profile


class Choice(NamedTuple):
    profile: Profile
    reason: str
    guessed: bool = False
    """Whether nothing firm names this release, so that what another release accepts is no error."""
    rivals: tuple[str, ...] = ()
    """For a guess, the other profiles that fit as well, or the paths of the other vendored copies."""
    tree: str | None = None
    """The folder that holds the `verl` package, if the choice rests on one."""
    checkout: Path | None = None
    """The same for a folder that the user named, which says nothing of where the job's modules are."""
