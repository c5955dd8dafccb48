"""The checkpoint that the job would resume from."""

from verlc.lint.rules.local_files.checkpoint import resumed
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact


def resume_step(job: LocalJob) -> Fact:
    found = resumed(job)
    return Fact(found.step, found.keys) if found else Fact(0, ())
