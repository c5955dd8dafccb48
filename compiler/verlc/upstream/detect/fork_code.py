"""The code that a launch runs in place of its release's, even where that adds no key and so makes no profile."""

from collections.abc import Mapping
from pathlib import Path

from verlc.core.caching import per_run
from verlc.upstream.detect.choice import Choice
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.functions import edited_digest

_FILES_NAMED = 3


def fork_code(choice: Choice) -> Mapping[str, str]:
    """A digest of each part that is the fork's own, by file where its source is here. Empty for a stock release."""
    profile = choice.profile
    root = profile.root or (Path(choice.tree) if choice.tree else choice.checkout)
    # Reading a whole package takes seconds, and nobody edits an installed one.
    is_read = root and (profile.base or "site-packages" not in root.parts)
    edits = _edits(root, profile.base or profile) if root and is_read else {}
    return edits or ({"its config": profile.identity["digest"]} if profile.base else {})


def differing_parts(code: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The parts that the other does not have as they are."""
    return [name for name, digest in code.items() if other.get(name) != digest]


def list_parts(parts: list[str]) -> str:
    more = f" and {len(parts) - _FILES_NAMED} more" * (len(parts) > _FILES_NAMED)
    return ", ".join(parts[:_FILES_NAMED]) + more


@per_run
def _edits(root: Path, base: Profile) -> dict[str, str]:
    leftovers = tuple(base.release.get("wheel_leftovers", ()))
    names = (file.relative_to(root).as_posix() for file in sorted((root / "verl").rglob("*.py")))
    own = (name for name in names if not name.replace("/", ".").startswith(leftovers))
    return {name: digest for name in own if (digest := edited_digest(root, name, base))}
