"""`verlc setup`: pin a repository's release, add the commit hook, and take the baseline."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from verlc.core.caching import start_run
from verlc.core.errors import InputError, VerlcError
from verlc.core.files import edit_file, write_text
from verlc.core.source import Source
from verlc.core.text import counted
from verlc.frontend.project import Project, shown
from verlc.frontend.settings import Settings, baseline_for, settings_for
from verlc.lint.accepting import accept_findings, require_readable
from verlc.lint.job import load_job
from verlc.lint.report import Coverage, coverage_of
from verlc.lint.runner import LintRun, Selection, lint_inputs
from verlc.tools.setup.edits import with_hook, with_profile
from verlc.upstream.profiles import is_bundled, load_profile, profile_ids


@dataclass(frozen=True)
class SetupFile:
    file: str
    action: Literal["created", "edited", "kept"]
    note: str


@dataclass(frozen=True)
class Setup:
    profile: str | None
    """As the settings name it. Null if the repository has its own copy of upstream, which verlc reads."""
    guessed: bool
    files: list[SetupFile]
    coverage: Coverage


class _Pin(NamedTuple):
    name: str | None
    note: str
    guessed: bool = False


def set_up(folder: Path, profile: str | None, hook: bool) -> tuple[Setup, LintRun]:
    """No file is written unless each edit can be made. A second run changes nothing."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder", "name the repository's folder")
    project = Project.around(str(folder / "verlc.toml"))
    settings = settings_for(project.folders[0])
    if not (settings.file.is_absolute() and settings.file.is_relative_to(project.root)):
        settings = settings._replace(file=project.folders[0] / "verlc.toml")
    lint = partial(lint_inputs, [str(folder)], selection=Selection(no_baseline=True))
    run = lint(partial(load_job, profile=profile))
    require_readable(run)
    pin = _pin(run, settings, project, profile)
    edits: list[tuple[Path, Callable[[Source], str], str]]
    edits = [(settings.file, partial(with_profile, name=pin.name, note=pin.note), pin.note)]
    if hook:
        is_in_git = os.path.exists(project.root / ".git")
        config = (project.root if is_in_git else project.folders[0]) / ".pre-commit-config.yaml"
        edits.append((config, with_hook, "runs `verlc lint` on each commit, after `pre-commit install`"))
    originals = [Source.read(shown(path)) if os.path.lexists(path) else Source(shown(path), "") for path, *_ in edits]
    texts = [edit(original) for original, (_, edit, _) in zip(originals, edits, strict=True)]
    files = [_write(old, new, note) for old, new, (*_, note) in zip(originals, texts, edits, strict=True)]
    if pin.name and files[0].action != "kept":  # A pinned release gives errors where a guess gave warnings.
        start_run()
        run = lint(load_job)
    if baseline := baseline_for(project.folders[0]):
        files.append(SetupFile(shown(baseline), "kept", "`verlc lint --write-baseline` takes it again"))
    else:
        for each in accept_findings(run, [str(folder)]).baselines:
            note = f"records {counted(each.findings, 'finding')}; `verlc lint {folder} --no-baseline` shows them"
            files.append(SetupFile(each.file, "created", note))
    return Setup(pin.name, pin.guessed, files, coverage_of(run)), run


def _pin(run: LintRun, settings: Settings, project: Project, named: str | None) -> _Pin:
    if named:
        path = os.path.relpath(named, settings.file.parent)
        name = load_profile(named).id if is_bundled(named) else path if path[0] == "." else f"./{path}"
        if settings.profile not in (None, name):
            raise VerlcError(f"{shown(settings.file)} already names `{settings.profile}`", "change it there")
        return _Pin(name, f"pins {name}, chosen with --profile")
    if settings.profile:
        return _Pin(settings.profile, f"pins {settings.profile}")
    choices = [choice for job, _ in run.checked for choice in job.choices]
    if own := [choice for choice in choices if choice.tree and _is_part_of(project, Path(choice.tree))]:
        return _Pin(None, f"pins no release, since it is {own[0].reason.removeprefix('a guess: ')}")
    if not choices and run.upstream_examples:
        return _Pin(None, "pins no release, since the only jobs are upstream's own")
    if not choices:
        raise VerlcError("found no job that shows which release this is for", "name the release with --profile")
    # A script's own comment or `pip install` may name another release than the rest use.
    votes = Counter(name for choice in choices for name in choice.releases)
    best = max(profile_ids(), key=votes.__getitem__)
    if firm := next((choice for choice in choices if not choice.guessed and best in choice.releases), None):
        return _Pin(best, f"pins {best}: {firm.reason}")
    fits = f"it fits {votes[best]} of {counted(len(choices), 'job')}"
    return _Pin(best, f"pins {best}, which is only a guess ({fits}); change it if you run another", guessed=True)


def _is_part_of(project: Project, tree: Path) -> bool:
    """A package that is installed here is absent from other machines."""
    return tree.is_relative_to(project.root) and "site-packages" not in tree.parts


def _write(original: Source, text: str, note: str) -> SetupFile:
    path = Path(original.name)
    if text == original.text:
        return SetupFile(original.name, "kept", note)
    if not path.exists():
        write_text(path, text)
        return SetupFile(original.name, "created", note)
    edit_file(path.resolve(), text.encode("utf-8", "surrogateescape"))
    return SetupFile(original.name, "edited", note)
