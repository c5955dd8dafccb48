"""Do the parallel sizes fit a model that is known by its name only?"""

from verlc.lint.facts.model import described
from verlc.lint.rules.local_files import parallel_sizes
from verlc.lint.rules.local_files.local_job import LocalJob


def check(job: LocalJob) -> None:
    model, _ = described(job)
    parallel_sizes.check_roles(job, job.overlay["models"]["actor"], model)
    job.run(parallel_sizes.check_rollout, model)
