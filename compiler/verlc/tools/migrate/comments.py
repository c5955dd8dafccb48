"""The comments that migrating adds: the reason for each pin, and the name of the release."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from verlc.core.source import COMMAND_LINE, Source, unsaved
from verlc.lint.fix.edits import Edit, applied, line_around, newline_of, offset_of
from verlc.lint.fix.words import is_continuation, word_span
from verlc.tools.migrate.launch import LaunchMigration
from verlc.tools.migrate.scripts import PIN_COMMENT
from verlc.tools.migrate.workspace import EditedJob, LaunchName
from verlc.upstream.detect import PROFILE_COMMENT
from verlc.upstream.profiles import Profile

# What must stay first: a byte-order mark, the `#!` line, Docker's and Python's directives, and Hydra's `# @package`.
_HEADING = r"\ufeff?(?:#!.*\n)?(?:# *(?:syntax|escape|check) *=.*\n|#.*coding[:=].*\n)*(?:\s*#\s*@.*\n)*"


def restate_profile(edited: EditedJob, target: Profile, *, may_add: bool) -> None:
    """Without it, the next `lint` would take the file for the old release, or guess."""
    input = edited.job.input
    if not input or target.base:
        return

    def restated(source: Source) -> str:
        text, count = re.subn(PROFILE_COMMENT, lambda found: found[0].removesuffix(found[1]) + target.id, source.text)
        return text if count or not may_add else _with_heading(source, [f"verlc: profile={target.id}"])

    edited.rewrite(input, restated)
    edited.reload()


def explain_pins(edited: EditedJob, migrations: Mapping[LaunchName, LaunchMigration]) -> None:
    """Each reason goes beside its pin. Where the pins share a line, or a comment would be data, they head the file."""
    beside: dict[str, dict[int, Edit]] = defaultdict(dict)
    reasons: dict[str, dict[str, bool]] = defaultdict(dict)
    with unsaved(edited.texts):
        for file, reason, edit in (found for each in migrations.values() for found in _comments(each)):
            reasons[file][reason] = edit is not None
            beside[file] |= {edit.start: edit} if edit else {}
    for file, is_beside in reasons.items():
        texts, before = dict(edited.texts), _reading(edited)
        edited.rewrite(file, lambda source, edits: applied(source.text, edits), beside[file].values())
        edited.reload()
        if _reading(edited) != before:
            edited.texts, is_beside = texts, dict.fromkeys(is_beside, False)
        edited.rewrite(file, _with_heading, [reason for reason, is_done in is_beside.items() if not is_done])
        edited.reload()


def _comments(migration: LaunchMigration) -> Iterator[tuple[str, str, Edit | None]]:
    """For each pin: its file, its line in the heading, and the edit that would put the reason beside it."""
    route = migration.route
    for setting in migration.current.settings if migration.current else ():
        field, position = migration.pins.get(setting.key), setting.position
        if field is None or position is None or position.file == COMMAND_LINE:
            continue
        # In backticks or inside a quoted command, these would not be plain text.
        reason = re.sub(r"[`\"$\\]", "", " ".join(field.reason.split()))
        comment = f"{PIN_COMMENT} {(route.source.base or route.source).id}: {reason}"
        source = Source.read(position.file)
        text, start = source.text, offset_of(position, source)
        first, last = line_around(text, start)
        place = next(filter(None, map(word_span, migration.words_for(setting.key))), None)
        if text[first:start].strip():
            edit = None
        elif place and (is_continuation(text, first) or text[place.end : last].strip()):
            # In backticks a comment expands to nothing, and the command goes on after it.
            edit = Edit(source.name, place.end, place.end, f" `# {comment}`")
        else:
            edit = Edit(source.name, last, last, f"  # {comment}")
        yield position.file, f"{setting.key} is {comment}", edit


def _reading(edited: EditedJob) -> object:
    """What a comment must not change."""
    words = [[word.text for word in launch.words] for launch in edited.launches().values()]
    faults = sorted(found.code for found in edited.job.analysis.diagnostics)
    return words, faults, [dict(config.values) for config in edited.job.configs]


def _with_heading(source: Source, comments: list[str]) -> str:
    if source.name.lower().endswith(".json"):
        return source.text
    text, heading = source.text, re.match(_HEADING, source.text)
    at = heading.end() if heading else 0
    return text[:at] + "".join(f"# {comment}{newline_of(text)}" for comment in comments) + text[at:]
