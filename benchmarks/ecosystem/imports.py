"""Imports each job that passes `verlc lint .` in public repositories, and counts the reasons where there is no recipe.

    python -m benchmarks.ecosystem.imports FOLDER [NAME ...]

A job is one launch of an RL trainer, in a file that lint finds no error in. Each repository's own top folder is the
working directory. None of its code is run, and no recipe is written.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.ecosystem.__main__ import HERE, checkout
from verlc.core.diagnostics import errors_in
from verlc.core.files import parse_toml
from verlc.lint.job import load_job
from verlc.lint.runner import Selection, lint_inputs
from verlc.tools.importing.job import import_job, is_other_program

RECIPES = ("ready", "needs-input")


class Outcome(NamedTuple):
    repository: str
    file: str
    launch: int
    profile: str
    module: str
    status: str
    obstacles: dict[str, list[str]]
    """By reason, what the import says of each key or piece of code."""


def outcomes_in(name: str) -> Iterator[Outcome]:
    """Of the repository in the working directory."""
    for whole, findings in lint_inputs(["."], load_job, Selection()).selected:
        if errors_in(findings):
            continue
        for number, target in enumerate(whole.targets, 1):
            if not target.config or is_other_program(whole, target):
                continue
            result = import_job(whole if len(whole.targets) == 1 else load_job(whole.input, launch_number=number))
            obstacles: dict[str, list[str]] = {}
            for entry in (entry for entry in result.fields if entry.kind == "unsupported"):
                reason = entry.verdict.feature or "a value with no meaning"
                obstacles.setdefault(reason, []).append(f"{entry.key}={entry.value}: {entry.reason}")
            if result.status == "invalid" and not obstacles:
                obstacles["a config that is in doubt"] = [found.message for found in errors_in(result.diagnostics)]
            place = name, str(whole.input), number, target.config.profile.id, target.launch.module
            yield Outcome(*place, result.status, obstacles)


def _survey(name: str, path: Path) -> list[Outcome]:
    """Runs in a process of its own. No variable leads to an installed verl, or to this machine's models and data."""
    os.chdir(path)
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        os.environ.clear()
        os.environ.update(environment)
        return list(outcomes_in(name))


def reasons(outcomes: list[Outcome]) -> Iterator[str]:
    """A job may have several reasons, so each also shows the jobs that have no other."""
    refused = [each for each in outcomes if each.status not in RECIPES]
    yield "| Reason | Jobs | With no other reason | Repositories |\n|---|--:|--:|--:|"
    for reason, count in Counter(reason for each in refused for reason in each.obstacles).most_common():
        having = [each for each in refused if reason in each.obstacles]
        alone, repositories = sum(len(each.obstacles) == 1 for each in having), {each.repository for each in having}
        yield f"| {reason} | {count} | {alone} | {len(repositories)} |"


def _row(name: str, outcomes: list[Outcome]) -> str:
    statuses = Counter(each.status for each in outcomes)
    counts = [len(outcomes), *(statuses[status] for status in RECIPES), statuses["unsupported"] + statuses["invalid"]]
    return f"| {name} | {' | '.join(map(str, counts))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the repositories whose names contain one of these")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep each job's outcome, as JSON")
    options = parser.parse_args()
    listed = parse_toml((HERE / "repositories.toml").read_text())
    if not (names := [name for name in listed if any(part in name for part in options.names or [""])]):
        parser.error("no repository has such a name")

    print("| Repository | Jobs | Ready | Needs input | No recipe |\n|---|" + "--:|" * 4)
    outcomes: list[Outcome] = []
    for name in names:
        with ProcessPoolExecutor(1) as process:
            found = process.submit(_survey, name, checkout(options.folder.absolute(), name, listed[name])).result()
        outcomes += found
        print(_row(name, found), flush=True)
    print(_row("All", outcomes), "", *reasons(outcomes), sep="\n")
    imported = sum(each.status in RECIPES for each in outcomes)
    print(f"\n{imported} of {len(outcomes)} jobs import to a recipe ({imported / max(1, len(outcomes)):.1%})")
    if options.save:
        options.save.write_text(json.dumps([each._asdict() for each in outcomes], indent=1))


if __name__ == "__main__":
    main()
