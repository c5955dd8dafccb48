"""Holding the edited input against the account, so that an edit which could not be made is never passed off as made."""

import re
from collections.abc import Iterable, Iterator, Mapping

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.interpolate import ABSENT
from verlc.lint.fix.words import is_under
from verlc.lint.rules.ignored.written import stock_value
from verlc.tools.migrate import forks
from verlc.tools.migrate.passage import BLOCKING, Field, Passage
from verlc.tools.migrate.route import Route
from verlc.tools.migrate.scripts import value_text


def check(passage: Passage) -> None:
    for field in list(passage.fields.values()):
        if task := _left_undone(passage, field):
            reason = f"{task} by hand, as verlc cannot edit it where or as it is written; {field.reason}"
            passage.fields[field.key] = field._replace(kind="needs-input", reason=reason)


def name_refusals(passage: Passage, errors: Iterable[Diagnostic]) -> None:
    """A key over which the target stops is not kept, whatever was done to it."""
    for found in (found for found in errors if found.keys and found in passage.arrival.diagnostics):
        field = next(passage.carried(found.keys[0]), None)
        if field is None or field.kind not in BLOCKING:
            passage.note(
                field.key if field else found.keys[0], "unsupported", f"the target refuses it: {found.message}"
            )


def name_unread(passage: Passage) -> None:
    """Hydra takes any key after a `+`, so one that only the source's code reads arrives without an error."""
    before, after = (
        {key for found in findings if found.code == "unread-key" for key in found.keys}
        for findings in (passage.faults, passage.arrival.diagnostics)
    )
    route = passage.route
    for field in [field for field in passage.carried() if field.target in after]:
        if field.key in before:
            passage.note(field.key, "ignored-upstream", "nothing reads it in either release")
        elif route.source.base:
            passage.note(field.key, *forks.loss_of(field.key, passage))
        else:
            passage.note(field.key, "approximate", f"{route.source.id} may read it, and {route.target.id} does not")


def _left_undone(passage: Passage, field: Field) -> str | None:
    target = passage.target
    if field.action == "removed":
        names = {field.key, passage.route.key(field.key)} - {other.target for other in passage.fields.values()}
        return "remove it" if any(_is_written(passage, name) for name in names) else None
    if field.target is None or field.action in ("kept", "noted"):
        return None
    if not _is_written(passage, field.target):
        return f"rename it to `{field.target}`" if field.action == "renamed" else _setting(field)
    is_plain = not is_unknown(field.target_value) and "${" not in str(field.target_value)
    is_new = field.action == "pinned" or field.target_value != field.value
    return _setting(field) if is_new and is_plain and target.get(field.target) != field.target_value else None


def _setting(field: Field) -> str:
    return f"set `{field.target}={value_text(field.target_value)}`"


def _is_written(passage: Passage, key: str) -> bool:
    words = (word for word in passage.arrival.launch.words if not word.text.startswith("-"))
    return any(is_under(word, key) for word in words) or any(each.key == key for each in passage.target.settings)


def unreached(sources: Mapping[str, Source], files: Iterable[str], route: Route) -> Iterator[Field]:
    """Keys of the source alone that a script still spells out, as in a branch that its own variables rule out."""
    for file in files:
        for number, line in enumerate(sources[file].lines, 1):
            for found in re.finditer(r"(?<![\w.${-])(\w+(?:\.\w+)+)=", re.sub(r"(?:^|\s)#.*", "", line)):
                key, path = found[1], found[1].split(".")
                if stock_value(route.source, path) is not ABSENT and stock_value(route.target, path) is ABSENT:
                    new = route.key(key)
                    fate = f"calls it `{new}`" if new != key else "has no default for it"
                    reason = (
                        f"no launch that verlc followed gets this word, so it is unchanged; {route.target.id} {fate}"
                    )
                    if new != key or not (route.is_open(key) or route.is_unlisted(key)):
                        place = Position(file, number, found.start() + 1, len(key))
                        yield Field(key, None, "informational", "noted", None, None, reason, place)
