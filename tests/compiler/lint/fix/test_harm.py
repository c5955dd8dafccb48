"""What `--fix` must leave alone."""

import subprocess
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer

GO = " ".join(["python3 -m verl.trainer.main_ppo", *VERL_WORDS])
LINT = ("lint", "--profile", "verl-0.9.0")
DEAD = "actor_rollout_ref.rollout.over_sample_rate"
OLD, NEW = "actor_rollout_ref.actor.grad_clip", "actor_rollout_ref.actor.optim.clip_grad"


def written(text, name="run.sh"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text.replace("GO", GO))
    return Path(name).read_text()


def kinds(verlc, *options):
    return [found["fix"] for found in answer(verlc(*LINT, "--json", *options))["diagnostics"]]


@pytest.mark.parametrize(
    "script",
    [
        f"GO {DEAD}=${{R:=0}} trainer.experiment_name=r$R",
        f"for o in {DEAD}=0 trainer.nnodes=1; do GO $o; done",
        "for m in dp megatron; do GO model_engine=$m +actor_rollout_ref.actor.megatron.seed=1; done",
        "GO data.train_files=['a, b', 'c']",
    ],
)
def test_a_fix_that_would_change_something_else_is_not_made(verlc, script):
    text = written(script)
    assert kinds(verlc, "run.sh")
    verlc(*LINT, "--fix", "-v", "--unsafe-fixes", "--ignore", "unknown-field", "run.sh")
    assert Path("run.sh").read_text() == text


def test_a_refused_fix_does_not_hold_up_the_others(verlc):
    text = written(f"for o in {DEAD}=0 trainer.nnodes=1; do GO $o +trainer.test_freq=1 {OLD}=2; done")
    verlc(*LINT, "--fix", "-v", "run.sh")
    assert Path("run.sh").read_text() == text.replace("+trainer", "trainer").replace(OLD, NEW)


def test_a_hash_in_quotes_is_no_comment(verlc):
    written("GO \\\n  \"trainer.experiment_name='a #b'\" \\ # why\n  trainer.test_freq=3\n")
    verlc(*LINT, "--fix", "--select", "broken-continuation", "run.sh")
    words = subprocess.check_output(["bash", "-c", 'python3() { printf "%s\\n" "$@"; }; source run.sh'], text=True)
    assert words.splitlines()[-2:] == ["trainer.experiment_name='a #b'", "trainer.test_freq=3"]


def test_advice_is_fixed_only_when_it_is_shown(verlc):
    text = written(f"GO {DEAD}=0")
    verlc(*LINT, "--fix", "run.sh")
    assert Path("run.sh").read_text() == text
    verlc(*LINT, "--fix", "--verbose", "run.sh")
    assert Path("run.sh").read_text() == GO


def test_json_says_what_kind_of_fix_there_is(verlc):
    written(f"GO +trainer.nnodes=1 {DEAD}=${{R:-0}} trainer.qqqqqq=1")
    assert kinds(verlc, "run.sh") == ["safe", "unsafe", None]


def test_a_shared_file_needs_unsafe_fixes_and_one_outside_the_project_is_left(verlc, monkeypatch):
    written("A=(+trainer.nnodes=1)", "project/own.sh")
    outside = written("B=(+trainer.test_freq=1)", "team/common.sh")
    written("source ./own.sh\nsource ../team/common.sh\nGO ${A[@]} ${B[@]}", "project/run.sh")
    Path("project/.git").mkdir()
    monkeypatch.chdir("project")
    assert set(kinds(verlc, "run.sh")) == {"unsafe", None}
    verlc(*LINT, "--fix", "--unsafe-fixes", "run.sh")
    assert (Path("own.sh").read_text(), Path("../team/common.sh").read_text()) == ("A=(trainer.nnodes=1)", outside)


def test_a_read_only_file_stops_all_writing(verlc):
    texts = [written("GO +trainer.nnodes=1", name) for name in ("a.sh", "b.sh")]
    Path("b.sh").chmod(0o444)
    result = verlc(*LINT, "--fix", "a.sh", "b.sh")
    assert (result.exit_code, "b.sh is read-only" in result.stderr) == (2, True)
    assert [Path(name).read_text() for name in ("a.sh", "b.sh")] == texts


def test_a_rename_does_not_override_what_another_branch_sets(verlc):
    text = written(f'if [ "$M" = a ]; then X=({NEW}=0.5); else X=(); fi\nGO "${{X[@]}}" {OLD}=2.0')
    verlc(*LINT, "--fix", "run.sh")
    assert Path("run.sh").read_text() == text


def test_a_diff_hides_a_secret_that_only_another_file_names(verlc):
    secret = "3f9a1c77be" * 4
    written(f"WANDB_API_KEY={secret}", ".env")
    written(f"source ./.env\nGO +trainer.nnodes=1 trainer.experiment_name={secret}")
    diff = verlc(*LINT, "--diff", "run.sh").stdout
    assert f"trainer.experiment_name={'*' * 40}" in diff
    assert secret not in diff
