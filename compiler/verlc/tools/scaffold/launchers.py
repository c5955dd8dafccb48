"""A script that starts a checked command on a Ray cluster, or that first starts Ray on Slurm's nodes."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from verlc.core.errors import VerlcError
from verlc.frontend.quoting import join_command, quote_word
from verlc.lint.errors import UndecidableError
from verlc.lint.job import Job
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.ray_folders import relative_checkpoints
from verlc.tools.command import split_unknowns
from verlc.tools.scaffold.render import render, waived_for
from verlc.tools.scaffold.starter import starters_of
from verlc.upstream.config import Config
from verlc.upstream.targets import Target


def launch_script(launcher: str, job: Job, target: Target, program: list[str], words: list[str]) -> str:
    """`program` is the interpreter with `-m` and the module."""
    launch, unknowns, split = target.launch, job.analysis.unknowns, split_unknowns(job, target)
    directory = None if launch.directory == str(Path.cwd()) else quote_word(launch.directory, unknowns)
    exports = {name: _assigned(name, quote_word(f"{name}={text}", unknowns)) for name, text in launch.exports.items()}
    folder_key, folder = _checkpoints(target.config) if launcher == "ray-job" else ("", "")
    words = [word for word in words if not (folder_key and word.lstrip("+").startswith(f"{folder_key}="))]
    command = join_command(program, words, unknowns, multiline=True, split=split)
    if folder_key:
        command += f' \\\n    {folder_key}="$PWD"/{quote_word(folder, unknowns)}'
    used = "\n".join([command, *filter(None, exports.values())])
    waived = waived_for([*words, *launch.exports.values()])
    # The caller's variables are set elsewhere, and one that stood bare in the script may hold several overrides.
    waived += ["SC2154"] * bool(re.search(r"\$\{?\w*[a-z]", used)) + ["SC2046,SC2086"] * bool(split)
    return render(
        launcher,
        command=command,
        python=shlex.quote(program[0]),
        # Ray's nodes must run the trainer's Python, which the `ray` on the PATH has only by default.
        ray="ray" if program[0] == "python3" else f"{shlex.quote(program[0])} -m ray.scripts.scripts",
        directory=directory,
        exports=exports,
        secrets=[name for name in job.secrets.variables if f"${{{name}}}" in used or name in exports],
        waived=waived,
        **(_allocation(target.config) if launcher == "slurm" else {}),
    )


def _checkpoints(config: Config | None) -> tuple[str, str]:
    """The key and the path of a relative checkpoint folder, which would lie in Ray's temporary copy."""
    with suppress(UndecidableError):
        if config and (key := relative_checkpoints(LocalJob(config))):
            return key, str(config.get(key)).removeprefix(f"{config.launch.directory}/")
    return "", ""


def _assigned(name: str, assignment: str) -> str | None:
    """None for a variable whose value comes from the caller."""
    return None if assignment == f'{name}="${{{name}}}"' else assignment


def _allocation(config: Config | None) -> dict[str, object]:
    """Each pool of GPUs gets nodes of its own."""
    if config is None:
        raise VerlcError(
            "the config cannot be composed, so the number of nodes is unknown",
            "fix the errors that `verlc lint` reports",
        )
    pools = starters_of(config.profile)["pools"]
    sections = [
        section for section, switches in pools.items() if all(map(config.get, [*switches, f"{section}.nnodes"]))
    ]
    nodes = sum(_count(config, f"{section}.nnodes") for section in sections or ["trainer"])
    gpus = max(_count(config, f"{section}.n_gpus_per_node") for section in sections)
    name = re.sub(r"__UNKNOWN_\w+?__|[^\w.-]", "", str(config.get("trainer.experiment_name") or ""), flags=re.ASCII)
    return {"nodes": nodes, "gpus": gpus, "name": name[:64].strip("-_.") or "verl"}


def _count(config: Config, key: str) -> int:
    value = config.get(key)
    if type(value) is not int or value < 1:
        remedy = f"give its variable with `--env NAME=VALUE`, or put `{key}=N` after `--`"
        raise VerlcError(f"Slurm needs `{key}` before the job starts, and it is not a known, positive number", remedy)
    return value
