"""The changes of meaning that no comparison of defaults shows, from the `up` and `down` tables of `migration.toml`."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from verlc.lint.expression import Expressions
from verlc.lint.faults import BadValueError, UndecidableError
from verlc.lint.reader import Reader
from verlc.lint.view import View
from verlc.tools.migrate.passage import Passage
from verlc.tools.migrate.route import Entry, Route, full_key, matches
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile


def apply(passage: Passage) -> None:
    for step, entry, is_sure in _applying(passage.route, passage.source, passage.target):
        try:
            if not is_sure:
                raise UndecidableError
            values = {key: _value(value, passage, step) for key, value in entry.get("set", {}).items()}
        except (UndecidableError, BadValueError):
            reason = f"nothing was changed, as an unknown value (see --env) decides whether {entry['says']}"
            passage.note(_subject(entry), "approximate", reason)
        else:
            _carry_out(passage, step, entry, values)


def changes_of_meaning(a: Config, b: Config) -> dict[str, str]:
    """For `diff`: what the releases of two jobs do differently that no recipe shows, by key."""
    if a.profile.system != b.profile.system:
        return {}
    return {
        _subject(entry): f"from {source.profile.id} to {target.profile.id}: {entry['says']}"
        for source, target in ((b, a), (a, b))
        for _, entry, is_sure in _applying(Route(source.profile, target.profile), source, target)
        if is_sure and entry.get("beyond_recipe")
    }


def _applying(route: Route, source: Config, target: Config) -> Iterator[tuple[int, Entry, bool]]:
    """The entries that apply or may, each with its step and whether that is sure."""
    for step, entry in route.entries("up" if route.is_upward else "down") if source.role != "other" else ():
        if source.role == "trainer" or not entry.get("trainer_only"):
            answers = holds(entry.get("when"), source, route, step), holds(entry.get("arrives"), target, route, step)
            if False not in answers:
                yield step, entry, None not in answers


def holds(condition: str | None, config: Config, route: Route, step: int) -> bool | None:
    """None if it hangs on an unknown. A condition that reads a key which the release lacks does not hold."""
    try:
        return condition is None or bool(_evaluate(condition, config, route, step))
    except BadValueError:
        return False
    except UndecidableError:
        return None


def _carry_out(passage: Passage, step: int, entry: Entry, values: Mapping[str, Any]) -> None:
    kind, says, subject = entry["class"], entry["says"], _subject(entry)
    for old, new in entry.get("move", {}).items():
        key = passage.route.key(full_key(new), after=step)
        for field in [field for field in passage.carried() if field.key == full_key(old) and field.target != key]:
            passage.rename(field, key, kind, says)
    for field in [field for field in passage.fields.values() if matches(field.key, entry.get("remove", []))]:
        # The rule knows better than the account of a key that the target merely lacks.
        passage.fields[field.key] = field._replace(kind="exact")
        if field.target is None:
            passage.note(field.key, kind, says)
        elif field.key in passage.settings:
            passage.remove(field, kind, says)
    for name, value in values.items():
        key = passage.route.key(full_key(name), after=step)
        if repr(passage.target.values.get(key, ...)) != repr(value):
            passage.set(full_key(name), key, value, kind, says)
        elif passage.source.values.get(full_key(name), value) != value:
            # The target's default is right as it is, and must not be pinned to the source's.
            passage.note(full_key(name), kind, says, target=key, target_value=value)
    if "about" in entry:
        passage.note(subject, kind, says)


def _subject(entry: Entry) -> str:
    return full_key(entry.get("about") or next(iter(entry.get("set") or entry.get("move") or entry["remove"])))


def _value(written: Any, passage: Passage, step: int) -> Any:
    """A table stands for an expression over the source's config, or for such a list `without` one item."""
    if not isinstance(written, dict):
        return written
    value = _evaluate(written["of"], passage.source, passage.route, step)
    return [item for item in value if item != written["without"]] if "without" in written else value


def _evaluate(text: str, config: Config, route: Route, step: int) -> Any:
    return _expressions(config.profile, tuple(route.names(step).items()))[text].evaluate(Reader(View(config)))


@cache
def _expressions(profile: Profile, names: tuple[tuple[str, str], ...]) -> Expressions:
    """`ignored.toml` already names what sets each release apart, such as `old_workers`."""
    return Expressions({**profile.overlay("ignored")["names"], **dict(names)})
