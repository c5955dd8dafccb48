"""Linting many files and folders as one: each fault once, and nothing about files that are no jobs."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.core.diagnostics import Diagnostic, Rule
from verlc.core.errors import InputError, SettingsError
from verlc.core.source import COMMAND_LINE, Position
from verlc.core.trees import MISSING
from verlc.frontend.launch import Assumption
from verlc.frontend.project import Project, shown
from verlc.frontend.settings import settings_for
from verlc.lint.job import Job
from verlc.lint.registry import first_unknown, matches
from verlc.upstream.profiles.history import releases_with

UNREADABLE = Rule(
    "unreadable-input",
    "error",
    """The file is missing, is not text, or is over one of verlc's limits.

    One such limit is 1 MiB for a file. The other inputs are still checked, and the exit status is 2.""",
)

_SPEAKS_OF_A_TRAINER = r"actor_rollout_ref\.|worker\.actor\.|-m +verl\."
_HAS_A_LAUNCH = r"(?m)^[^#\n]*\bpython[^\n]*(?:\\\r?\n[^\n]*){0,40}?\b(?:actor_rollout_ref|worker\.actor)\.[\w.]+="


class Selection(NamedTuple):
    """The options that override or add to each file's settings."""

    select: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    strict: bool = False
    only_jobs: bool = False
    """Whether named files count only if a search of the working directory would find them."""


class LintRun:
    def __init__(self) -> None:
        self.checked: list[tuple[Job, list[Diagnostic]]] = []
        self.unreadable: list[Diagnostic] = []
        self.unreadable_paths: list[str] = []
        self.fails = False

    def add(self, job: Job, diagnostics: list[Diagnostic], selection: Selection) -> None:
        settings = settings_for(job.context.project.folders[0])
        if unknown := first_unknown([*(settings.select or ()), *(settings.ignore or ())]):
            raise SettingsError(f"{shown(settings.file)}: there is no rule `{unknown[0]}`", unknown[1])
        # As in ruff, `--select` also cancels the settings' `ignore`.
        select, ignore = (selection.select, None) if selection.select else (settings.select, settings.ignore)
        if select is not None or ignore or selection.ignore:
            wanted, unwanted = ["*"] if select is None else select, [*(ignore or ()), *selection.ignore]
            diagnostics = [d for d in diagnostics if matches(d.code, wanted) and not matches(d.code, unwanted)]
        failing = ("error", "warning") if selection.strict or settings.strict else ("error",)
        self.fails |= any(found.severity in failing for found in diagnostics)
        self.checked.append((job, diagnostics))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.unreadable, *(found for _, diagnostics in self.checked for found in diagnostics)]


def lint_inputs(inputs: Sequence[str], load: Callable[[str | None], Job], selection: Selection) -> LintRun:
    """One bad file does not keep the others from being checked."""
    result, jobs = LintRun(), []
    if not inputs:
        job = load(None)
        result.add(job, job.diagnostics_on_any_path, selection)
    named = {name for name in inputs if not os.path.isdir(name)}
    paths = list(dict.fromkeys(path for name in inputs for path in ([name] if name in named else _inputs_in(name))))
    if selection.only_jobs:
        named, found = set(), set(map(os.path.abspath, _inputs_in(".")))
        paths = [path for path in paths if os.path.abspath(path) in found]
    for path in paths:
        try:
            job = load(path)
        except SettingsError:
            raise
        except InputError as error:
            result.unreadable_paths.append(path)
            position = Position(path, 1, 1) if os.path.isfile(path) else None
            result.unreadable.append(UNREADABLE.at(position, error.message, help=error.remedy))
        else:
            jobs += [job] if path in named or is_a_job(job) else []
    used = {_real_path(name) for job in jobs for name in job.analysis.sources if name != job.input}
    seen: set[tuple[object, ...]] = set()
    for job in jobs:
        if job.input not in named and not job.is_script:
            # A config that a script uses has been checked with that script's overrides.
            if _real_path(job.input or "") in used:
                continue
            job = _as_found_config(job)
        diagnostics = [each for each in job.diagnostics_on_any_path if not _is_left_to_a_launcher(each, job)]
        if job.input not in named and not job.targets:
            if _real_path(job.input or "") in used and _never_launches(job):
                continue
            diagnostics = [_as_unchecked(each) if each.code == "no-launch" else each for each in diagnostics]
        identities = [_identity(each, job) for each in diagnostics]
        fresh = [each for each, identity in zip(diagnostics, identities, strict=True) if identity not in seen]
        seen.update(identities)
        result.add(job, [_with_script(each, job) for each in fresh] if len(jobs) > 1 else fresh, selection)
    return result


def _with_script(found: Diagnostic, job: Job) -> Diagnostic:
    """A value in a shared config may be wrong for one script only, so among many the script is named."""
    file = found.position.file if found.position else ""
    is_shared = file != job.input and file.endswith(".yaml") and job.is_script
    if not is_shared or found in job.analysis.diagnostics:
        return found
    return replace(found, message=f"{found.message} (as launched by `{job.input}`)")


def _inputs_in(folder: str) -> list[str]:
    from verlc.frontend.discover import inputs_in  # Slow to import, and only a folder needs it.

    return [path for path in inputs_in(folder) if not settings_for(Project.around(path).folders[0]).excludes(path)]


def is_a_job(job: Job) -> bool:
    """Without a launch, a script counts only if it seems to have one that verlc could not reach."""
    if job.targets or job.analysis.alternatives:
        return True
    if _never_launches(job):
        return bool(job.source and re.search(_HAS_A_LAUNCH, job.source.text))
    return any(re.search(_SPEAKS_OF_A_TRAINER, source.text) for source in job.analysis.sources.values())


def _never_launches(job: Job) -> bool:
    return all(found.code == "no-launch" or found.severity == "info" for found in job.diagnostics)


def _as_unchecked(no_launch: Diagnostic) -> Diagnostic:
    message = "with its defaults this script does not reach its trainer command, which went unchecked"
    remedy = "give what turns it on with `--env NAME=VALUE`, or as arguments after `--`"
    return replace(no_launch, severity="warning", message=message, help=remedy)


def _as_found_config(job: Job) -> Job:
    """A config that a search found may be completed by a script, or may be for another program than the trainer."""
    job = job.as_fragment(True)
    if not job.configs:
        return job
    (target,), (faults,), (config,) = job.targets, job.faults, job.configs
    sections = defaultdict(list)
    for setting in (setting for setting in config.settings if "." in setting.key):
        sections[setting.key.partition(".")[0]].append(setting.action)
    misspelt = {found.keys[0].partition(".")[0] for found in faults if found.code == "misspelt-file-key"}
    added = (name for name, actions in sections.items() if set(actions) == {"add"} and name not in misspelt)
    if not (own := [name for name in added if not releases_with(name, config.profile.system)]):
        return job
    message = f"no script loads this file and `{own[0]}` is no section of verl's, so it may be another program's"
    job.analysis.assumptions.append(Assumption(message, target.launch.position))
    about_keys = {found for found in faults if found.code.endswith("-file-key")}
    analysis = job.analysis.with_diagnostics(found for found in job.analysis.diagnostics if found not in about_keys)
    target = replace(target, config=replace(config, role="other"))
    return replace(job, analysis=analysis, targets=(target,), faults=(tuple(f for f in faults if f not in about_keys),))


def _is_left_to_a_launcher(found: Diagnostic, job: Job) -> bool:
    """A base config lists keys as null or `???` for scripts to fill in."""
    if found.code not in ("missing-value", "unknown-choice") or not found.keys:
        return False
    return any(config.fragment and config.get(found.keys[0]) in (None, MISSING) for config in job.configs)


@per_run
def _real_path(file: str) -> str:
    return os.path.realpath(file)


def _identity(diagnostic: Diagnostic, job: Job) -> tuple[object, ...]:
    """The same for a fault in a shared file, whichever script led to it."""
    file, line, column, _ = diagnostic.position or Position(COMMAND_LINE, 0, 0)
    return job.input if file == COMMAND_LINE else _real_path(file), line, column, diagnostic.code, diagnostic.message
