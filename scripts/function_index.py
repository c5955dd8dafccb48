"""Record the digests of a release's functions: `python scripts/function_index.py PROFILE TREE`.

TREE is the folder that holds the release's `verl/`. The result is `profiles/PROFILE/functions.json`.
"""

import json
import sys
from pathlib import Path

from verlc.core.files import write_text
from verlc.upstream.extract.functions import describe_functions
from verlc.upstream.profiles import load_profile
from verlc.upstream.profiles.functions import text_digest


def main(profile_id: str, tree: str) -> None:
    profile = load_profile(profile_id)
    contents = {file: Path(tree, file).read_bytes() for file in profile.facts("syntax")}
    index = {file: {"": text_digest(text), **describe_functions(text, profile)} for file, text in contents.items()}
    write_text(profile.folder / "functions.json", json.dumps(index, indent=0, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
