"""Record each version of upstream's formulas, dataset and scorers: `python scripts/formula_index.py SYSTEM CLONE`.

CLONE is a clone of upstream with its history. A fork may start from any commit, so `profiles/formulas.json` has every
digest that each function has had.
"""

import json
import subprocess
import sys

from verlc.core.files import bundled, write_text
from verlc.upstream.extract.functions import describe_functions
from verlc.upstream.key_table import key_table
from verlc.upstream.profiles import load_profile


def main(system: str, clone: str) -> None:
    git, profile = ["git", "-C", clone], load_profile(system)
    behaviour = key_table(profile).behaviour
    log = [*git, "log", "--all", "--full-history", "-m", "--raw", "--no-abbrev", "--format=", "--"]
    changes = subprocess.check_output(
        [*log, behaviour.formulas, behaviour.dataset, *behaviour.scorers], text=True
    ).splitlines()
    digests: dict[str, set[str]] = {}
    for blob in sorted({line.split()[3] for line in changes if line.startswith(":")} - {"0" * 40}):
        content = subprocess.check_output([*git, "cat-file", "blob", blob])
        for name, description in describe_functions(content, profile).items():
            digests.setdefault(name, set()).add(description.partition(";")[0])
    file = bundled("profiles") / "formulas.json"
    index = json.loads(file.read_bytes()) if file.exists() else {}
    index[system] = {name: " ".join(sorted(digests[name])) for name in sorted(digests)}
    write_text(file, json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
