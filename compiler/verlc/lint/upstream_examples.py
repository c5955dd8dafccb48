"""Recognising upstream's own examples, which a project inherits and does not maintain."""

import hashlib
import os
from functools import cache
from pathlib import Path

from verlc.core.files import bundled, read_bundled
from verlc.frontend.project import Project
from verlc.lint.job import Job
from verlc.upstream.profiles.tree import is_tree

HISTORY = bundled("corpus") / "history.txt"
"""Git's short ids for every version of upstream's scripts and configs. `scripts/upstream_history.py` writes it."""
ID_LENGTH = 12


def came_with_a_fork(path: str) -> bool:
    """Whether a file is unchanged from some commit of upstream, and lies in a checkout that holds the package.

    Few forks start from a release, so the releases' own hashes would miss most of these.
    """
    if not any(map(is_tree, Project.around(path).folders)):
        return False
    try:
        content = Path(path).read_bytes() if os.path.getsize(path) < 1 << 20 else b""  # noqa: PTH202
    except OSError:
        return False
    name = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
    return bool(content) and name[:ID_LENGTH] in _history()


def is_the_releases_own(job: Job) -> bool:
    """An example of another release is the user's own choice, and may well fail on this one."""
    if not (job.source and job.choices):
        return False
    choice = job.choices[0]
    digest = hashlib.sha256(job.source.text.encode("utf-8", "surrogateescape")).hexdigest()
    return any(digest in _examples_of(release) for release in choice.releases)


@cache
def _history() -> frozenset[str]:
    return frozenset(HISTORY.read_text("ascii").split())


@cache
def _examples_of(release: str) -> frozenset[str]:
    """Not the recipes, which have a repository of their own that maintains them."""
    manifest = bundled("corpus") / f"{release}.json"
    examples = read_bundled(manifest)["examples"] if manifest.exists() else ()
    return frozenset(each["sha256"] for each in examples if not each["path"].startswith("recipe/"))
