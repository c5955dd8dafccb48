"""Checks against the files that a job names, where this machine has them."""

from collections.abc import Callable
from importlib import import_module

from verlc.assets.search import requirement_files
from verlc.core.diagnostics import Diagnostic
from verlc.frontend.project import Project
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


def _has_checkpoints(job: LocalJob) -> bool:
    facts = job.overlay["checkpoints"]
    return bool(job.config.get(facts["path"]) or job.files.find(job.config.get(facts["folder"])))


def _moves_rays_folders(job: LocalJob) -> bool:
    text = f"{job.script.text} {[setting.key for setting in job.config.settings]} {[*job.files.variables]}"
    return any(sign in text for sign in ("TMPDIR", "temp-dir", "temp_dir", "working_dir", "submit", "uv run"))


def _may_name_versions(job: LocalJob) -> bool:
    in_script = any(sign in job.script.text for sign in ("install", "uv ", "verl:", "vllm/", "sglang:", "pytorch:"))
    folders = Project.around(job.script.name or None).folders
    # The project's files say nothing about a fork.
    in_project = not job.config.profile.base and any(map(requirement_files, folders))
    return in_script or job.config.launch.environment.complete or in_project


# Most jobs name no file that is here, so each module is loaded only for a job that has what it checks.
_NEEDS: dict[str, Callable[[LocalJob], object]] = {
    "paths": lambda job: True,
    "model": _has_a_model,
    "model_name": lambda job: job.written_at(job.key("model.path")) and not _has_a_model(job),
    "checkpoint": _has_checkpoints,
    "ray_folders": _moves_rays_folders,
    "libraries": _may_name_versions,
    "lora": lambda job: job.number(job.key("model.lora")) or job.value(job.key("model.lora.adapter")),
    "images": lambda job: "images" in job.overlay and _has_a_model(job),
    "data": lambda job: any(file.path for key in paths.DATA for file in paths.data_files(job, key)),
    "reward": lambda job: job.value(paths.reward_keys(job).path),
    "template": lambda job: job.config.is_stock and job.key("data.prompt_template"),
}
