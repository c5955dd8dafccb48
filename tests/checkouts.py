"""Upstream's repositories, for the slow suite."""

import subprocess
import tempfile
from pathlib import Path

from tests import ROOT
from verlc.upstream.profiles import load_profile

CHECKOUTS = ROOT / ".pytest_cache/checkouts"


def checkout(profile):
    """The repository at a profile's commit, fetched on first use. Tests share it, so none may write to it."""
    identity = load_profile(profile).identity
    folder = CHECKOUTS / identity["commit"]
    if not folder.exists():
        CHECKOUTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CHECKOUTS) as scratch:
            fetched = Path(scratch, "tree")
            subprocess.run(["git", "init", "--quiet", fetched], check=True)
            for words in (
                ["fetch", "--depth=1", identity["repository"], identity["commit"]],
                ["checkout", "FETCH_HEAD"],
            ):
                subprocess.run(["git", *words, "--quiet"], cwd=fetched, check=True)
            fetched.rename(folder)
    return folder
