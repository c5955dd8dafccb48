"""Moving a job to another release of its system, by editing the user's own files so that the run stays the same."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.errors import VerlcError
from verlc.core.source import unsaved
from verlc.lint.fix.files import unified_diff, write_files
from verlc.lint.job import Job
from verlc.lint.results import ReportedAssumption, ReportedDiagnostic, reported_assumption, reported_diagnostic
from verlc.tools.command import launch_words
from verlc.tools.importing.job import settings_of
from verlc.tools.migrate import audit, comments, forks, keys, maths, pins, rules
from verlc.tools.migrate.launch import BLOCKING, LaunchMigration, MigratedKey
from verlc.tools.migrate.route import Route
from verlc.tools.migrate.workspace import EditedJob, LaunchName, Loader
from verlc.upstream.detect import Choice, named_choice
from verlc.upstream.profiles import load_profile
from verlc.upstream.targets import Target

_MAX_ROUNDS = 6
_STEPS = (
    keys.fix_prefixes,
    keys.follow_defaults,
    rules.apply,
    forks.keep_earlier_behaviour,
    keys.drop_revived,
    keys.move_unread,
    keys.fix_prefixes,
    pins.pin,
)


@dataclass(frozen=True)
class MigratedLaunch:
    module: str
    argv: list[str] | None
    """The words after the module."""


@dataclass(frozen=True)
class Migration:
    from_: str
    from_reason: str
    """How the source release was chosen."""
    from_guessed: bool
    to: str
    complete: bool
    """Whether the target runs the job with nothing lost and no new error."""
    written: bool
    files: list[str]
    """Those that change."""
    diff: str
    argv: list[str] | None
    """The first launch's words after the module."""
    launches: list[MigratedLaunch]
    overrides: list[str]
    """What the words after `--` become."""
    fields: list[MigratedKey]
    diagnostics: list[ReportedDiagnostic]
    """The errors that `lint` finds under the target."""
    assumptions: list[ReportedAssumption]
    unknowns: dict[str, str]
    """Each placeholder, and the shell expression that it stands for."""


def migrate(
    job: Job,
    load: Loader,
    words: Sequence[str],
    to: str,
    *,
    is_whole: bool,
    write: bool,
    force: bool,
    only_maths: bool = False,
) -> tuple[Migration, Job]:
    """The result, and the edited job. `job` is the input under its own release: the whole, or one of its launches."""
    choice = _source_of(job)
    route = Route(choice.profile, load_profile(to))
    # A guess softens errors, so the release is named for a second reading. A fork has no id to name.
    original = job if choice.profile.base else load(words, choice.profile.id)
    edited = EditedJob(original, load, words, to)
    known = {(found.code, *map(route.key, found.keys[:1])) for found in errors_in(edited.job.diagnostics_on_any_path)}
    migrations = _edit(edited, route, ())
    if only_maths and (needless := maths.needless_pins(edited, migrations)):
        edited = EditedJob(original, load, words, to)
        migrations = _edit(edited, route, needless)
    comments.explain_pins(edited, migrations)
    comments.restate_profile(edited, route.target, may_add=is_whole and bool(route.steps or edited.texts))
    edited.recheck(migrations)
    new = edited.job
    with unsaved(edited.texts):
        errors = errors_in(new.diagnostics_on_any_path)
        new_errors = [found for found in errors if (found.code, *found.keys[:1]) not in known]
        fields = _report(edited, migrations, route, new_errors)
        fields += forks.left_behind(choice, named_choice(to, "chosen with --to"))
        launches = [MigratedLaunch(target.launch.module, _argv(new, target)) for target in new.targets]
    texts = {path: text for path, text in edited.texts.items() if text != edited.originals[path].text}
    is_complete = not new_errors and not any(field.class_ in BLOCKING for field in fields)
    if is_written := write and bool(texts) and (force or is_complete):
        if choice.guessed and not force:
            # A key that is removed as dead in the guessed release may be in use in the real one.
            raise VerlcError(
                f"{job.input} is only guessed to be for {choice.profile.id}, so nothing was written",
                "name the release that it runs on with --profile, or accept the guess with --force",
            )
        write_files(texts, edited.originals, "nothing was migrated", "leave out --write to see the diff")
    result = Migration(
        from_=choice.profile.id,
        from_reason=choice.reason,
        from_guessed=choice.guessed,
        to=route.target.id,
        complete=is_complete,
        written=is_written,
        files=[edited.originals[path].name for path in texts],
        diff=unified_diff(texts, edited.originals, [job.secrets]),
        argv=launches[0].argv if launches else None,
        launches=launches,
        overrides=list(map(new.secrets.mask, edited.words)),
        fields=fields,
        diagnostics=[reported_diagnostic(found, new.analysis.sources) for found in errors],
        assumptions=list(map(reported_assumption, new.analysis.assumptions)),
        unknowns=dict(new.analysis.unknowns),
    )
    return result, new


def _edit(edited: EditedJob, route: Route, unpinned: Collection[str]) -> dict[LaunchName, LaunchMigration]:
    migrations = {}
    for name, launch in edited.launches().items():
        target, faults = edited.job.check_launch(launch)
        if target.config:
            migrations[name] = LaunchMigration(route, target.config, faults, unpinned, settings_of(edited.job))
    _rename(edited, migrations, route)
    for step in _STEPS:
        for _ in range(_MAX_ROUNDS if step in (keys.fix_prefixes, pins.pin) else 1):
            if not _run_step(step, edited, migrations):
                break
    return migrations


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


def _rename(edited: EditedJob, migrations: dict[LaunchName, LaunchMigration], route: Route) -> None:
    """What the source alone decides: keys, references to them, the engine and the entry point."""
    flags = {}
    for name, migration in migrations.items():
        keys.rename(migration)
        flags[name] = keys.choose_engine(migration)
    files = list(edited.job.analysis.sources)
    edited.apply_pending(migrations)
    values = " ".join(str(setting.value) for migration in migrations.values() for setting in migration.source.settings)
    references = {key for key in re.findall(r"\$\{(\w+\.[\w.]+)\}", values) if route.key(key) != key}
    modules = {migration.source.launch.module for migration in migrations.values()}
    swaps = [(rf"(?<=\$\{{){re.escape(key)}(?=\}})", route.key(key)) for key in references]
    swaps += [(rf"(?<![\w.]){re.escape(module)}(?![\w.])", route.module(module)) for module in modules]
    for pattern, new in swaps:
        edited.substitute(files, pattern, new)
    edited.reload()
    for name, words in flags.items():
        launch = edited.launches().get(name)
        if words and launch and not any(word.text.startswith(words[0]) for word in launch.words):
            edited.add(name, words, first=True)
    edited.recheck(migrations)


def _run_step(
    step: Callable[[LaunchMigration], None], edited: EditedJob, migrations: dict[LaunchName, LaunchMigration]
) -> bool:
    """Whether the step changed anything."""
    for migration in migrations.values():
        if migration.current:
            step(migration)
    if not any(migration.pending for migration in migrations.values()):
        return False
    before = dict(edited.texts), list(edited.words)
    edited.apply_pending(migrations)
    edited.recheck(migrations)
    return before != (edited.texts, edited.words)


def _report(
    edited: EditedJob, migrations: dict[LaunchName, LaunchMigration], route: Route, errors: list[Diagnostic]
) -> list[MigratedKey]:
    fields: dict[tuple[object, ...], MigratedKey] = {}
    for name, migration in migrations.items():
        module = migration.source.launch.module
        if route.drops_module(module):
            migration.note(module, "unsupported", f"this entry point is not part of {route.target.id}")
        elif migration.current:
            audit.check(migration)
            audit.name_refusals(migration, errors)
            audit.name_unread(migration)
            forks.check_defaults(migration)
            if not route.module(module).startswith("verl."):
                migration.note(module, "approximate", "its code is not changed, and may use what the target has moved")
        elif name[0] is None or migration.diagnostics:
            cause = next((found for found in migration.diagnostics if found.severity != "info"), None)
            reason = f"{route.target.id} cannot compose this launch" + (f": {cause.message}" if cause else "")
            migration.note(module, "unsupported", reason + (f" ({cause.help})" if cause and cause.help else ""))
        for field in migration.fields.values():
            fields.setdefault((field.key, field.file, field.line, field.column, field.class_, field.action), field)
    job = edited.job
    scripts = [name for name in (job.input, *sorted(job.analysis.called)) if name and job.is_script]
    accounted = {field.key for field in fields.values()}
    missed = [field for field in audit.unreached(job.analysis.sources, scripts, route) if field.key not in accounted]
    return [*fields.values(), *missed]


def _argv(job: Job, target: Target) -> list[str] | None:
    try:
        return launch_words(job, target) if target.config or not target.launch.document else None
    except VerlcError:
        return None  # A file that Hydra's overrides cannot express.
