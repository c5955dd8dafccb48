"""Runs the same scripts through the reader and through real bash. `p` stands for a launch in both."""

import os
import shutil
import subprocess
import tempfile
from typing import NamedTuple

from verlc.core.source import Position, Source
from verlc.frontend.launch import Environment, Word
from verlc.frontend.shell import read_script

BASH = shutil.which("bash")
HOME = {"HOME": "/home/user"}
PRELUDE = 'p() { python3 -m verl.trainer.main_ppo "$@"; }; '
_BASH_SAYS_NOTHING = ("early-exit", "empty-override", "mistyped-variable", "used-before-set")
_DRIVER = r"""
set -f
exec 9>&1
python3() { shift 2; printf '%s\0' "$@" @launch >&9; }
while IFS= read -r -d '' __case <&8; do
    ( eval "$__case" ) </dev/null >/dev/null 2>errors
    [[ -s errors ]] && printf '@complained\0'
    printf '@case\0'
done 8<cases
"""


class Run(NamedTuple):
    launches: list[list[str]]
    complained: bool


def read(text, *arguments, variables=HOME, complete=False, directory="/work", name="run.sh"):
    words = [Word(word, Position("<command line>", line, 1, len(word))) for line, word in enumerate(arguments, 1)]
    return read_script(Source(name, text), words, Environment(variables, complete), str(directory))


def words_of(analysis):
    return [[word.text for word in launch.words] for launch in analysis.launches]


def in_bash(scripts, variables=HOME):
    """Each script in a subshell of one bash, in an empty folder and with globbing off."""
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/cases", "w", encoding="utf-8") as cases:  # noqa: PTH123
            cases.writelines(f"{PRELUDE}{script}\0" for script in scripts)
        environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", **variables}
        output = subprocess.run(
            [BASH, "--norc", "-O", "extglob", "-c", _DRIVER, "run.sh"],
            cwd=folder,
            env=environment,
            capture_output=True,
            timeout=120,
        ).stdout
    runs, launches, words, complained = [], [], [], False
    for word in output.decode("utf-8", "surrogateescape").split("\0"):
        if word == "@case":
            runs.append(Run(launches, complained))
            launches, complained = [], False
        elif word == "@launch":
            launches.append(words)
            words = []
        elif word == "@complained":
            complained = True
        else:
            words.append(word)
    assert len(runs) == len(scripts)
    return runs


def disagreements(scripts):
    """Where the reader reports an error, bash must complain too. Elsewhere the words must be the same."""
    found = []
    for script, run in zip(scripts, in_bash(scripts), strict=True):
        analysis = read(PRELUDE + script, complete=True)
        errors = [fault.message for fault in analysis.diagnostics if fault.code not in _BASH_SAYS_NOTHING]
        if (errors and not run.complained) or (not errors and words_of(analysis) != run.launches):
            found.append(f"{script}\n  bash:   {run}\n  reader: {words_of(analysis)} {errors}")
    return found
