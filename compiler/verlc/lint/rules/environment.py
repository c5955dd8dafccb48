"""Environment variables that break the job or never reach it."""

import re
from collections.abc import Mapping

from verlc.assets.quoting import quoted
from verlc.assets.reading import read_head
from verlc.core.caching import per_run
from verlc.core.diagnostics import Diagnostic, Fix, Rule, Severity
from verlc.core.source import MAX_FILE_BYTES, Position
from verlc.core.unknown import is_unknown
from verlc.lint.errors import UndecidableError
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

VISIBLE_DEVICES = Rule(
    "visible-devices",
    "error",
    """The script hides GPUs that the job asks for.

    The Ray instance that the trainer starts sees only the devices in `CUDA_VISIBLE_DEVICES`. With fewer than
    `trainer.n_gpus_per_node`, the job stops when it reserves them (verl's `verl/single_controller/ray/base.py`,
    EasyR1's `verl/trainer/ray_trainer.py`).

    Jobs for several nodes, or for a cluster that `RAY_ADDRESS` or `ray job submit` names, are not judged.""",
)
DEVICE_VARIABLES = Rule(
    "device-variables",
    "error",
    """The variables that choose devices contradict each other.

    Each of verl's workers refuses `ROCR_VISIBLE_DEVICES` beside `CUDA_VISIBLE_DEVICES` or `HIP_VISIBLE_DEVICES`, and
    needs those two to be equal (`verl/single_controller/base/worker.py`).""",
)
EXPANDABLE_SEGMENTS = Rule(
    "expandable-segments",
    "error",
    """vLLM's sleep mode refuses expandable segments.

    `expandable_segments:True` is the usual advice after running out of memory, but vLLM's sleep mode, which verl
    uses to share GPUs with training, asserts that it is off (`verl/workers/rollout/vllm_rollout/`). From 0.6.1, verl
    turns the option on by itself for the training phase.

    vLLM lifted the assertion in April 2026. So this is advice for verl 0.9.0, which also allows later versions, and
    is not reported for 0.9.1.""",
)
VLLM_VARIABLE = Rule(
    "vllm-variable",
    "error",
    """A variable rules out the vLLM engine that the job needs.

    Async rollout uses vLLM's V1 engine (`verl/workers/rollout/vllm_rollout/vllm_async_server.py`), which refuses to
    start under `VLLM_USE_V1=0`. For releases of verl that also allow a vLLM without this variable, that is a
    warning.

    In vLLM 0.8, which verl 0.4.1 and 0.5.0 use, the V1 engine also cannot run with
    `VLLM_ATTENTION_BACKEND=XFORMERS`, a line that many older scripts carry.""",
)
VARIABLE_VALUE = Rule(
    "variable-value",
    "error",
    """A variable has a value that Ray or the trainer refuses.

    Ray takes only text as the value of a variable, and verl hands it `runtime_env.env_vars` as Hydra has read them
    (`verl/trainer/main_ppo.py`). The shell removes one pair of quotes, so `"1"` still arrives as a number.

    `VERL_LOGGING_LEVEL` goes to Python's logging as it is, and must be a level's name in capitals.""",
)
OVERRIDDEN_VARIABLE = Rule(
    "overridden-variable",
    "warning",
    """The trainer gives its workers its own value instead.

    EasyR1 and verl 0.4.1 give Ray fixed values for a few variables, and those win over the script's in every worker
    (EasyR1's `verl/trainer/main.py`, verl's `verl/trainer/main_ppo.py`). `NCCL_DEBUG=INFO` then prints nothing more,
    and in EasyR1 an allocator option does not take effect.""",
)

_RAY = "ray_kwargs.ray_init"
_RAY_VARIABLES = f"{_RAY}.runtime_env.env_vars"
_CUDA, _HIP, _ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))
_BACKEND = "VLLM_ATTENTION_BACKEND"
_LOG_LEVELS = ("NOTSET", "DEBUG", "INFO", "WARN", "WARNING", "ERROR", "FATAL", "CRITICAL")


def check(config: Config) -> list[Diagnostic]:
    job = LocalJob(config)
    parts = (_check_visible, _check_agreement, _check_allocator, _check_engine, _check_log_levels, _check_ray_values)
    for part in (*parts, _check_forced) if config.role != "other" else ():
        job.run(part)
    return job.diagnostics


def _in_driver(job: LocalJob, name: str) -> str | None:
    if is_unknown(value := job.files.variables.get(name)):
        raise UndecidableError
    return value


def in_workers(job: LocalJob, name: str) -> str | None:
    key = f"{_RAY_VARIABLES}.{name}"
    return str(job.value(key)) if key in job.config.values else _in_driver(job, name)


def variable_keys(job: LocalJob, name: str) -> list[str]:
    """The variable, and the key that hands it to Ray if the job has one."""
    key = f"{_RAY_VARIABLES}.{name}"
    return [name, key] if key in job.config.values else [name]


def variable_place(job: LocalJob, name: str) -> Position | None:
    """The override that sets a variable, or the script's only assignment to it."""
    if position := next(map(job.written_at, variable_keys(job, name)[1:]), None):
        return position
    places = [
        Position(job.script.name, number, found.start() + 1, len(found[0]))
        for number, line in enumerate(job.script.lines, 1)
        if (found := re.search(rf"\b{name}=\S*", line.partition("#")[0]))
    ]
    return places[0] if len(places) == 1 else job.config.launch.position


def _runs(job: LocalJob, command: str) -> bool:
    return any(re.search(command, line.partition("#")[0]) for line in job.script.lines)


def _check_visible(job: LocalJob) -> None:
    is_npu = job.config.get("trainer.device") == "npu"
    names = ["ASCEND_RT_VISIBLE_DEVICES"] if is_npu else [_CUDA, _HIP, _ROCR]
    name = next((name for name in names if name in job.files.variables), "")
    if (devices := _in_driver(job, name)) is None:
        return
    key = "trainer.n_gpus_per_node"
    visible, wanted = sum(device.strip() not in ("", "-1") for device in devices.split(",")), job.size(key)
    if visible >= wanted or devices == "all" or job.size("trainer.nnodes") > 1:
        return
    # A cluster that is already running has counted its own GPUs.
    has_address = job.files.variables.get("RAY_ADDRESS") or job.config.get(f"{_RAY}.address")
    if has_address or _runs(job, r"\bjob\s+submit\b"):
        return
    message = f"`{key}` is {wanted}, but {quoted(f'{name}={devices}')} leaves Ray only {visible}"
    remedy = f"list {wanted} devices, with commas between them" + (f", or set `{key}={visible}`" if visible else "")
    fix = Fix("set", key, str(visible)) if visible else None
    severity: Severity | None = "warning" if _runs(job, r"\bray\s+start\b") else None
    position = job.written_at(key) or variable_place(job, name)
    job.report(VISIBLE_DEVICES, message, [key, name], remedy, fix=fix, severity=severity, position=position)


def _check_agreement(job: LocalJob) -> None:
    if "devices" not in job.overlay:
        return
    cuda, hip, rocr = (in_workers(job, name) for name in (_CUDA, _HIP, _ROCR))
    if rocr and (cuda or hip):
        names = [_ROCR, _CUDA if cuda else _HIP]
        message = f"`{names[0]}` and `{names[1]}` are both set, which each worker refuses"
    elif cuda and hip and cuda != hip:
        names = [_HIP, _CUDA]
        message = f"`{_HIP}` is {quoted(hip)} but `{_CUDA}` is {quoted(cuda)}, and each worker needs them to agree"
    else:
        return
    job.report(DEVICE_VARIABLES, message, names, f"unset `{names[0]}`", position=variable_place(job, names[0]))


def _check_allocator(job: LocalJob) -> None:
    name, facts = "PYTORCH_CUDA_ALLOC_CONF", job.overlay.get("sleep_mode")
    if not facts or "expandable_segments:True" not in (in_workers(job, name) or ""):
        return
    if job.value(f"{job.rollout}.name") != "vllm" or job.config.get("trainer.device") == "npu":
        return
    switch = facts["switches"].get(str(job.value(f"{job.rollout}.mode")))
    if (switch and not job.value(f"{job.rollout}.{switch}", True)) or not _has_sleep_mode(job.config.profile):
        return
    message = f"`{name}` turns on `expandable_segments`, which the sleep mode of {facts['vllm']} refuses at start"
    remedy = "remove `expandable_segments:True`"
    severity, position = facts["severity"], variable_place(job, name)
    job.report(EXPANDABLE_SEGMENTS, message, variable_keys(job, name), remedy, severity=severity, position=position)


@per_run
def _has_sleep_mode(profile: Profile) -> bool:
    """Forks from before vLLM 0.7 free the engine's memory in another way."""
    if not (profile.base and profile.root):
        return True
    files = (profile.root / "verl/workers/rollout").rglob("*.py")
    return any(b"enable_sleep_mode" in read_head(file, MAX_FILE_BYTES) for file in files)


def _check_engine(job: LocalJob) -> None:
    name, facts = "VLLM_USE_V1", job.overlay.get("engine")
    if not facts or job.value(f"{job.rollout}.name") != "vllm":
        return
    switch, is_async = in_workers(job, name), job.value(f"{job.rollout}.mode") == "async"
    refused = facts.get("backends_without_v1", ())
    if switch == "0" and is_async:
        message = f"`{name}=0` turns off the V1 engine of {facts['vllm']}, the only one that async rollout can use"
        keys, remedy = [*variable_keys(job, name), f"{job.rollout}.mode"], f"set `{name}=1`"
    elif (switch == "1" or is_async) and (backend := in_workers(job, _BACKEND)) in refused:
        name = _BACKEND
        reason = "`VLLM_USE_V1=1` asks for" if switch == "1" else "async rollout needs"
        message = f"`{name}={backend}` does not work with the V1 engine of {facts['vllm']}, which {reason}"
        keys, remedy = [*variable_keys(job, name), "VLLM_USE_V1"], f"unset `{name}`"
    else:
        return
    job.report(VLLM_VARIABLE, message, keys, remedy, severity=facts["severity"], position=variable_place(job, name))


def _check_log_levels(job: LocalJob) -> None:
    for name in job.overlay["log_levels"]["names"] if "log_levels" in job.overlay else ():
        if (level := in_workers(job, name)) is None or level in _LOG_LEVELS:
            continue
        message = f"`{name}` is {quoted(level)}, which Python's logging refuses as verl is imported"
        remedy = f"use `{level.upper()}`" if level.upper() in _LOG_LEVELS else "use `DEBUG`, `INFO`, `WARN` or `ERROR`"
        job.report(VARIABLE_VALUE, message, variable_keys(job, name), remedy, position=variable_place(job, name))


def _check_ray_values(job: LocalJob) -> None:
    variables = job.config.get(_RAY_VARIABLES)
    if "ray_variables" not in job.overlay or not isinstance(variables, Mapping):
        return
    for name in (name for name in variables if name not in job.overlay["ray_variables"]["names"]):
        key = f"{_RAY_VARIABLES}.{name}"
        if isinstance(value := job.written(key), int | float):
            text = str(value).lower()
            message = f"`{key}` is read as a {'boolean' if isinstance(value, bool) else 'number'}, "
            message += "but Ray takes only text for a variable"
            remedy = f"give it quotes that reach Hydra: `\"'{text}'\"` in a script"
            job.report(VARIABLE_VALUE, message, [key], remedy, fix=Fix("set", key, f"'{text}'", type(value) is int))


def _check_forced(job: LocalJob) -> None:
    if not (job.config.is_stock and (facts := job.overlay.get("forced"))):
        return
    for name, forced in facts["variables"].items():
        value = job.config.launch.exports.get(name, forced)
        if value.lower() != forced.lower() and not is_unknown(value):
            message = f"`{name}` is {quoted(value)}, but {job.config.profile.id} sets it to `{forced}` in every worker"
            remedy = f"remove it, or change it in `{facts['source']}`"
            job.report(OVERRIDDEN_VARIABLE, message, [name], remedy, position=variable_place(job, name))
