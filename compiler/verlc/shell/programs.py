"""Commands that are not part of the shell: launches, their wrappers, and everything that stays unknown."""

from __future__ import annotations

import re

from verlc.shell import assignments, inputs, launches, scripts
from verlc.shell.evaluation import Opaque
from verlc.shell.state import Call, Shell
from verlc.shell.utilities import UTILITIES
from verlc.shell.values import Value
from verlc.shell.variables import UNSET
from verlc.unknown import is_unknown

_SHELLS = frozenset(("bash", "sh"))
_MODULE_RUNNERS = frozenset(("torchrun", "accelerate", "deepspeed", "uv"))
_WRAPPERS = frozenset(
    [
        "apptainer",
        "chrt",
        "conda",
        "docker",
        "ionice",
        "mamba",
        "micromamba",
        "mpiexec",
        "mpirun",
        "nice",
        "nohup",
        "nsys",
        "numactl",
        "pixi",
        "poetry",
        "ray",
        "setsid",
        "singularity",
        "srun",
        "stdbuf",
        "sudo",
        "taskset",
        "time",
        "timeout",
        "unbuffer",
        "uv",
    ]
)
_ACTIVATORS = frozenset(("conda activate", "mamba activate", "micromamba activate", "module load", "spack load"))


def run_program(shell: Shell, call: Call) -> int:
    status = _evaluated(shell, call)
    return run_unknown(shell, call) if status is None else status


def _program(text: str) -> str:
    return text.rpartition("/")[2]


def _evaluated(shell: Shell, call: Call) -> int | None:
    """The status, or None if the command stays unknown."""
    name, words = _program(call.name), call.words[1:]
    if name in UTILITIES:
        if (output := UTILITIES[name](shell, call)) is None:
            return None
        for chunk in output:
            shell.budget.spend()
            shell.write(chunk)
        return int(name == "expr" and output == ["0\n"])
    if name == "env":
        return _env(shell, call)
    if name in _SHELLS or name.endswith(".sh"):
        return scripts.run_new_shell(shell, call)
    if (name in _WRAPPERS or is_unknown(name)) and (status := _wrapped(shell, call)) is not None:
        return status
    is_python = launches.PYTHON.fullmatch(name) or is_unknown(name)
    found = launches.in_python(words) if is_python else None
    if not found and (name in _MODULE_RUNNERS or is_unknown(name)):
        found = launches.in_runner(words)
    if found:
        launches.record(shell, call, *found)
        shell.write(Opaque(_name(call), _command_line(shell, call._replace(words=call.words[:3])), call.position))
        return 0
    return _probe(shell, call) if is_python else None


def _wrapped(shell: Shell, call: Call) -> int | None:
    """Wrappers have too many options to list, so look for the first word that starts something that we can read."""
    for index, word in enumerate(call.words[1:], 1):
        name, previous = _program(word.text), call.words[index - 1].text
        if word.text.startswith("-") or "=" in word.text or previous in ("--python", "-p"):
            continue
        following = "".join(word.text for word in call.words[index + 1 : index + 2])
        interpreter = launches.PYTHON.fullmatch(name) or (name in shell.unknowns and following in ("-m", "-u"))
        if interpreter or name in _SHELLS or name in _MODULE_RUNNERS or name == "env" or name.endswith(".sh"):
            with shell.budget:
                return _evaluated(shell, call._replace(words=call.words[index:]))
    return None


def _env(shell: Shell, call: Call) -> int | None:
    child = shell.fork()
    words = list(call.words[1:])
    while words and (words[0].text.startswith("-") or "=" in words[0].text):
        word = words.pop(0)
        if word.text in ("-u", "--unset") and words:
            child.variables.table[words.pop(0).text] = UNSET
        elif word.text in ("-i", "-", "--ignore-environment"):
            child.variables.table = dict.fromkeys(child.variables.table, UNSET)
        elif not word.text.startswith("-"):
            assignments.declare(child, "export", [word])
    with shell.budget:
        return _evaluated(child, call._replace(words=words)) if words else None


def _probe(shell: Shell, call: Call) -> int | None:
    """`python -c 'import ...'` fails, unless it is there to print something or nothing else leads to training."""
    texts = call.arguments
    code = texts[texts.index("-c") + 1] if "-c" in texts[:-1] else ""
    found = re.match(r"\s*(?:import|from)\s+([\w.]+)", code)
    if not found or ("print" in code and not shell.testing):
        return None
    taken = f"the probe that imports `{shell.describe(found[1])}` is taken to"
    succeeds = shell.evaluation.guess(("probe", code), False, call.position, f"{taken} succeed", f"{taken} fail")
    if succeeds and "print" in code:
        shell.write(Opaque(_name(call), _command_line(shell, call), call.position))
    return int(not succeeds)


def _name(call: Call) -> str:
    name = _program(call.name)
    return name[:40] if re.fullmatch(r"[\w.+-]+", name) and not is_unknown(name) else "command"


def _command_line(shell: Shell, call: Call) -> str:
    """The command as a shell in the first directory, without the script's variables, would have to be given it."""
    shell.budget.spend(2 + len(call.words))
    shell.budget.hold_text(sum(len(word.text) for word in call.words))
    prefix = [f"{name}={shell.quote(shell.variables.text(name))}" for name in call.exports]
    line = " ".join([*prefix, *(_argument(shell, word) for word in call.words)])
    if shell.streams.get(2) is shell.streams.get(1):
        line += " 2>&1" * (shell.streams.get(1) is not shell.evaluation.terminal)
    elif shell.streams.get(2) is not shell.evaluation.terminal:
        line += " 2>/dev/null"
    if shell.directory != shell.evaluation.directory and call.name != "date":
        line = f"{{ cd {shell.quote(shell.directory)} && {line}; }}"
    return f"{inputs.producer(shell, shell.streams[0])} | {line}" if shell.streams.get(0) else line


def _argument(shell: Shell, word: Value) -> str:
    if word.text.startswith("/dev/fd/") and word.text in shell.evaluation.files:
        return f"<({inputs.producer(shell, shell.evaluation.files[word.text])})"
    if not re.fullmatch(r"[\w./*?-]*/[\w.*?-]*[*?][\w./*?-]*", word.text[:200]):
        return shell.quote(word.text)
    # A path with a wildcard is left for the shell to match.
    return "".join(text if text in ("*", "?") else shell.quote(text) for text in re.split(r"([*?])", word.text) if text)


def run_unknown(shell: Shell, call: Call) -> int:
    evaluation = shell.evaluation
    evaluation.outside_contacts += 1
    if (activation := " ".join(word.text for word in call.words[:2])) in _ACTIVATORS:
        evaluation.lose_track(f"`{activation}` is not evaluated", call.position)
    shell.doubt = Opaque(_name(call), _command_line(shell, call), call.position)
    shell.write(shell.doubt)
    if evaluation.files and call.name != "chmod":
        # The command may change a file that the script wrote.
        for word in call.words[1:]:
            evaluation.files.pop(shell.path(word.text), None)
    return 0
