"""The ecosystem benchmark, on a repository of the test's own."""

import subprocess
import sys
from pathlib import Path

from benchmarks.ecosystem import __main__ as ecosystem
from benchmarks.ecosystem.findings import read_labels
from tests.compiler.cli.jobs import write_script
from verlc.core.files import parse_toml


def test_every_recorded_finding_has_a_verdict_and_a_listed_repository():
    labels = read_labels(ecosystem.HERE / "findings.csv")
    assert {each.repository for each in labels} <= parse_toml((ecosystem.HERE / "repositories.toml").read_text()).keys()
    assert all(label.verdict and label.reason for label in labels.values())


def test_it_shows_what_came_and_went_and_keeps_verdicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ecosystem, "HERE", tmp_path)
    write_script("trainer.nnode=2", "data.sed=1", name="lab+jobs/run.sh", before="# verlc: profile=verl-0.9.0")
    git = ["git", "-C", "lab+jobs", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output([*git, *words], text=True).strip()
    Path("repositories.toml").write_text(f'"lab/jobs" = "{commit}"\n')
    Path("findings.csv").write_text(
        "header\nlab/jobs,run.sh,7,unknown-key,trainer.nnode,error,true,typo\nlab/jobs,run.sh,3,dead-key,a,warning,false,x\n"
    )

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["ecosystem", ".", *words])
        return ecosystem.main(), capsys.readouterr().out

    status, shown = run()
    assert status == 1
    assert "+ lab/jobs run.sh:8 error[unknown-key]" in shown
    assert "- lab/jobs run.sh:3 warning[dead-key] a (false)" in shown
    assert "errors: 1 true, 0 worthless, 0 false (100.0% true), and 1 not judged" in shown
    assert run("--update")[0] == 0
    assert [label.verdict for label in read_labels(Path("findings.csv")).values()] == ["true", ""]
