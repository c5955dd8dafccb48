"""A variable's text in the workers."""

from verlc.lint.errors import UndecidableError
from verlc.lint.rules.environment import in_workers, variable_keys, variable_place
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact


def named(job: LocalJob, name: str) -> Fact:
    if (value := in_workers(job, name)) is not None:
        return Fact(value, tuple(variable_keys(job, name)), variable_place(job, name))
    if not job.config.launch.environment.complete:
        raise UndecidableError
    return Fact(None, (name,))
