"""Runs `verlc lint .` in public repositories, and shows how the findings differ from the recorded ones.

    python -m benchmarks.ecosystem FOLDER [NAME ...] [--update]

A repository that FOLDER lacks is fetched from GitHub into FOLDER/OWNER+NAME, without its submodules. None of its code
is run. The exit status is 1 if a finding has come or gone, or if lint could not finish.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.ecosystem.findings import Label, changes, findings_in, read_labels, share_true, write_labels
from verlc.core.files import parse_toml

HERE = Path(__file__).parent
EXTENTS = ("checked", "partly_checked", "not_checked")


class Run(NamedTuple):
    report: dict[str, Any]
    finished: bool
    seconds: float
    """Of CPU time, which other work on the machine changes least."""


def checkout(folder: Path, name: str, commit: str) -> Path:
    path = folder / name.replace("/", "+")
    git = ["git", "-C", str(path)]
    if not (path / ".git" / "index").exists():
        subprocess.run(["git", "init", "--quiet", str(path)], check=True)
        subprocess.run([*git, "fetch", "--quiet", "--depth=1", f"https://github.com/{name}", commit], check=True)
        subprocess.run(
            [*git, "checkout", "--quiet", commit], check=True, env={**os.environ, "GIT_LFS_SKIP_SMUDGE": "1"}
        )
    if subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip() != commit:
        raise SystemExit(f"{path} is not at {commit}; delete it to fetch it again")
    return path


def lint(path: Path, verlc: str) -> Run:
    """Cold: with an empty cache, so a fork's source is read anew. No variable leads to an installed verl."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as home:
        command, environment = [verlc, "lint", ".", "--json"], {"HOME": home, "PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=path, env=environment, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = done.returncode in (0, 1) and bool(done.stdout)
    if not finished:
        print(f"{path.name} ended with status {done.returncode}:\n{done.stderr}", file=sys.stderr)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Run(json.loads(done.stdout or "{}"), finished, seconds)


def figures(name: str, report: dict[str, Any]) -> list[int]:
    coverage, severities = report.get("coverage", {}), Counter(each.severity for each in findings_in(name, report))
    launches = [coverage.get(extent, 0) for extent in EXTENTS]
    return [*launches, len(coverage.get("upstream_examples", ())), severities["error"], severities["warning"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the repositories whose names contain one of these")
    parser.add_argument("--update", action="store_true", help="record the findings; the new ones have no verdict")
    parser.add_argument("--verlc", default=str(Path(sys.executable).with_name("verlc")), help="another build to run")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each repository's JSON report")
    options = parser.parse_args()
    listed = parse_toml((HERE / "repositories.toml").read_text())
    if not (names := [name for name in listed if any(part in name for part in options.names or [""])]):
        parser.error("no repository has such a name")

    print(
        "| Repository | Checked | Partly | Not checked | Left out | Errors | Warnings | Seconds |\n|---|" + "--:|" * 7
    )
    runs = {}
    for name in names:
        path = checkout(options.folder, name, listed[name])
        run = runs[name] = lint(path, options.verlc)
        print(f"| {name} | {' | '.join(map(str, figures(name, run.report)))} | {run.seconds:.1f} |", flush=True)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{path.name}.json").write_text(json.dumps(run.report, indent=1))
    totals = list(map(sum, zip(*(figures(name, run.report) for name, run in runs.items()), strict=True)))
    print(f"| All | {' | '.join(map(str, totals))} | {sum(run.seconds for run in runs.values()):.1f} |\n")

    labels = read_labels(HERE / "findings.csv")
    found = {each: text for name, run in runs.items() for each, text in findings_in(name, run.report).items()}
    changed = list(changes({each: label for each, label in labels.items() if each.repository in runs}, found))
    print(*changed or ["The findings are as recorded."], sep="\n")
    print(f"\nlaunches: {totals[0] / max(1, sum(totals[:3])):.1%} checked")
    print(*(share_true(severity, found, labels) for severity in ("error", "warning")), sep="\n")
    if not all(run.finished for run in runs.values()):
        return 1
    if options.update:
        others = {each: label for each, label in labels.items() if each.repository not in runs}
        write_labels(HERE / "findings.csv", others | {each: labels.get(each, Label()) for each in found})
    return int(bool(changed) and not options.update)


if __name__ == "__main__":
    sys.exit(main())
