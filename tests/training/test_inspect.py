"""`verlc inspect` on finished, live and damaged runs."""

import json
import shutil
from pathlib import Path

import pytest

from training.workspace import Run

LOGS = ["trajectories", "rewards", "advantages", "metrics", "events"]


@pytest.fixture
def run(finished_run, tmp_path):
    return Run(Path(shutil.copytree(finished_run.folder, tmp_path / "runs" / "r")))


def rewrite_manifest(run, **changes):
    (run.folder / "manifest.json").write_text(json.dumps({**run.manifest, **changes}))


def rewrite_lines(run, log, change):
    path = run.folder / f"{log}.jsonl"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def test_a_finished_run(verlc, run):
    summary = json.loads(verlc("inspect", "runs/r", "--json").stdout)
    counts = {"iterations": 2, "trajectories": 18, "actor_updates": 4, "critic_updates": 0}
    assert summary["planned"] == {"prompts": 6, **counts}
    assert {name: summary[name] for name in counts} == counts
    assert (summary["status"], summary["weights"]) == ("completed", "runs/r/checkpoints/final")
    for field, metric in {"reward": "critic/score/mean", "loss": "actor/loss", "kl": "actor/kl_loss"}.items():
        assert [entry[field] for entry in summary["history"]] == run.metric(metric)
    rows = [line.split() for line in verlc("inspect", "r").stdout.splitlines()]
    assert ["trajectories", "18", "18"] in rows
    assert rows[-1][:2] == ["2", f"{run.metric('critic/score/mean')[1]:.4g}"]


def test_a_live_run_is_counted_up_to_its_unfinished_lines(verlc, run):
    rewrite_manifest(run, status="running")
    shutil.rmtree(run.final)
    for log in LOGS:
        rewrite_lines(run, log, lambda lines: [*lines[:-1], lines[-1][:20]])
    summary = json.loads(verlc("inspect", "runs/r", "--json").stdout)
    assert [summary[name] for name in ("status", "trajectories", "iterations", "weights")] == ["running", 17, 1, None]


@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [lines[0][:20] + "\n", *lines[1:]], ", line 1 is corrupt: it is not valid JSON"),
        (lambda lines: [*lines[:-1], lines[-1][:20]], "is corrupt: it is not valid JSON"),
        (lambda lines: [lines[0], '{"run_format": 1}\n'], ", line 2 is corrupt: `"),
        (lambda lines: ["[]\n"], "has no `run_format`"),
        (lambda lines: [lines[0].replace('"run_format":1', '"run_format":2')], "has run format 2"),
        (lambda lines: lines[:1], "but the run completed with"),
        (lambda lines: [*lines[:2], *lines[1:]], ""),
    ],
    ids=["garbled", "cut", "fields missing", "no object", "newer", "lines lost", "line repeated"],
)
def test_a_damaged_log_is_an_error(verlc, run, log, damage, message):
    rewrite_lines(run, log, damage)
    result = verlc("inspect", "runs/r")
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"runs/r/{log}.jsonl" in result.stderr
    assert message in result.stderr


def test_a_newer_format_and_a_folder_that_is_no_run(verlc, run):
    rewrite_manifest(run, run_format=2, status="paused")
    assert "has run format 2, but this verlc reads up to 1" in verlc("inspect", "runs/r").stderr
    result = verlc("inspect", "runs")
    assert result.exit_code == 2
    assert "runs is not a run" in result.stderr


def test_a_long_history_is_thinned_and_a_failure_stays_text(verlc, run):
    rewrite_manifest(run, status="failed", failure="bad \x1b[2J reward")
    record = run.log("metrics")[0]
    rewrite_lines(run, "metrics", lambda _: [json.dumps({**record, "iteration": n}) + "\n" for n in range(1, 101)])
    lines = verlc("inspect", "runs/r").stdout.splitlines()
    assert r"cause       bad \x1b[2J reward" in lines
    assert lines[-2].startswith("100 ")
    assert lines[-1].startswith("30 of 100 iterations")
