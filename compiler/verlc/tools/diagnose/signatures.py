"""The faults that a log can show: those of `profiles/faults.toml`, and each release's checks that have a `log`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal

from verlc.core.files import bundled, read_bundled
from verlc.lint.fault_table import check_groups, checks_in
from verlc.upstream.profiles import load_profile, profile_ids

_KINDS = ("types", "choices", "ranges", "one_of", "requirements", "relations")


@dataclass(frozen=True, eq=False)
class Signature:
    """The head of `profiles/faults.toml` explains the fields."""

    id: str
    title: str
    cause: str
    remedy: str
    source: str
    log: tuple[str, ...] = ()
    bare: tuple[str, ...] = ()
    like: str | None = None
    pattern: str = ""
    frames: str = ""
    tier: Literal["cause", "symptom", "aftermath"] = "cause"
    warning: bool = False
    lint: bool = False
    overrides: str | None = None


UNRECOGNISED = Signature(
    id="unrecognised-exception",
    title="a process raised an exception that verlc does not know",
    cause="The failures below come from a process that has stopped, so this exception is the likely cause.",
    remedy="Read its traceback, above this line of the log.",
    source="",
)


@cache
def signatures() -> tuple[Signature, ...]:
    """The first that fits a line wins. Those that only a check describes are the narrowest, so they come first."""
    general, own = {}, dict[str, Signature]()
    records = read_bundled(bundled("profiles") / "faults.toml")
    for name, record in records.items():
        fragments = {field: tuple(records[record.get("like", name)].get(field, ())) for field in ("log", "bare")}
        general[name] = Signature(name, **record | fragments)
    for name, parts, described in _from_checks():
        table = general if name in general else own
        known = table.get(name, described)
        table[name] = replace(known, log=tuple(dict.fromkeys([*parts, *known.log])), lint=True)
    return (*own.values(), *general.values())


def _from_checks() -> Iterator[tuple[str, list[str], Signature]]:
    for release in profile_ids():
        for group in check_groups(load_profile(release)):
            for check in (check for kind in _KINDS for check in checks_in(group, kind)):
                for name, fragments in check.get("log", {}).items():
                    yield name, fragments, _described(name, check, f"{release}: {group['source']}")


def _described(name: str, check: dict[str, Any], source: str) -> Signature:
    """In the check's own words, without the values that only a config can give."""
    texts = check.get("says", "`{key}` has a value that upstream refuses"), check.get("help", "Run `verlc lint`.")
    title, remedy = (re.sub(r"\{([\w.]+)=?\}", r"\1", text.replace("{key}", check["key"])) for text in texts)
    return Signature(name, title, "The job's config causes this, and `verlc lint` finds it.", remedy, source)


@lru_cache(maxsize=64)
def candidates(message: str) -> list[tuple[Signature, int]]:
    """The signatures that a line's text fits, whatever its traceback, each with its fragment's column."""
    is_error = "Error" in message or "Exception" in message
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
