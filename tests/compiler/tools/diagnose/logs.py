"""Pieces of logs, in the forms that Ray, Python and the trainers give them."""

import json
import pprint

from verlc.lint.job import load_job

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB. GPU 0 has a total capacity of 79.1 GiB"
TIMEOUT = "[rank1]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:632] [Rank 1] Watchdog caught collective operation timeout: W"
DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
VERL_JOB = [
    "actor_rollout_ref.rollout.name=vllm",
    "actor_rollout_ref.rollout.n=4",
    "data.max_prompt_length=1024",
    "data.max_response_length=2048",
    "algorithm.adv_estimator=grpo",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8",
    "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16",
    "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=32",
]
DYNAMIC = ["actor_rollout_ref.actor.use_dynamic_bsz=true"]
EASYR1_JOB = ["worker.rollout.n=4", "data.max_prompt_length=1024", "data.max_response_length=2048"]


def trace(message, *frames, statement="go_on()"):
    """A traceback through `frames`, each `FUNCTION` or `PATH:FUNCTION`."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        path, _, function = frame.rpartition(":")
        lines += [f'  File "/env/{path or "lib/code.py"}", line 7, in {function}', f"    {statement}", "    ^^^^^^^"]
    return "\n".join([*lines, message])


def from_actor(text, pid=41, name="WorkerDict"):
    return "\n".join(f"\x1b[36m({name} pid={pid}, ip=10.0.0.2)\x1b[0m {line}" for line in text.splitlines())


def step(number):
    return from_actor(f"step:{number} - actor/entropy:0.4 - critic/score/mean:0.2", 7, "TaskRunner")


def printed_config(profile, words):
    tree = load_job(None, words, profile=profile).only_config().tree
    text = pprint.pformat(tree) if profile.startswith("verl") else json.dumps(tree, indent=2)
    return from_actor(text, 7, "TaskRunner")
