"""Settings that exclude, or need, each other."""

import re

from verlc.diagnostics import Rule
from verlc.lint import plan
from verlc.lint.faults import MISSING_VALUE, shown
from verlc.lint.reader import Reader
from verlc.lint.view import View

CONFLICTING_SETTINGS = Rule("conflicting-settings", "error", "Upstream refuses these settings together.")


def check(view: View) -> None:
    plan.run(view, "one_of", _check_pair)
    plan.run(view, "requirements", _check_requirement)


def _check_pair(entry: plan.Entry, reader: Reader) -> None:
    """Exactly one of two keys must be set. The first is the one to prefer."""
    paths = [plan.full_path(path, reader) for path in entry["keys"]]
    given = [reader.read(path) is not None for path in paths]
    preferred, other = map(reader.key, paths)
    if not any(given):
        message = f"`{preferred}` is not set, but {entry['because']}"
        _report(reader, MISSING_VALUE, message, _filled(entry["help"], reader), [preferred, other])
    elif all(given):
        is_copy = reader.view.source_of(preferred) == other
        both = (
            f"`{preferred}` defaults to `{other}`, so both are" if is_copy else f"`{preferred}` and `{other}` are both"
        )
        help = f"set only `{preferred}`"
        _report(reader, CONFLICTING_SETTINGS, f"{both} set, but upstream takes only one", help, [other, preferred])
        reader.view.excuse([other])


def _check_requirement(entry: plan.Entry, reader: Reader) -> None:
    if not plan.evaluate(entry["must"], reader):
        rule = MISSING_VALUE if entry.get("rule") == MISSING_VALUE.code else CONFLICTING_SETTINGS
        keys = [*reader.seen]
        _report(reader, rule, _filled(entry["says"], reader), _filled(entry["help"], reader), keys)


def _report(reader: Reader, rule: Rule, message: str, help: str, keys: list[str]) -> None:
    view = reader.view
    is_new = all(not earlier.message.startswith(message) for earlier in view.diagnostics)
    if is_new and not view.may_be_overridden([*keys, *reader.context]):
        view.report(rule, message, keys, reader.context, help)
        # The values themselves are sound, so other faults in them still count. Only the lack of one would repeat.
        view.excuse(key for key in keys if reader.seen.get(key) in (None, ...))


def _filled(template: str, reader: Reader) -> str:
    """`{path}` becomes the key to change, and `{path=}` the key with its value."""

    def fill(found: re.Match[str]) -> str:
        path = plan.full_path(found[1], reader)
        key = reader.view.source_of(reader.key(path))
        return f"{key}={shown(reader.read(path))}" if found[2] else key

    return re.sub(r"\{([\w.]+)(=?)\}", fill, template)
