"""The code that a launch runs in place of its release's, even where that adds no key and so makes no profile."""

from collections.abc import Mapping
from pathlib import Path

from verlc.core.caching import per_run
from verlc.upstream.detect.choice import Choice
from verlc.upstream.extract.package import PARSE_ERRORS, parse
from verlc.upstream.extract.syntax import syntax_digest
from verlc.upstream.profiles import Profile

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
    stock, leftovers = base.facts("syntax"), tuple(base.release.get("wheel_leftovers", ()))
    edits = {}
    for file in sorted((root / "verl").rglob("*.py")):
        name = file.relative_to(root).as_posix()
        try:
            digest = syntax_digest(parse(file.read_bytes()))
        except (OSError, *PARSE_ERRORS):
            digest = "unreadable"
        if digest != stock.get(name) and not name.replace("/", ".").startswith(leftovers):
            edits[name] = digest
    return edits
