"""Writes corpus/history.txt, by which `lint` knows the files that a fork has inherited unchanged.

python scripts/upstream_history.py VERL-CLONE EASYR1-CLONE
"""

import re
import subprocess
import sys
from collections.abc import Iterator

from verlc.lint.upstream_examples import HISTORY, ID_LENGTH

# In the package only scripts are searched for, and of the other Python only tests and examples start jobs.
_MAY_BE_A_JOB = re.compile(
    r".*\.(?:sh|bash|slurm|sbatch)|(?!verl/).*(?:\.ya?ml|Dockerfile[^/]*|Makefile)|(?:examples|tests)/.*\.py"
)


def ids_in(clone: str) -> Iterator[str]:
    log = ["git", "-C", clone, "log", "--all", "--raw", "--no-abbrev", "--no-renames", "--format=", "--diff-filter=AM"]
    for line in subprocess.check_output(log, text=True).splitlines():
        change, _, path = line.partition("\t")
        if _MAY_BE_A_JOB.fullmatch(path):
            yield change.split()[3][:ID_LENGTH]


if __name__ == "__main__":
    known = HISTORY.read_text().split() if HISTORY.exists() else []
    ids = {*known, *(name for clone in sys.argv[1:] for name in ids_in(clone))}
    HISTORY.write_text("".join(f"{name}\n" for name in sorted(ids)))
    print(f"{len(ids)} files, {len(ids) - len(known)} of them new")
