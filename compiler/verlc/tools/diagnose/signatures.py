"""The failures that a log can show in any release: those of `profiles/failures/`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

from verlc.core.files import bundled, read_bundled
from verlc.tools.diagnose.records import checks_of
from verlc.upstream.profiles import load_profile, profile_ids

ERROR_MARKS = ("Error", "Exception", " what(): ")
"""The last is how C++ gives the message of an exception that nothing caught."""
# For each line the first that fits wins, so the particular comes before the general.
_BY_MESSAGE = "memory engines megatron environment cluster checkpoints rewards data models config endings".split()  # noqa: SIM905


@dataclass(frozen=True, eq=False)
class Signature:
    id: str
    title: str
    cause: str
    remedy: str
    source: str
    """Where the message, or for a special case the frames, can be read."""
    log: tuple[str, ...] = ()
    """Parts of the message, any of which identifies it. The line must also tell of an error or an exception."""
    bare: tuple[str, ...] = ()
    """Parts that count on any line. Each costs one more pass over the log."""
    like: str | None = None
    """Take both from that failure, of which this one is a special case."""
    pattern: str = ""
    """A regular expression that the line must also match."""
    frames: str = ""
    """One that these lines must match: each frame as `PATH:FUNCTION`, the last one's statement, and the message."""
    tier: Literal["cause", "symptom", "aftermath"] = "cause"
    """A symptom usually follows a cause, and an aftermath always does."""
    warning: bool = False
    """Whether the library logs it as a warning."""
    lint: bool = False
    """Whether `lint` can find it, from the job and the files on disk."""
    overrides: str | None = None
    """The function in memory.py or overrides.py that computes overrides."""
    keys: str = ""
    """The settings that take part, by the short names of `faults/` and the groups of `failures/keys.toml`."""
    libraries: str = ""
    """Those whose versions matter."""


UNRECOGNISED = Signature(
    id="unrecognised-exception",
    title="a process raised an exception that verlc does not know",
    cause="It is the first sign of trouble since the job last made progress.",
    remedy="Read its traceback, above this line of the log.",
    source="",
)


@cache
def failure_file(name: str) -> Mapping[str, Any]:
    records: Mapping[str, Any] = read_bundled(bundled("profiles") / "failures" / f"{name}.toml")
    return records


@cache
def signatures() -> tuple[Signature, ...]:
    """Those that a line identifies. A release's check adds its own `log` to the failure of the same id."""
    records = {name: dict(record) for file in _BY_MESSAGE for name, record in failure_file(file).items()}
    for name, fragments in _logs_of_checks():
        if name in records:
            records[name] |= {"log": [*dict.fromkeys([*fragments, *records[name].get("log", ())])], "lint": True}

    def shared(name: str) -> dict[str, Any]:
        general = records[records[name].get("like", name)]
        return {part: tuple(general.get(part, ())) for part in ("log", "bare")} | {
            "pattern": general.get("pattern", "")
        }

    return tuple(Signature(name, **record | shared(name)) for name, record in records.items())


@cache
def chosen_by_code(file: str) -> Mapping[str, Signature]:
    return {name: Signature(name, **record) for name, record in failure_file(file).items()}


def all_signatures() -> list[Signature]:
    files = ("metrics", "fallbacks", "kinds", "activities", "components")
    return [*signatures(), *(each for file in files for each in chosen_by_code(file).values())]


def _logs_of_checks() -> Iterator[tuple[str, list[str]]]:
    for release in profile_ids():
        for _, check in checks_of(load_profile(release)):
            yield from check.get("log", {}).items()


@lru_cache(maxsize=64)
def candidates(message: str, is_exception: bool) -> list[tuple[Signature, int]]:
    """The signatures that a line's text fits, whatever its traceback, each with its fragment's column."""
    is_error = is_exception or any(mark in message for mark in ERROR_MARKS)
    present = {fragment for fragment in _fragments(is_error) if fragment in message}
    found = []
    for signature in signatures() if present else ():
        own = [fragment for fragment in (*signature.bare, *signature.log) if fragment in present]
        if own and re.search(signature.pattern, message):
            found.append((signature, message.find(own[0])))
    return found


@cache
def _fragments(is_error: bool) -> frozenset[str]:
    return frozenset(text for each in signatures() for text in (*each.bare, *(each.log if is_error else ())))
