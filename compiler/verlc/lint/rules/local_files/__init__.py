"""Checks against the files that a job names, where this machine has them."""

from collections.abc import Callable
from importlib import import_module

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.upstream.config import Config


def check(config: Config) -> list[Diagnostic]:
    job = LocalJob(config)
    for module in _NEEDS if config.role != "other" else ():
        job.run(_check_if_needed, module)
    return job.diagnostics


def _check_if_needed(job: LocalJob, module: str) -> None:
    if _NEEDS[module](job):
        import_module(f"{__name__}.{module}").check(job)


def _has_a_model(job: LocalJob) -> bool:
    keys = (key for each in job.overlay["models"].values() for key in (each["path"], each.get("config_path", "")))
    return any(map(job.files.find_model, {name for name in map(job.config.get, keys) if isinstance(name, str)}))


# Most jobs name no file that is here, so each module is loaded only for a job that has what it checks.
_NEEDS: dict[str, Callable[[LocalJob], object]] = {
    "paths": lambda job: True,
    "model": _has_a_model,
    "lora": lambda job: job.number(job.key("model.lora")) or job.value(job.key("model.lora.adapter")),
    "images": lambda job: "images" in job.overlay and _has_a_model(job),
    "data": lambda job: any(file.path for key in paths.DATA for file in paths.data_files(job, key)),
    "reward": lambda job: job.value(paths.reward_keys(job).path),
    "template": lambda job: job.config.is_stock and job.key("data.prompt_template"),
}
