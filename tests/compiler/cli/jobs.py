"""Small sound jobs for the tests to spoil."""

import json
from pathlib import Path

VERL_WORDS = [
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.rollout.n=4",
    "actor_rollout_ref.actor.use_dynamic_bsz=True",
]


def write_script(*words, before="", name="run.sh", module="verl.trainer.main_ppo", base=VERL_WORDS):
    """`before` is on line 1 and the command starts on line 2, with one word a line."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{before}\n" + " \\\n  ".join([f"python3 -m {module}", *base, *words, '"$@"']) + "\n")
    return name


def answer(result):
    return json.loads(result.stdout)


def codes(result):
    return [found["code"] for found in answer(result)["diagnostics"]]
