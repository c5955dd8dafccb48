"""Programs that start another command, perhaps elsewhere and with other variables."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from verlc.frontend.file_kinds import SCRIPT_SUFFIXES
from verlc.frontend.shell import assignments, faults, launches, scripts, unchecked
from verlc.frontend.shell.decisions import OLD_RAY
from verlc.frontend.shell.state import SLURM, Invocation, Shell
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import UNSET

Run: TypeAlias = Callable[[Shell, Invocation], "int | None"]
"""Runs the inner command, and returns its status or None if it stays unknown."""


class Wrapper(NamedTuple):
    """The options that matter to the inner command."""

    variables: tuple[str, ...] = ()
    directory: tuple[str, ...] = ()
    provides: tuple[str, ...] = ()


_CONTAINER = Wrapper(("-e", "--env"), ("-w", "--workdir"))
_APPTAINER = Wrapper(("--env",), ("--pwd", "--cwd"))
_SLURM = Wrapper(("--export",), ("-D", "--chdir"), (SLURM, "SLURMD_"))
_PLAIN = (
    "chrt enroot flock gosu ionice mpiexec mpirun nice nohup nsys numactl pixi poetry screen setsid stdbuf sudo "
    "taskset time timeout tini unbuffer"
)
WRAPPERS = {
    **dict.fromkeys(_PLAIN.split(), Wrapper()),
    **dict.fromkeys(("conda", "mamba", "micromamba"), Wrapper(directory=("--cwd",))),
    **dict.fromkeys(("docker", "podman"), _CONTAINER),
    **dict.fromkeys(("apptainer", "singularity"), _APPTAINER),
    **dict.fromkeys(("srun", "salloc"), _SLURM),
    "uv": Wrapper(directory=("--directory",)),
}
_TAKES_A_PROGRAM = frozenset(("--python", "-p", "-n", "--name", "-J", "--job-name", "--prolog", "--epilog", "-v"))
_SBATCH_FLAGS = frozenset((
    "--contiguous", "--exclusive", "--get-user-env", "--hold", "--nice", "--no-kill", "--no-requeue", "--overcommit",
    "--oversubscribe", "--parsable", "--quiet", "--requeue", "--spread-job", "--test-only", "--use-min-nodes",
    "--verbose", "--wait", "-H", "-O", "-Q", "-W", "-k", "-s", "-v",
))  # fmt: skip
_RAY_FLAGS = frozenset(("--no-wait", "--verbose", "-v"))


def run_wrapped(shell: Shell, call: Invocation, wrapper: Wrapper, run: Run) -> int | None:
    """Wrappers have too many options to list, so look for the first word that starts something that we can read."""
    for index in range(1, len(call.words)):
        if _starts_a_command(shell, call, index):
            with shell.budget:
                return run(_inside(shell, call.words[1:index], wrapper), call._replace(words=call.words[index:]))
    return None


def _starts_a_command(shell: Shell, call: Invocation, index: int) -> bool:
    text, previous = call.words[index].text, call.words[index - 1].text
    name, following = text.rpartition("/")[2], [word.text for word in call.words[index + 1 : index + 3]]
    if text.startswith("-") or "=" in text or ":" in text or " " in text or text == "shell.bash":
        return False
    if launches.PYTHON.fullmatch(name) or name in shell.unknowns:
        is_python = name not in shell.unknowns and previous not in _TAKES_A_PROGRAM
        return is_python or following[:1] in (["-m"], ["-u"])
    if any(WRAPPERS.get(name, ())) and previous not in _TAKES_A_PROGRAM:
        return True
    if name in ("sbatch", "env") or name in scripts.SHELLS or name in launches.RUNNERS:
        return True
    return following == ["job", "submit"] or (name.endswith(SCRIPT_SUFFIXES) and previous not in _TAKES_A_PROGRAM)


def _inside(shell: Shell, options: Sequence[Value], wrapper: Wrapper) -> Shell:
    if not any(wrapper):
        return shell
    child = shell.fork()
    child.provided += wrapper.provides
    for setting in _values_of(options, wrapper.variables):
        # Only Docker takes one variable at a time, so only there can a value hold a comma.
        items = re.finditer(r"(?s)\A\w+=.*" if wrapper is _CONTAINER else r"\w+=(?:[^,]|,(?![A-Za-z_]))*", setting.text)
        assignments.declare(child, "export", [setting.slice(*item.span()) for item in items])
    for folder in _values_of(options, wrapper.directory):
        _enter(child, folder.text)
    return child


def _enter(shell: Shell, folder: str) -> None:
    shell.directory = shell.path(folder)
    shell.variables.table["PWD"] = shell.variables.table.get("PWD", UNSET)._replace(content=Value(shell.directory))


def _values_of(words: Sequence[Value], options: Collection[str]) -> list[Value]:
    """The values given as `OPTION VALUE` or `OPTION=VALUE`."""
    values: list[Value] = []
    for index, word in enumerate(words):
        option, joined, _ = word.text.partition("=")
        if option in options:
            values += [word.slice(len(option) + 1, len(word.text))] if joined else words[index + 1 : index + 2]
    return values


def _split_options(words: Sequence[Value], flags: Collection[str]) -> tuple[Sequence[Value], Sequence[Value]]:
    """The leading options, of which all but `flags` take a value, and the command after them."""
    index = 0
    while index < len(words):
        text = words[index].text
        # An unquoted unknown most likely holds options, unless nothing is left to be the command.
        if not text.startswith("-") and not (words[index].spread and index < len(words) - 1):
            break
        if text == "--":
            return words[: index + 1], words[index + 1 :]
        index += 2 if re.fullmatch(r"-\w|--[\w-]+", text) and text not in flags else 1
    return words[:index], words[index:]


def run_env(shell: Shell, call: Invocation, run: Run) -> int | None:
    child = shell.fork()
    words = list(call.words[1:])
    while words and (words[0].text.startswith("-") or "=" in words[0].text):
        word = words.pop(0)
        if word.text in ("-u", "--unset") and words:
            child.variables.table[words.pop(0).text] = UNSET
        elif word.text in ("-C", "--chdir") and words:
            _enter(child, words.pop(0).text)
        elif word.text in ("-i", "-", "--ignore-environment"):
            child.variables.table = dict.fromkeys(child.variables.table, UNSET)
        elif not word.text.startswith("-"):
            assignments.declare(child, "export", [word])
    with shell.budget:
        return run(child, call._replace(words=words)) if words else None


def run_sbatch(shell: Shell, call: Invocation) -> None:
    """The job runs later, so neither its output nor its status is that of `sbatch`."""
    options, words = _split_options(call.words[1:], _SBATCH_FLAGS)
    job = _inside(shell, options, _SLURM)
    job.streams |= {1: shell.evaluation.terminal, 2: shell.evaluation.terminal}
    if wrapped := _values_of(options, ["--wrap"]):
        scripts.run_child(job, wrapped[-1], call.words[:1])
    elif not words:
        scripts.run_input(job, call, call.words[:1])
    elif script := scripts.load(shell, words[0], call.position):
        scripts.run_child(job, script, words)
    else:
        unchecked.unread_script(shell, words[0], call.position)


def run_ray_job(shell: Shell, call: Invocation, run: Run) -> int | None:
    """`ray job submit`, which joins the entry point's words and has a shell on the cluster split them again."""
    words = call.words[3:]
    options, entry = _split_options(words, _RAY_FLAGS)
    texts = [word.text for word in words]
    if "--" in texts:
        cut = texts.index("--")
        options, entry = options[:cut], [*words[len(options) : cut], *words[cut + 1 :]]
    elif not any(word.spread for word in options):
        faults.check_ray_separator(shell, entry)
    job = _ray_job(shell, options)
    fragile = next((word for word in entry if not _survives_old_ray(word.text)), None)
    if fragile and shell.decide(OLD_RAY, False, fragile.position, faults.RAY_VERSIONS):
        code = Value.joined(list(map(_as_old_ray_writes, entry)), call.position, " ")
        return scripts.run_child(job, code, call.words[:1])
    return run_env(job, call._replace(words=[call.words[0], *entry]), run)


def _ray_job(shell: Shell, options: Sequence[Value]) -> Shell:
    job = shell.fork()
    job.provided += ("RAY_JOB_",)
    folders = []
    for file in _values_of(options, ["--runtime-env"]):
        shell.evaluation.assume("the `--runtime-env` file is not read, so its `env_vars` are left out", file.position)
    for setting in _values_of(options, ["--runtime-env-json"]):
        try:
            runtime = json.loads(setting.text)
            variables = runtime.get("env_vars", {}).items()
        except (ValueError, AttributeError, RecursionError):
            shell.evaluation.assume("the runtime environment of the Ray job cannot be read", setting.position)
            continue
        assignments.declare(job, "export", [Value(f"{name}={text}", setting.position) for name, text in variables])
        folders.append(str(runtime.get("working_dir", ".")))
    folders += [folder.text for folder in _values_of(options, ["--working-dir"])]
    if folders and "://" not in folders[-1]:
        _enter(job, folders[-1])
    return job


def _survives_old_ray(text: str) -> bool:
    """Quotes around a plain name, as in `['console']`, are lost without harm."""
    text = re.sub(r"'[A-Za-z_][\w-]*'", "", text)
    return not re.search(r"[$`\\]" if re.search("[ \t]", text) else r"['$`\\;&|<>()\n]|^[#~]", text)


def _as_old_ray_writes(word: Value) -> Value:
    """Quoted by the rules of Windows, whatever the platform. The second shell is `sh`, which expands no braces."""
    from subprocess import list2cmdline  # Slow to load, and rarely needed.

    text = list2cmdline([word.text])
    if not text.startswith('"') and "'" not in text:
        text = re.sub(r"(?<!\$)\{(?=[^}]*,)", r"\\{", text)
    return Value(text, word.position, word.assigned_at)
