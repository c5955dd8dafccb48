"""Small sound jobs, and what the rules on ignored keys say once words are added to them."""

from pathlib import Path

from verlc.lint.job import load_job
from verlc.upstream.profiles import profile_ids

CODES = {
    "dead-key",
    "overwritten-key",
    "shadowed-key",
    "inactive-key",
    "silent-fallback",
    "repeated-key",
    "unread-key",
    "misshapen-key",
}
A, M, R = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))
VERL, EASYR1 = sorted(profile_ids("verl")), sorted(profile_ids("easyr1"))
BASE = {
    "verl": [
        "algorithm.adv_estimator=grpo",
        f"{R}.name=vllm",
        f"{R}.n=4",
        f"{A}.ppo_micro_batch_size_per_gpu=2",
        f"{R}.log_prob_micro_batch_size_per_gpu=2",
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=2",
    ],
    "easyr1": ["worker.rollout.n=4"],
}


def between(first, last="0.9.1"):
    return [name for name in VERL if first <= name.removeprefix("verl-") <= last]


def ours(job):
    return [found for found in job.diagnostics if found.code in CODES]


def findings(profile, *words, module=None):
    base = BASE["easyr1" if profile.startswith("easyr1") else "verl"]
    job = load_job(None, sorted([*base, *words], key=lambda word: word[0] != "-"), profile=profile, module=module)
    assert not job.load_errors, (profile, job.load_errors)
    return ours(job)


def verdicts(found):
    return [(each.code, each.severity, each.keys[0]) for each in found]


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def in_file(name, text, profile="verl-0.9.0"):
    write(".", {name: text})
    return ours(load_job(name, profile=profile))


def command(*words, module="verl.trainer.main_ppo"):
    return " \\\n  ".join([f"python3 -m {module}", *BASE["verl"], *words]) + "\n"
