"""Checkpoints, and resuming from them to the very same bytes."""

import hashlib
import json
import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from tests.runtime.workspace import verl_row, write_jsonl
from verlc.recipe.dump import dump_recipe
from verlc.recipe.load import load_recipe
from verlc_runtime.learner.worker import Worker
from verlc_runtime.runs.store import RunStore

SAVING = ("checkpoints.every=1", "schedule.epochs=2")
JOBS = {
    "grpo": ("model.lora={rank: 2, alpha: 4}", "optimizer.lr_schedule=cosine", "schedule.shuffle_updates=true"),
    "ppo": (
        "advantage.estimator=gae",
        "schedule.frozen_iterations=1",
        "kl.in_reward={coef: 0.2, estimator: k1, adaptive: {target: 0.05, horizon: 20}}",
        "validation={data: [rows.jsonl], every: 1, temperature: 1}",
    ),
    "filtered": ("reward.function=noisy.py:f", "filter={keep: mean-between, low: 0.4, high: 0.9}"),
}
SIGNALLING = """
import os, signal
calls = []
def f(solution_str, **rest):
    calls.append(1)
    if len(calls) == 13 and os.environ.pop("STOP", None):
        os.kill(os.getpid(), signal.SIGTERM)
    return len(solution_str)
"""


def resume(verlc, *words):
    result = verlc("train", *words)
    assert result.exit_code == 0, result.stderr
    return result


def flip(path, place=-9):
    data = bytearray(Path(path).read_bytes())
    data[place] ^= 1
    Path(path).write_bytes(data)


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def run(workspace):
    assert workspace.invoke(*SAVING, options=["--run-id", "r"]).exit_code == 0
    return workspace.run("r")


@pytest.mark.parametrize("job", JOBS)
def test_a_replay_from_any_checkpoint_gives_the_same_bytes(workspace, verlc, job):
    Path("noisy.py").write_text("import random\ndef f(**given):\n    return random.random()")
    run = workspace.train(*SAVING, *JOBS[job])
    outcome, checkpoints = run.outcome(), names(run.final.parent)
    assert len(checkpoints) == 5
    for number, name in enumerate(checkpoints[1:], start=1):
        resume(verlc, "--resume-from", run.final.parent / name)
        assert (run.outcome(), names(run.final.parent)) == (outcome, checkpoints)
        tail = run.folder / "recovery-tails" / f"{number:03}"
        assert [name for name in names(tail) if "." not in name] == ["final", *checkpoints[number + 1 :]]


def test_what_a_replay_displaces_is_kept_whole(verlc, run):
    before = (run.folder / "trajectories.jsonl").read_bytes()
    resume(verlc, "--resume-from", "runs/r/checkpoints/step-000002")
    assert before.endswith(tail := (run.folder / "recovery-tails/001/trajectories.jsonl").read_bytes())
    assert tail.count(b"\n") == 27
    assert json.loads(verlc("inspect", "r", "--json").stdout)["actor_updates"] == 8


def test_a_checkpoint_is_checksummed_safetensors_and_json(run):
    folder = run.final.parent / "step-000004"
    listed = json.loads((folder / "checkpoint.json").read_text())["files"]
    assert list(listed) == ["position.json", "state/actor/rank-00000.safetensors"]
    assert all(hashlib.sha256((folder / name).read_bytes()).hexdigest() == it["sha256"] for name, it in listed.items())


def test_retention(workspace):
    def kept(*settings):
        return names(workspace.train(*SAVING, *settings).final.parent)

    assert kept("checkpoints.keep=2") == ["final", "step-000006", "step-000008"]
    assert kept("checkpoints.every=3") == ["final", "step-000006"]


@pytest.mark.parametrize("moment", ["scoring", "updating"])
def test_sigterm_saves_and_the_resume_ends_where_an_unbroken_run_does(workspace, verlc, monkeypatch, moment):
    Path("stop.py").write_text(SIGNALLING)
    job = ("reward.function=stop.py:f", "schedule.epochs=2")
    expected = workspace.train(*job).outcome()
    with monkeypatch.context() as patch:
        update = Worker.update
        if moment == "scoring":
            patch.setenv("STOP", "1")
        else:
            patch.setattr(Worker, "update", lambda *given: patch.undo() or os.kill(os.getpid(), 15) or update(*given))
        result = workspace.invoke(*job, options=["--run-id", "r"])
    assert (result.exit_code, names("runs/r/checkpoints")) == (128 + signal.SIGTERM, ["step-000002"])
    assert "verlc train --resume runs/r" in result.stderr
    resume(verlc, "--resume", "r")
    assert workspace.run("r").outcome() == expected


def test_a_finished_run_is_left_alone(verlc, run):
    before = run.log("events")
    assert "has already finished" in resume(verlc, "--resume", "runs/r").stderr
    assert run.log("events") == before


@pytest.mark.parametrize(
    "file", ["checkpoint.json", "position.json", "state/actor/rank-00000.safetensors", "../../rewards.jsonl"]
)
def test_a_damaged_checkpoint_is_passed_over_or_refused_by_name(verlc, run, file):
    outcome = run.outcome()
    shutil.rmtree(run.final)
    flip(run.final.parent / "step-000008" / file, -30)
    refused = verlc("train", "--resume-from", "runs/r/checkpoints/step-000008")
    assert (refused.exit_code, "runs/r/checkpoints/step-000008" in refused.stderr) == (1, True)
    result = resume(verlc, "--resume", "runs/r")
    assert "passing over a checkpoint" in result.stderr
    assert "resuming from runs/r/checkpoints/step-000006" in result.stderr
    assert run.outcome() == outcome


def test_a_run_with_no_sound_checkpoint_does_not_start_over(verlc, run):
    flip(run.folder / "trajectories.jsonl", 40)
    assert "has no sound checkpoint" in verlc("train", "--resume", "runs/r").stderr
    assert run.manifest["status"] == "completed"


def test_a_newer_checkpoint_is_refused(verlc, run):
    (run.final / "checkpoint.json").write_text('{"run_format": 2}')
    assert "has run format 2" in verlc("train", "--resume", "runs/r").stderr


def test_changes_are_refused_with_the_difference(workspace, verlc, run):
    replay, before = ("--resume-from", "runs/r/checkpoints/step-000002"), run.log("events")
    assert "optimizer.lr: was 0.02, is now 0.5" in verlc("train", *replay, "--lr", 0.5).stderr
    assert "schedule.epochs: was 2, is now 1" in verlc("train", "recipe.yaml", *replay).stderr
    write_jsonl("rows.jsonl", [verl_row("say a")] * 7)
    message = verlc("train", *replay).stderr
    assert all(part in message for part in ("its data has changed", "sha256.rows.jsonl: was", "rows: was 6, is now 7"))
    assert run.log("events") == before


def test_the_placement_and_the_reward_file_may_change(verlc, run):
    Path("reward.py").write_text(Path("reward.py").read_text() + "# mended\n")
    words = ("--resume-from", "runs/r/checkpoints/step-000002", "--set", "placement.micro_batch_tokens=9")
    assert "the reward has changed since the run began" in resume(verlc, *words).stderr
    resume(verlc, *words[:2])
    (resumed,) = [event for event in run.log("events") if event["event"] == "run_resumed"]
    assert resumed["details"]["placement"]["micro_batch_tokens"] == 9


def test_a_secret_is_never_stored_and_is_given_again_to_resume(workspace, verlc):
    Path("judge.py").write_text("def f(solution_str, api_key, **rest):\n    return len(solution_str) + len(api_key)")
    key, rotated = (f"reward.kwargs.api_key={letter * 3}9Zk41Lm0Qx7Tb2Vn8Rc" for letter in "pq")
    run = workspace.train(*SAVING, "reward.function=judge.py:f", key)
    replay = ("--resume-from", run.final.parent / "step-000002")
    refused = verlc("train", *replay)
    assert (refused.exit_code, "reward.kwargs" in refused.stderr) == (1, True)
    resume(verlc, *replay, "--set", rotated)
    assert not [file for file in run.folder.rglob("*.*") if b"9Zk41Lm0" in file.read_bytes()]


def test_the_flags_replace_what_would_undo_them(workspace, verlc):
    settings = ("reward.model.path=judge", "advantage.estimator=gae", f"critic.path={workspace.model}")
    Path("own.yaml").write_text(dump_recipe(load_recipe("recipe.yaml", settings)))
    recipe = json.loads(verlc("train", "own.yaml", "--model=o/m", "--reward=math", "--dry-run", "--json").stdout)[
        "recipe"
    ]
    assert (recipe["reward"]["model"], recipe["critic"]["path"]) == (None, None)


def test_a_second_writer_is_kept_out(verlc, run):
    with closing(RunStore(run.folder)):
        assert "another process is training runs/r" in verlc("train", "--resume", "runs/r").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--resume", "nowhere"], "nowhere is not a run"),
        (["--resume-from", "runs/r"], "is not one of a run's checkpoints"),
        (["--resume", "r", "--run-id", "s"], "name different runs"),
    ],
)
def test_wrong_usage(verlc, run, words, message):
    result = verlc("train", *words)
    assert (result.exit_code, message in result.stderr) == (2, True)
