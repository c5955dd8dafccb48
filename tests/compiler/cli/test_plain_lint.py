"""The shortcut that commit hooks take must not differ from the full command."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo actor_rollout_ref.rollout.name=vllm \\
    actor_rollout_ref.actor.use_dynamic_bsz=true data.train_batch_size=${BATCH:-1024} actor_rollout_ref.rollout.n=4 {}
"""
FILES = {"clean.sh": "", "warns.sh": "actor_rollout_ref.actor.grad_clip=0.5", "fails.sh": "trainer.nnode=1"}


@pytest.fixture
def lint(verlc):
    for name, word in FILES.items():
        Path(name).write_text(SCRIPT.replace("{}", word))
    Path("binary.sh").write_bytes(b"\0")

    def run(*words):
        command = [sys.executable, "-X", "importtime", "-m", "verlc", "lint", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False), verlc("lint", *words)

    return run


@pytest.mark.parametrize(
    ("words", "is_plain"),
    [
        ("clean.sh --profile verl-0.9.0", True),
        ("--strict warns.sh --profile verl-0.9.0", True),
        ("--env BATCH=3 clean.sh", True),
        ("--only-jobs fails.sh clean.sh", True),
        ("clean.sh binary.sh", False),
        ("clean.sh --env 1=2", False),
        ("clean.sh --profile verl-9", False),
        ("absent.sh", False),
    ],
)
def test_both_ways_give_the_same_report(lint, words, is_plain):
    process, full = lint(*words.split())
    assert (process.returncode, process.stdout) == (full.exit_code, full.stdout)
    assert ("verlc.cli.main" not in process.stderr) == is_plain
