"""What a job comes to: each launch's final config, and the command that starts it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.frontend.quoting import join_command
from verlc.lint.job import Job
from verlc.lint.results import (
    Location,
    ReportedAssumption,
    ReportedDiagnostic,
    location,
    reported_assumption,
    reported_diagnostic,
)
from verlc.tools.command import launch_words, split_unknowns
from verlc.upstream.config import Config, Origin, OriginKind
from verlc.upstream.targets import Target


@dataclass(frozen=True)
class InputFindings:
    assumptions: list[ReportedAssumption]
    unknowns: dict[str, str]
    """Each placeholder, and the shell expression that it stands for."""
    diagnostics: list[ReportedDiagnostic]


@dataclass(frozen=True)
class LaunchCommand(InputFindings):
    command: str | None
    """Quoted for bash. Null if errors stand in the way."""
    argv: list[str] | None
    """The whole command."""
    script: str | None
    """With --launcher."""


@dataclass(frozen=True)
class ValueOrigin:
    kind: OriginKind
    file: str | None = None
    line: int | None = None
    column: int | None = None
    follows: list[str] | None = None
    """The keys that the value is interpolated or derived from."""
    assigned_at: Location | None = None
    """The shell assignment that supplied the value."""


@dataclass(frozen=True)
class ResolvedLaunch(Location):
    module: str
    profile: str | None
    profile_reason: str | None
    argv: list[str]
    """The words after the module."""
    config: dict[str, Any] | None
    """By dotted key. Lists and empty maps are leaves, and a missing value is `???`. Null if it does not compose."""
    origins: dict[str, ValueOrigin] | None


@dataclass(frozen=True)
class ResolvedJob(InputFindings):
    launches: list[ResolvedLaunch]


def resolve(job: Job, *, only_changed: bool, with_argv: bool) -> ResolvedJob:
    """`with_argv` can fail, since not every YAML file can be written as overrides."""

    def resolved(target: Target) -> ResolvedLaunch:
        launch, choice, config = target.launch, target.choice, target.config
        values = origins = None
        if config:
            values = {
                key: value for key, value in config.values.items() if not only_changed or _is_changed(config, key)
            }
            origins = {key: _origin(config.origins[key]) for key in values}
        profile, reason = (choice.profile.id, choice.reason) if choice else (None, None)
        argv = launch_words(job, target) if with_argv else []
        return ResolvedLaunch(*location(launch.position), launch.module, profile, reason, argv, values, origins)

    return ResolvedJob(*_findings(job, job.analysis.diagnostics), list(map(resolved, job.targets)))


def launch_command(
    job: Job, *, python: str, module: str | None, launcher: str | None, multiline: bool, force: bool
) -> LaunchCommand:
    target, findings = job.only_target(), _findings(job, job.diagnostics)
    if not target or (errors_in(job.diagnostics) and not force) or (target.launch.document and not target.config):
        return LaunchCommand(*findings, None, None, None)
    program, words, script = [python, "-m", module or target.launch.module], launch_words(job, target), None
    text = join_command(program, words, job.analysis.unknowns, multiline=multiline, split=split_unknowns(job, target))
    if launcher:
        from verlc.tools.scaffold.launchers import launch_script  # It loads jinja2.

        script = launch_script(launcher, job, target, program, words)
    return LaunchCommand(*findings, text, [*program, *words], script)


def notes_on(job: Job, result: LaunchCommand) -> list[str]:
    """What the command leaves for its caller to do. A launcher's script sets the variables and the directory itself."""
    notes, command, target = [], result.command or "", None if result.script else job.only_target()
    if hidden := [name for name in job.secrets.variables if f"${{{name}}}" in command]:
        notes.append(f"secrets are left out; export {', '.join(hidden)} before you run the command")
    if repeated := [text for text in result.unknowns.values() if text.startswith("$(") and command.count(text) > 1]:
        notes.append(f"the command runs {repeated[0]} once for each use, so the results may differ")
    if target and target.launch.exports:
        notes.append(f"the script also exports {', '.join(target.launch.exports)}; the command does not")
    if target and target.launch.directory != str(Path.cwd()):
        notes.append(f"the script launches from {target.launch.directory}; the command does not go there")
    return notes


def _findings(
    job: Job, diagnostics: list[Diagnostic]
) -> tuple[list[ReportedAssumption], dict[str, str], list[ReportedDiagnostic]]:
    """The fields of `InputFindings`."""
    reported = [reported_diagnostic(found, job.analysis.sources) for found in diagnostics]
    return list(map(reported_assumption, job.analysis.assumptions)), dict(job.analysis.unknowns), reported


def _is_changed(config: Config, key: str, seen: frozenset[str] = frozenset()) -> bool:
    origin = config.origins.get(key)
    if origin is None or key in seen:
        return False
    return origin.kind in ("file", "override") or any(_is_changed(config, o, seen | {key}) for o in origin.follows)


def _origin(origin: Origin) -> ValueOrigin:
    assigned_at = Location(*location(origin.assigned_at)) if origin.assigned_at else None
    return ValueOrigin(origin.kind, *location(origin.position), list(origin.follows) or None, assigned_at)
