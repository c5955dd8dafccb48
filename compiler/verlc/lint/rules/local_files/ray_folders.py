"""The folders that Ray chooses for a job: the one for its sockets, and its copy of the working directory."""

import re

from verlc.assets.quoting import quoted
from verlc.assets.reading import read_head
from verlc.core.diagnostics import Rule, Severity
from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER
from verlc.lint.rules.environment import variable_place
from verlc.lint.rules.local_files.local_job import LocalJob

SOCKET_PATH = Rule(
    "socket-path",
    "error",
    """Ray's temporary folder has too long a path.

    Ray keeps its sockets in a session's folder under `RAY_TMPDIR`, or else `TMPDIR`, and a socket's path holds 107
    bytes. Ray adds 61 bytes and the id of its process, so the variable may have 39. The trainer then fails as it
    starts Ray (`verl/trainer/main_ppo.py`). It is a warning if a short process id would still fit.""",
)
TEMPORARY_CHECKPOINTS = Rule(
    "temporary-checkpoints",
    "warning",
    """Checkpoints go to Ray's temporary copy of the working directory.

    With a `working_dir`, Ray runs the job in a copy of that folder inside its session's folder. A relative checkpoint
    folder, which is the default, then lies in the copy (`verl/trainer/ppo/ray_trainer.py`). Each node has its own, a
    later job does not resume from it, and Ray may delete it. Up to verl 0.5.0, `uv run` has the same effect.""",
)

_INIT = "ray_kwargs.ray_init"
_MAX_SOCKET_BYTES = 107
_SESSION_BYTES = len("/session_2025-01-01_00-00-00_000000_/sockets/plasma_store")
_MOST_PID_DIGITS = 7


def check(job: LocalJob) -> None:
    job.run(_check_socket)
    job.run(_check_checkpoints)


def _commands(job: LocalJob) -> list[tuple[int, str]]:
    """The script's commands up to the launch, each on one line and with the number of its first."""
    launch, commands, number = job.config.launch.position, [], 1
    for text in re.split(r"(?<!\\)\n", "\n".join(job.script.lines)):
        if launch and number <= launch.line:
            commands.append((number, re.sub(r"(?:^|\s)#.*", "", text.replace("\\\n", " "))))
        number += text.count("\n") + 1
    return commands


def _temporary_folder(job: LocalJob) -> tuple[str, str, int, Position | None] | None:
    """What names it, its path, how much Ray adds before the session's folder, and where it is set."""
    commands = _commands(job)
    for number, text in commands:
        if found := re.search(r"""\bray\s+start\b.*--temp-dir[= ]["']?([^\s"']+)""", text):
            known = re.sub(r"\$\(.*|\$\{[^}]*\}?|\$\w+", "", found[1])
            return "--temp-dir", known, 0, Position(job.script.name, number, 1)
    if isinstance(folder := job.written(key := f"{_INIT}._temp_dir"), str):
        return key, folder, 0, None
    starts = any(re.search(r"\bray\s+start\b", text) for _, text in commands)
    joins = job.files.variables.get("RAY_ADDRESS") or any(re.search(r"\bjob\s+submit\b", text) for _, text in commands)
    name = next((name for name in ("RAY_TMPDIR", "TMPDIR") if job.files.variables.get(name)), None)
    if name and (starts or not joins):
        return name, job.files.variables[name], len("/ray"), variable_place(job, name)
    return None


def _check_socket(job: LocalJob) -> None:
    if not (found := _temporary_folder(job)):
        return
    name, folder, added, position = found
    length, room = len(PLACEHOLDER.sub("", folder).rstrip("/").encode()), _MAX_SOCKET_BYTES - _SESSION_BYTES - added
    if length > (safe := room - _MOST_PID_DIGITS):
        outcome = "cannot" if length >= room else "may not"
        message = f"`{name}` has at least {length} bytes, so the paths of Ray's sockets in it {outcome} fit in 107"
        severity: Severity | None = None if length >= room else "warning"
        job.report(SOCKET_PATH, message, [name], f"use at most {safe} bytes", severity=severity, position=position)


def relative_checkpoints(job: LocalJob) -> str | None:
    """The key of the checkpoint folder, if the job saves to one that depends on its working directory."""
    facts = job.overlay["checkpoints"]
    key = facts["folder"]
    # EasyR1's config makes the path absolute, but only inside the copy.
    written = [setting.value for setting in job.config.settings if setting.key == key]
    folder = written[-1] if written and "${" not in str(written[-1]) else job.written(key)
    is_relative = not written or folder is None or not re.match(r"[/~]|\w+://|__UNKNOWN_", str(folder))
    return key if is_relative and job.holds(facts["saves"]) else None


def _check_checkpoints(job: LocalJob) -> None:
    if (key := relative_checkpoints(job)) and (cause := _working_dir(job)):
        message = f"`{key}` is relative, and {cause} runs the job in a temporary copy of its folder, "
        remedy = f"set `{key}` to an absolute path that every node shares"
        job.report(TEMPORARY_CHECKPOINTS, message + "so the checkpoints are written there", [key], remedy)


def _working_dir(job: LocalJob) -> str | None:
    """What gives Ray a `working_dir`, in words."""
    if job.config.get(key := f"{_INIT}.runtime_env.working_dir"):
        return f"`{key}`"
    command = next((text for _, text in reversed(_commands(job))), "")
    if not re.search(r"\bjob\s+submit\b", command):
        is_moved = job.overlay["checkpoints"].get("moved_by_uv") and re.search(r"\buv\s+run\b", command)
        return (
            "Ray, under `uv run`,"
            if is_moved and not job.files.variables.get("RAY_ENABLE_UV_RUN_RUNTIME_ENV")
            else None
        )
    if re.search("working[-_]dir", command):
        return "`ray job submit`"
    if found := re.search(r"""--runtime-env[= ]["']?([^\s"']+)""", command):
        file = job.files.find(found[1])
        # Upstream's own file has one.
        if (
            re.search(rb"(?m)^working_dir: *\S", read_head(file, 1 << 16))
            if file
            else "trainer/runtime_env" in found[1]
        ):
            return f"the `working_dir` in {quoted(found[1])}"
    return None
