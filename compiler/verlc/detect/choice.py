"""The outcome of detection."""

from typing import NamedTuple

from verlc.profiles import Profile


class Choice(NamedTuple):
    profile: Profile
    reason: str
    guessed: bool = False
    """Whether nothing firm names this release, so that what another release accepts is no error."""
    rivals: tuple[str, ...] = ()
    """For a guess, the other profiles that fit as well."""
    tree: str | None = None
    """The folder that holds the `verl` package, if the choice rests on one."""
