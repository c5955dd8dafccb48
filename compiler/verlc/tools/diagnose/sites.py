"""From a traceback to the `assert` or `raise` of upstream that it ended in, and to the keys that its functions read."""

import re
from collections.abc import Iterator, Sequence

from verlc.tools.diagnose.tracebacks import Frame
from verlc.upstream.profiles import Profile
from verlc.upstream.sites import Site, function_at, functions_of, sites_of

_TELLING = 20
"""With this much of its text in the message, a site is known without its frame."""
_FEW_KEYS = 12
_ENTRIES = ("main", "run_ppo", "run")
"""Every traceback passes through these."""


def site_of(message: str, frames: Sequence[Frame], releases: Sequence[Profile]) -> Site | None:
    """`frames` has the innermost first. A fork's lines differ, so they only choose between equals."""
    error, _, text = message.partition(":")
    error = error.rpartition(".")[2]
    if frames and not frames[0].is_upstream:
        return None
    for release in releases if frames else ():
        frame = frames[0]
        functions = functions_of(release).get(frame.file, ())
        own = [site for each in functions if each.name.rpartition(".")[2] == frame.function for site in each.sites]
        fitting = [site for site in own if site.error == error and _fits(site, text, frame.statement)]
        if fitting:
            return _best(fitting, frame)
    # The function may have been renamed or moved.
    anywhere = (site for release in releases[:1] for site in sites_of(release) if site.error)
    telling = [site for site in anywhere if _literal(site) >= _TELLING and _fits(site, message, "")]
    return max(telling, key=_literal, default=None)


def keys_read(frames: Sequence[Frame], releases: Sequence[Profile]) -> Iterator[str]:
    """By the innermost function that reads any, and by its callers while they read few."""
    is_first = True
    for frame in (each for each in frames if each is frames[0] or each.function not in _ENTRIES):
        functions = (function_at(release, frame.file, frame.line, frame.function) for release in releases)
        if (function := next(filter(None, functions), None)) and function.keys:
            if not is_first and len(function.keys) > _FEW_KEYS:
                return
            is_first = False
            yield from function.keys


def _best(sites: list[Site], frame: Frame) -> Site:
    """With the keys of all that fit equally well, such as the bare assertions of one function."""

    def fit(site: Site) -> tuple[int, int, bool]:
        return _literal(site), _shared(site, frame), site.first <= frame.line <= site.last

    best = max(sites, key=fit)
    return best._replace(keys=tuple(key for site in sites if fit(site) == fit(best) for key in site.keys))


def _fits(site: Site, text: str, statement: str) -> bool:
    if site.message:
        return bool(text) and all(" ".join(part.split()) in " ".join(text.split()) for part in site.message.split("{}"))
    # A library's compiled code raises too, with no frame of its own.
    return not statement or re.match(r"assert\b|raise\b", statement) is not None


def _literal(site: Site) -> int:
    return len(site.message.replace("{}", ""))


def _shared(site: Site, frame: Frame) -> int:
    return len({key.rpartition(".")[2] for key in site.keys}.intersection(re.findall(r"\w+", frame.statement)))
