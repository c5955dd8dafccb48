"""What `lint` knows of one release, its checks and its bugs, in the form that a log can be held against."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from verlc.core.diagnostics import Diagnostic
from verlc.lint.bugs import bugs_in, fix_status
from verlc.lint.expression import expressions
from verlc.lint.fault_table import CheckGroup, check_groups, checks_in
from verlc.tools.diagnose.tracebacks import Frame
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.functions import Citation, citations

_KINDS = ("types", "choices", "ranges", "one_of", "requirements", "relations")
_FIELD = re.compile(r"\{([\w.]+)=?\}")


@dataclass(frozen=True)
class Record:
    id: str
    says: str
    help: str
    source: str
    keys: str
    """Those that its texts name."""
    log: tuple[str, ...]
    raised_in: str = ""
    fixed: str = ""
    """For a bug, which release fixes it."""
    is_decidable: bool = True
    """Whether `lint` can tell that a job has it."""

    def finding_in(self, diagnostics: Iterable[Diagnostic]) -> Diagnostic | None:
        """The one that `lint` made from this record."""
        literals = [part for part in _FIELD.split(self.says)[::2] if len(part) > 3]
        return next((each for each in diagnostics if literals and all(map(each.message.__contains__, literals))), None)

    def is_raised_in(self, frames: Iterable[Frame]) -> bool:
        return _has_any(citations(self.raised_in), frames)

    def cites(self, frames: Iterable[Frame]) -> bool:
        return _has_any(citations(self.source), frames)


def checks_of(profile: Profile) -> Iterator[tuple[CheckGroup, dict[str, Any]]]:
    return ((group, check) for group in check_groups(profile) for kind in _KINDS for check in checks_in(group, kind))


@cache
def records_of(profile: Profile) -> list[Record]:
    found = []
    for name, bug in bugs_in((profile.base or profile).id).items():
        keys, log = _keys(bug["says"], bug["help"]), tuple(bug.get("log", ()))
        rest = bug.get("raised_in", ""), fix_status(bug), "when" in bug
        found.append(Record(name, bug["says"], bug["help"], bug["source"], keys, log, *rest))
    for group, check in checks_of(profile):
        says = check.get("says", f"upstream refuses the value of `{{{check['key']}}}`")
        help, source = check.get("help", "run `verlc lint` on the job"), check.get("source", group["source"])
        keys = f"{_keys(says, help)} {' '.join(check.get('adjust', ()))}"
        for name, log in (check.get("log") or {check["key"]: ()}).items():
            found.append(Record(name, says, help, source, keys, tuple(log), check.get("raised_in", "")))
    return found


def without_values(text: str, profile: Profile) -> str:
    """A record's text with each key in place of its value, for when the job is not known."""
    return _FIELD.sub(lambda field: expressions(profile).path(field[1]).removeprefix("self."), text)


def _keys(*texts: str) -> str:
    return " ".join(key for text in texts for key in _FIELD.findall(text))


def _has_any(cited: list[Citation], frames: Iterable[Frame]) -> bool:
    return any(
        frame.path.endswith(each.file) and each.name.rpartition(".")[2] == frame.function
        for frame in frames
        for each in cited
    )
