"""Lowering an error to a warning when the release is only a guess, or part of a fork could not be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.upstream.detect.choice import Choice
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.history import releases_with

_ABOUT_A_KEY = ("unknown-key", "unknown-field")
_NO_EFFECT = ("dead-key", "overwritten-key")
_SAME_EVERYWHERE = ("override-syntax", "split-value", "yaml-syntax", "yaml-duplicate-key", "unknown-flag")


def _has_no_effect(found: Diagnostic) -> bool:
    return found.severity == "warning" and found.code in _NO_EFFECT


def downgrade_if_unsure(
    diagnostics: Sequence[Diagnostic], choice: Choice, findings_under: Callable[[Profile], list[Diagnostic] | None]
) -> list[Diagnostic]:
    """An error is only a warning if another release has the key, or if one that fits as well runs the job so.

    The warning on a key that has no effect names a release in which it has one.
    """

    @cache
    def under(name: str) -> list[Diagnostic] | None:
        return findings_under(load_profile(name))

    def accepts(name: str, found: Diagnostic) -> bool:
        if (findings := under(name)) is None:
            return False
        faults = findings if _has_no_effect(found) else errors_in(findings)
        return not any(key in found.keys for fault in faults for key in fault.keys)

    def accepting(found: Diagnostic) -> Iterator[str]:
        if found.code in _ABOUT_A_KEY and not choice.tree:
            having = releases_with(found.keys[0], choice.profile.system)
            yield from (name for name in having if name != choice.profile.id)
        # Trying each release is slow, and none would have a key that the trainer lacks in all of them.
        if found.code != "unknown-key" or choice.tree:
            yield from (name for name in choice.other_candidates if accepts(name, found))

    def softened(found: Diagnostic) -> Diagnostic:
        if not (found.severity == "error" or _has_no_effect(found)) or not found.keys or found.code in _SAME_EVERYWHERE:
            return found
        if choice.profile.unread and found.code in _ABOUT_A_KEY:
            return replace(found, severity="warning", message=f"{found.message}, unless an unread part defines it")
        if not choice.guessed or (other := next(accepting(found), None)) is None:
            return found
        verdict = "acts on it" if _has_no_effect(found) else "accepts this"
        message = f"{found.message}; but {other} {verdict}, and {choice.profile.id} is only a guess"
        remedy = "name your release with `# verlc: profile=ID`" + (f"; {found.help}" if found.help else "")
        return replace(found, severity="warning", message=message, help=remedy)

    return list(map(softened, diagnostics))
