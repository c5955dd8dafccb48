"""Checks against the files that a job names, where this machine has them."""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules.local_files import data, images, lora, model, paths, reward, template
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.upstream.config import Config


def check(config: Config) -> list[Diagnostic]:
    job = LocalJob(config)
    for family in (paths, model, lora, images, data, reward, template) if config.role != "other" else ():
        job.run(family.check)
    return job.diagnostics
