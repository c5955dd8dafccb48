"""Moving a job to another release of its system, by editing the user's own files so that the run stays the same."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.errors import VerlcError
from verlc.core.source import Source
from verlc.lint.fix.edits import newline_of
from verlc.lint.job import Job, Target
from verlc.tools.command import launch_words
from verlc.tools.migrate import audit, forks, keys, pins, rules
from verlc.tools.migrate.passage import BLOCKING, Arrival, Field, Passage
from verlc.tools.migrate.route import Route
from verlc.tools.migrate.workspace import LaunchName, Loader, Workspace
from verlc.upstream.detect import PROFILE_COMMENT, Choice, named_choice
from verlc.upstream.profiles import load_profile

__all__ = ["Field", "Migration", "migrate"]

_MOST_ROUNDS = 6
# What must stay first in a file: a byte-order mark, the `#!` line and Hydra's `# @package`.
_HEADING = r"\ufeff?(?:#!.*\n)?(?:\s*#\s*@.*\n)*"


class Migration(NamedTuple):
    source: Choice
    target: str
    job: Job
    """The edited input, read against the target."""
    originals: dict[str, Source]
    texts: dict[str, str]
    """Each changed file before and after, by its real path."""
    words: list[str]
    """What has become of the words after `--`."""
    argvs: list[list[str] | None]
    """For each launch on the likely path, the words after the module."""
    fields: list[Field]
    errors: list[Diagnostic]
    """What lint finds under the target."""
    new_errors: list[Diagnostic]

    @property
    def is_complete(self) -> bool:
        return not self.new_errors and not any(field.kind in BLOCKING for field in self.fields)


def migrate(job: Job, load: Loader, words: Sequence[str], to: str, *, is_whole: bool = True) -> Migration:
    """`job` is the input as its own release reads it: the whole, or one of its launches. Nothing is written."""
    choice = _source_of(job)
    route = Route(choice.profile, load_profile(to))
    # A guess softens errors, so the release is named for a second reading. A fork has no id to name.
    space = Workspace(job if choice.profile.base else load(words, choice.profile.id), load, words, to)
    known = {(found.code, *map(route.key, found.keys[:1])) for found in errors_in(space.job.diagnostics_on_any_path)}
    passages = {}
    for name, launch in space.launches().items():
        target, faults = space.job.judged(launch)
        if target.config:
            passages[name] = Passage(route, target.config, faults)
    _rename(space, passages, route)
    for step in (
        keys.mend,
        keys.follow_defaults,
        rules.apply,
        keys.drop_revived,
        keys.move_unread,
        keys.mend,
        pins.pin,
    ):
        for _ in range(_MOST_ROUNDS if step in (keys.mend, pins.pin) else 1):
            if not _take(step, space, passages):
                break
    _restate_profile(space, to, may_add=is_whole)
    _arrive(space, passages)
    with space.edits_in_force():
        errors = errors_in(space.job.diagnostics_on_any_path)
        new_errors = [found for found in errors if (found.code, *found.keys[:1]) not in known]
        fields = _account(space, passages, route, new_errors)
        fields += forks.left_behind(choice, named_choice(to, "chosen with --to"))
        argvs = [_argv(space.job, target) for target in space.job.targets]
    texts = {path: text for path, text in space.texts.items() if text != space.originals[path].text}
    shown = [space.job.secrets.mask(word) for word in space.words]
    return Migration(
        choice, route.target.id, space.job, space.originals, texts, shown, argvs, fields, errors, new_errors
    )


def _source_of(job: Job) -> Choice:
    name = job.input or "the overrides"
    if len({choice.profile.id for choice in job.choices}) > 1:
        releases = ", ".join(sorted({choice.profile.id for choice in job.choices}))
        raise VerlcError(f"{name} has launches for {releases}", "name the release with --profile, or pick a --launch")
    if not job.targets or len(job.configs) < len(job.targets):
        cause = next((found for found in job.diagnostics if found.severity != "info"), None)
        message = f"{name} cannot be migrated, as verlc cannot tell what it runs"
        raise VerlcError(f"{message}: {cause.message}", cause.help) if cause else VerlcError(message)
    return job.choices[0]


def _rename(space: Workspace, passages: dict[LaunchName, Passage], route: Route) -> None:
    """What the source alone decides: keys, references to them, the engine and the entry point."""
    flags = {}
    for name, passage in passages.items():
        keys.rename(passage)
        flags[name] = keys.choose_engine(passage)
    files = list(space.job.reading.sources)
    space.carry_out(passages)
    references = {key for passage in passages.values() for key in _references(passage) if route.key(key) != key}
    modules = {passage.source.launch.module for passage in passages.values()}
    swaps = [(rf"(?<=\$\{{){re.escape(key)}(?=\}})", route.key(key)) for key in references]
    swaps += [(rf"(?<![\w.]){re.escape(module)}(?![\w.])", route.module(module)) for module in modules]
    for pattern, new in swaps:
        space.words = [re.sub(pattern, new, word) for word in space.words]
        for file in files:
            space.substitute(file, pattern, new)
    space.reload()
    for name, words in flags.items():
        launch = space.launches().get(name)
        if words and launch and not any(word.text.startswith(words[0]) for word in launch.words):
            space.add(name, words, first=True)
    _arrive(space, passages)


def _references(passage: Passage) -> list[str]:
    return [
        key for setting in passage.source.settings for key in re.findall(r"\$\{(\w+\.[\w.]+)\}", str(setting.value))
    ]


def _take(step: Callable[[Passage], None], space: Workspace, passages: dict[LaunchName, Passage]) -> bool:
    """Whether the step changed anything."""
    for passage in passages.values():
        if passage.arrival.config:
            step(passage)
    if not any(passage.pending for passage in passages.values()):
        return False
    before = dict(space.texts), list(space.words)
    space.carry_out(passages)
    _arrive(space, passages)
    return before != (space.texts, space.words)


def _arrive(space: Workspace, passages: dict[LaunchName, Passage]) -> None:
    launches = space.launches()
    for name in list(passages):
        if name in launches:
            with space.edits_in_force():
                target, diagnostics = space.job.judged(launches[name])
            passages[name].arrival = Arrival(target.launch, target.config, diagnostics)
        elif name[0] is None:
            passages[name].arrival = passages[name].arrival._replace(config=None)
        else:
            # With a word removed, this side of a branch is the same as another.
            passages[name].arrival = passages[name].arrival._replace(config=None, diagnostics=[])


def _restate_profile(space: Workspace, to: str, *, may_add: bool) -> None:
    """A file that was edited for a release says so, or the next `lint` would take it for the old one or guess."""
    input, target = space.job.input, load_profile(to)
    if not input or target.base:
        return

    def restated(source: Source) -> str:
        text, count = re.subn(PROFILE_COMMENT, lambda found: found[0].removesuffix(found[1]) + target.id, source.text)
        if count or not (may_add and space.texts) or input.lower().endswith(".json"):
            return text
        heading = re.match(_HEADING, text)
        at = heading.end() if heading else 0
        return f"{text[:at]}# verlc: profile={target.id}{newline_of(text)}{text[at:]}"

    space.rewrite(input, restated)
    space.reload()


def _account(
    space: Workspace, passages: dict[LaunchName, Passage], route: Route, errors: list[Diagnostic]
) -> list[Field]:
    fields: dict[tuple[object, ...], Field] = {}
    for name, passage in passages.items():
        module = passage.source.launch.module
        if route.drops_module(module):
            passage.note(module, "unsupported", f"this entry point is not part of {route.target.id}")
        elif passage.arrival.config:
            audit.check(passage)
            audit.name_refusals(passage, errors)
            audit.name_unread(passage)
            forks.check_defaults(passage)
            if not route.module(module).startswith("verl."):
                passage.note(module, "approximate", "its code is not changed, and may use what the target has moved")
        elif name[0] is None or passage.arrival.diagnostics:
            cause = next((found for found in passage.arrival.diagnostics if found.severity != "info"), None)
            reason = f"{route.target.id} cannot compose this launch" + (f": {cause.message}" if cause else "")
            passage.note(module, "unsupported", reason + (f" ({cause.help})" if cause and cause.help else ""))
        for field in passage.fields.values():
            fields.setdefault((field.key, field.position, field.kind, field.action), field)
    job = space.job
    scripts = [name for name in (job.input, *sorted(job.reading.called)) if name and job.is_script]
    accounted = {field.key for field in fields.values()}
    strays = [field for field in audit.unreached(job.reading.sources, scripts, route) if field.key not in accounted]
    return [*fields.values(), *strays]


def _argv(job: Job, target: Target) -> list[str] | None:
    try:
        return launch_words(job, target) if target.config or not target.launch.document else None
    except VerlcError:
        return None  # A file that Hydra's overrides cannot spell.
