"""Record which releases each of upstream's commits lies between: `python scripts/commit_index.py SYSTEM CLONE`.

CLONE is a clone of upstream with its tags, at the head of its main branch. In `profiles/commits.json`, each list of
commits stands under the releases around it, the nearer one first.
"""

import json
import subprocess
import sys

from verlc.core.files import bundled, write_text
from verlc.upstream.detect.pins import SHORT_COMMIT
from verlc.upstream.profiles import load_profile, profile_ids


def main(system: str, clone: str) -> None:
    groups: dict[str, list[str]] = {}
    older, passed = "", list[str]()
    for name in [*reversed(profile_ids(system)), ""]:
        end = load_profile(name).identity.get("commit", "HEAD") if name else "HEAD"
        command = ["git", "-C", clone, "rev-list", "--reverse", end, *passed]
        commits = subprocess.check_output(command, text=True).split()
        for place, commit in enumerate(commits):
            around = [older, name] if place < len(commits) / 2 else [name, older]
            groups.setdefault(" ".join(filter(None, around)), []).append(commit[:SHORT_COMMIT])
        older, passed = name, [*passed, f"^{end}"]
    file = bundled("profiles") / "commits.json"
    index = json.loads(file.read_bytes()) if file.exists() else {}
    index[system] = {around: " ".join(commits) for around, commits in groups.items()}
    write_text(file, json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
