"""The codes that users name in options, settings and comments."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from verlc.core.files import bundled
from verlc.core.suggest import closest


@cache
def known_codes() -> list[str]:
    """By their pages, which spares importing every rule."""
    return sorted(page.stem for page in bundled("rules").glob("*.md"))


def matches(code: str, patterns: Iterable[str]) -> bool:
    """A pattern is a code, in which `*` stands for any text."""
    # No code has a bracket, and fnmatch takes quadratic time over unclosed ones.
    return any("[" not in pattern and fnmatchcase(code, pattern) for pattern in patterns)


def first_unknown(patterns: Iterable[str]) -> tuple[str, str] | None:
    """A pattern that matches no code, and what to do about it."""
    for pattern in patterns:
        if not any(matches(code, [pattern]) for code in known_codes()):
            guess = closest(pattern, known_codes())
            return pattern, f"did you mean `{guess}`?" if guess else "`verlc rules` lists the codes"
    return None
