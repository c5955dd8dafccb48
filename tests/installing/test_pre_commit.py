"""The hook, installed by real pre-commit from this repository's last commit."""

import os
import subprocess
import sys
from pathlib import Path

from tests import ROOT
from tests.compiler.cli.jobs import write_script


def test_the_hook_stops_a_fault_and_fixes_it_when_asked(tmp_path, monkeypatch):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    subprocess.run(["git", "init", "--quiet"], check=True)
    write_script("+trainer.nnodes=1", before="# verlc: profile=verl-0.9.0")
    Path("clean.sh").write_text("rm -r outputs\n")
    Path("compose.yaml").write_text("services: {}\n")

    def run_hook(*arguments):
        hook = f"{{id: verlc, args: [{', '.join(arguments)}]}}"
        Path(".pre-commit-config.yaml").write_text(
            f"repos: [{{repo: '{ROOT.as_uri()}', rev: '{commit}', hooks: [{hook}]}}]\n"
        )
        subprocess.run(["git", "add", "."], check=True)
        command = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
        environment = {**os.environ, "PRE_COMMIT_HOME": str(tmp_path / "cache")}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    failed = run_hook()
    assert (failed.returncode, "Found 1 error" in failed.stdout) == (1, True), failed.stdout
    assert "files were modified" in run_hook("--fix").stdout
    assert run_hook().returncode == 0
