"""How the job is started."""

from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import Fact


def processes(job: LocalJob) -> Fact:
    if job.config.launch.processes is None:
        raise UndecidableError
    return Fact(job.config.launch.processes, ())
