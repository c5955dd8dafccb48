"""Runs a block in real bash, with its programs answered by this process.

Pipes, quoting and variables are bash's own, and yet `verlc` and torch are imported only once.
"""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

BASH = shutil.which("bash")
# Any program that is neither here nor answered is "not found", so a page cannot start one by accident.
_REAL = ("bash", "cat", "chmod", "cp", "dirname", "env", "grep", "head", "mkdir", "mkfifo", "mktemp", "rm", "tee")
_RELAY = f"""#!{BASH}
call=$(mktemp -d "$MANUAL_CALLS/XXXXXX")
cat >"$call/input"
env -0 >"$call/variables"
printf '%s\\0' "$PWD" "${{0##*/}}" "$@" >"$call/words"
mkfifo "$call/status"
echo "$call" >&"$MANUAL_REQUESTS"
read -r status <"$call/status"
if [[ /dev/fd/1 -ef /dev/fd/2 ]]; then cat "$call/both"; else cat "$call/errors" >&2; cat "$call/output"; fi
exit "$status"
"""


class Call(NamedTuple):
    program: str
    words: list[str]
    folder: Path
    variables: dict[str, str]
    input: bytes


class Answer(NamedTuple):
    status: int = 0
    output: str = ""
    errors: str = ""
    both: str = ""


class Shell:
    """A terminal in `folder`. Variables and the working directory last from one block to the next."""

    def __init__(self, folder, home, programs, answer):
        self.folder, self._answer, self._own = folder, answer, home / ".manual"
        (self._own / "bin").mkdir(parents=True)
        relay = self._own / "relay"
        relay.write_text(_RELAY)
        relay.chmod(0o755)
        for name in _REAL:
            (self._own / "bin" / name).symlink_to(shutil.which(name))
        for name in programs:
            link = folder / name if "/" in name else self._own / "bin" / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(relay)
        self._variables = {"HOME": str(home), "PATH": str(self._own / "bin"), "MANUAL_CALLS": str(self._own)}

    def run(self, text):
        """The exit status of the first command that fails, and all that was printed."""
        shown, state = self._own / "shown", self._own / "variables"
        requests, writing = os.pipe()
        script = f"set -aeo pipefail\ntrap 'env -0 >\"$MANUAL_CALLS/variables\"' EXIT\n{text}"
        with shown.open("ab") as screen, os.fdopen(requests) as calls:
            screen.truncate(0)
            bash = subprocess.Popen(
                [BASH, "--norc", "-c", script],
                cwd=self._variables.get("PWD", self.folder),
                env={**self._variables, "MANUAL_REQUESTS": str(writing)},
                stdin=subprocess.DEVNULL,
                stdout=screen,
                stderr=screen,
                pass_fds=[writing],
                start_new_session=True,
            )
            os.close(writing)
            try:
                for line in calls:
                    self._serve(Path(line.rstrip("\n")))
            except BaseException:
                os.killpg(bash.pid, 9)
                raise
            finally:
                bash.wait()
        self._variables = _variables(state)
        return bash.returncode, shown.read_text(encoding="utf-8")

    def _serve(self, call):
        folder, program, *words = (call / "words").read_text(encoding="utf-8").split("\0")[:-1]
        given = (call / "input").read_bytes()
        answer = self._answer(Call(program, words, Path(folder), _variables(call / "variables"), given))
        for name in ("output", "errors", "both"):
            (call / name).write_text(getattr(answer, name), encoding="utf-8")
        (call / "status").write_text(f"{answer.status}\n")


def _variables(file):
    return dict(pair.split("=", 1) for pair in file.read_text(encoding="utf-8").split("\0")[:-1])
