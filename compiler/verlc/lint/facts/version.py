"""The versions of a library that the job may run with."""

import re
import sys
from pathlib import Path

from verlc.assets.search import LOCK_FILES, requirement_files
from verlc.assets.versions import Versions, in_images, in_installs, in_project_file, installed_in
from verlc.core.caching import per_run
from verlc.core.source import Position
from verlc.frontend.project import Project, shown
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact
from verlc.upstream.detect.trees import python_path, site_folders

_OTHER_PYTHON = r"\bactivate\b|\buv\s+run\b|\bjob\s+submit\b|\b(docker|apptainer|singularity|conda)\s+(run|exec)\b"


def named(job: LocalJob, name: str) -> Fact:
    project = Project.around(job.script.name or None)
    fact = _from_script(job, name) or _installed(job, project, name) or _from_project(project, name)
    if not fact:
        raise UndecidableError
    return fact


def _from_script(job: LocalJob, name: str) -> Fact | None:
    script, launch = job.script, job.config.launch.position
    # A scheduler's file may list its set-up after its command.
    lines = script.lines[: launch.line] if launch and script.name.endswith(".sh") else script.lines
    text = "\n".join(lines)
    if not (pins := in_installs(text, name) or in_images(text, name)):
        return None
    line = pins[-1].line
    versions = Versions.spanning(name, pins, f"line {line}")
    return Fact(versions, (name,), Position(script.name, line, 1, len(lines[line - 1])))


def _installed(job: LocalJob, project: Project, name: str) -> Fact | None:
    if not job.config.launch.environment.complete or re.search(_OTHER_PYTHON, job.script.text):
        return None
    added = [Path(folder) for folder in python_path(job.config.launch)]
    sites = (*added, *filter(_may_run_upstream, site_folders(project)))
    pins = next(filter(None, (installed_in(site, name) for site in sites)), None)
    return Fact(Versions.spanning(name, pins, "installed"), (name,)) if pins else None


@per_run
def _may_run_upstream(site: Path) -> bool:
    """verlc's own environment holds torch and transformers for its runtime, which says nothing about the job."""
    return str(site) not in sys.path or bool(installed_in(site, "verl"))


def _from_project(project: Project, name: str) -> Fact | None:
    """The nearest folder that names the library. Its lists may be for different machines, so any of them may hold."""
    for folder in project.folders:
        for is_lock in (True, False):
            files = [file for file in requirement_files(folder) if (file.name in LOCK_FILES) == is_lock]
            if found := {file: pins for file in files if (pins := in_project_file(file, name))}:
                file, pins = next(iter(found.items()))
                every = [pin for pins in found.values() for pin in pins]
                versions = Versions.spanning(name, every, f"{shown(file)}:{pins[0].line}")
                return Fact(versions, (name,), doubt="the job may run with other versions than the project lists")
    return None
