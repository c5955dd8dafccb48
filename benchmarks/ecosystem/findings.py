"""The recorded findings and their verdicts. A row says where a finding is, and holds none of the repository's text."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

VERDICTS = ("true", "worthless", "false")
"""`true` is also worth reading. `worthless` is true, but its reader would change nothing."""


class Finding(NamedTuple):
    repository: str
    file: str
    line: int
    code: str
    key: str
    severity: str


class Label(NamedTuple):
    verdict: str = ""
    reason: str = ""


def findings_in(repository: str, report: Mapping[str, Any]) -> dict[Finding, str]:
    """Each error and warning of `verlc lint --json`, with its message."""
    return {
        Finding(repository, d["file"] or "", d["line"] or 0, d["code"], "".join(d["keys"][:1]), d["severity"]): d[
            "message"
        ]
        for d in report.get("diagnostics", ())
        if d["severity"] != "info"
    }


def read_labels(path: Path) -> dict[Finding, Label]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    labels = {Finding(name, file, int(line), *rest[:3]): Label(*rest[3:]) for name, file, line, *rest in rows}
    if wrong := {label.verdict for label in labels.values()} - {"", *VERDICTS}:
        raise SystemExit(f"{path} has the verdict {wrong.pop()!r}; choose from {', '.join(VERDICTS)}")
    return labels


def write_labels(path: Path, labels: Mapping[Finding, Label]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Finding._fields, *Label._fields])
        writer.writerows([*finding, *label] for finding, label in sorted(labels.items()))


def changes(recorded: Mapping[Finding, Label], found: Mapping[Finding, str]) -> Iterator[str]:
    """A finding that is gone shows its verdict, since the loss of a true one matters most."""
    changed = sorted(recorded.keys() ^ found.keys())
    for each in changed:
        sign, text = (
            ("+", found[each]) if each in found else ("-", f"{each.key} ({recorded[each].verdict or 'unjudged'})")
        )
        yield f"{sign} {each.repository} {each.file}:{each.line} {each.severity}[{each.code}] {text}"
    counts = Counter((each.code, each in found) for each in changed)
    for code in sorted({code for code, _ in counts}):
        yield f"{code}: +{counts[code, True]} -{counts[code, False]}"


def share_true(severity: str, findings: Iterable[Finding], labels: Mapping[Finding, Label]) -> str:
    verdicts = Counter(labels.get(each, Label()).verdict for each in findings if each.severity == severity)
    unjudged = verdicts.pop("", 0)
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in VERDICTS)
    share = f" ({verdicts['true'] / verdicts.total():.1%} true)" if verdicts else ""
    return f"{severity}s: {counts}{share}, and {unjudged} not judged"
