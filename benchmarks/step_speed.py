"""One RL step in verlc and in TRL's GRPOTrainer, in turn, on the same model, data, token counts and threads.

    pip install -r benchmarks/requirements.txt
    python benchmarks/step_speed.py [A B C A10]

Each trainer runs in a process of its own, and its last step is reported. The exit status is 1 below the floor on A.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from verlc_runtime.environment import limit_spinning

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = 8
FLOOR_SPEED, FLOOR_MEMORY = 3.0, 0.4
WORDS = "the old road runs past a farm and down to one small town by an open sea".split()  # noqa: SIM905
KERNELS = dict.fromkeys(["mm", "addmm", "addmm_"], "matrix multiplication")
KERNELS["_scaled_dot_product_flash_attention_for_cpu"] = "attention"


class Workload(NamedTuple):
    prompt_tokens: int
    response_tokens: int
    prompts: int = 4
    lora: bool = True
    kl: float = 0.0
    goal: float | None = None
    """How many times TRL's speed. Without one, TRL does not run."""


WORKLOADS = {
    "A": Workload(128, 32, goal=5),
    "B": Workload(32, 256, goal=1.5),
    "C": Workload(128, 32, lora=False, kl=0.01, goal=2),
    "A10": Workload(128, 32, prompts=40),
}


def score(solution_str, **rest):
    """It differs between nearly any two responses, so that no group can be skipped."""
    return zlib.crc32(solution_str.encode()) / 2**32


def make_prompts(workload, steps):
    from transformers import AutoTokenizer

    tokenizer, rng, chats = AutoTokenizer.from_pretrained(MODEL), random.Random(0), []

    def length(chat):
        return len(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"])

    for _ in range(workload.prompts * steps):
        # Without a system message of ours, the template's own would fill a short prompt.
        chat = [{"role": "system", "content": "Go on."}, {"role": "user", "content": "Once"}]
        while length(chat) < workload.prompt_tokens:
            chat[1]["content"] += " " + rng.choice(WORDS)
        assert length(chat) == workload.prompt_tokens
        chats.append(chat)
    return chats


def run_verlc(workload, steps, micro_batch_tokens):
    from click.testing import CliRunner

    from verlc.cli.main import main

    rows = [
        {"prompt": chat, "data_source": "", "reward_model": {"ground_truth": ""}}
        for chat in make_prompts(workload, steps)
    ]
    Path("rows.json").write_text(json.dumps(rows))
    recipe = {
        "recipe_format": 1,
        "model": {"path": MODEL, "lora": {"rank": 8, "alpha": 16} if workload.lora else None},
        "data": {"train": ["rows.json"]},
        "sampling": {
            "samples_per_prompt": SAMPLES,
            "max_response_tokens": workload.response_tokens,
            "ignore_eos": True,
        },
        "reward": {"function": f"{__file__}:score"},
        "kl": {"in_loss": {"coef": workload.kl, "estimator": "k3"} if workload.kl else None},
        "schedule": {"prompts_per_iteration": workload.prompts, "prompts_per_update": workload.prompts},
        "placement": {"precision": "float32", "micro_batch_tokens": micro_batch_tokens},
    }
    Path("recipe.yaml").write_text(json.dumps(recipe))
    result = CliRunner().invoke(main, ["train", "recipe.yaml", "--run-id", "r"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    metrics = json.loads(Path("runs/r/metrics.jsonl").read_text().splitlines()[-1])["metrics"]
    assert metrics["response_length/min"] == workload.response_tokens
    assert metrics["critic/zero_variance_groups"] == 0
    phases = {"sample": "gen", "reference": "ref", "update": "update_actor", "step": "step"}
    return {name: metrics.get(f"timing_s/{timer}", 0.0) for name, timer in phases.items()}


def run_trl(workload, steps, micro_batch_tokens):
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds = Counter()

    class Clock(TrainerCallback):
        def on_step_begin(self, *given, **named):
            seconds.clear()
            seconds["step"] -= time.perf_counter()

        def on_step_end(self, *given, **named):
            seconds["step"] += time.perf_counter()

    def timed(name, method):
        def call(*given, **named):
            seconds[name] -= time.perf_counter()
            result = method(*given, **named)
            seconds[name] += time.perf_counter()
            return result

        return call

    def reward(completions, completion_ids, **rest):
        assert {len(ids) for ids in completion_ids} == {workload.response_tokens}
        return [score(completion[0]["content"]) for completion in completions]

    config = GRPOConfig(
        output_dir="trl",
        num_generations=SAMPLES,
        per_device_train_batch_size=SAMPLES,
        gradient_accumulation_steps=workload.prompts,
        max_completion_length=workload.response_tokens,
        generation_kwargs={"min_new_tokens": workload.response_tokens},
        max_steps=steps,
        beta=workload.kl,
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        MODEL,
        reward,
        config,
        Dataset.from_dict({"prompt": make_prompts(workload, steps)}),
        callbacks=[Clock()],
        peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear") if workload.lora else None,
    )
    trainer._generate = timed("sample", trainer._generate)
    trainer._generate_and_score_completions = timed("collect", trainer._generate_and_score_completions)
    trainer.train()
    rest = {"reference": seconds["collect"] - seconds["sample"], "update": seconds["step"] - seconds["collect"]}
    return {"sample": seconds["sample"], **rest, "step": seconds["step"]}


def profile_verlc(workload, steps, micro_batch_tokens):
    """The shares of the last step that kernels spend on products with weights, and on attention."""
    from torch.autograd.profiler import profile

    from verlc_runtime.loop import Loop

    iterate, shares = Loop._iterate, {}

    def profiled(loop, position):
        if position.iteration < steps - 1:
            iterate(loop, position)
            return
        with profile(use_kineto=True) as recording:
            started = time.perf_counter()
            iterate(loop, position)
            nanoseconds = 1e9 * (time.perf_counter() - started)
        for event in recording.kineto_results.events():
            if kind := KERNELS.get(event.name().removeprefix("aten::").removesuffix("_backward")):
                shares[kind] = shares.get(kind, 0) + event.duration_ns() / nanoseconds

    Loop._iterate = profiled
    return {**run_verlc(workload, steps, micro_batch_tokens), "shares": shares}


def multiply_ceiling():
    """The best float32 rate, in operations a second, on large square matrices."""
    import torch

    matrix, best = torch.rand(2048, 2048, device="cuda" if torch.cuda.is_available() else "cpu"), float("inf")
    for _ in range(12):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        best = min(best, time.perf_counter() - started)
    return 2 * 2048**3 / best


def needed_operations(workload):
    """Of the weights' multiplications in a step, if each prompt is read once in each phase."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(MODEL)
    attention = 2 * config.head_dim * (config.num_attention_heads + config.num_key_value_heads)
    body = config.num_hidden_layers * config.hidden_size * (attention + 3 * config.intermediate_size)
    read = workload.prompt_tokens + SAMPLES * (workload.response_tokens - 1)
    forward = 2 * (read * body + SAMPLES * workload.response_tokens * config.hidden_size * config.vocab_size)
    passes = 1 + bool(workload.kl) + (2 if workload.lora else 3)
    return workload.prompts * passes * forward


def measure(trainer, name, options):
    words = [sys.executable, __file__, name, "--child", trainer, "--steps", str(options.steps)]
    words += ["--micro-batch-tokens", str(options.micro_batch_tokens)]
    environment = {**os.environ, "OMP_NUM_THREADS": str(options.threads)}
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(words, cwd=scratch, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{trainer} failed on {name}:\n{done.stderr}")
        return json.loads(Path(scratch, "result.json").read_text())


def as_child(options):
    if options.child == "verlc":
        # As `verlc train` does, which here starts only after torch has loaded.
        limit_spinning(starts_workers=False)
    import torch

    run = {"verlc": run_verlc, "TRL": run_trl, "profile": profile_verlc}[options.child]
    result = run(WORKLOADS[options.workloads[0]], options.steps, options.micro_batch_tokens)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    result["memory"] = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host
    Path("result.json").write_text(json.dumps({**result, "ceiling": multiply_ceiling()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--micro-batch-tokens", type=int, default=600, help="verlc's; TRL takes one group at a time")
    parser.add_argument("--without-trl", action="store_true")
    parser.add_argument("--shares", action="store_true", help="instead, profile verlc's last step on a CPU")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return as_child(options)
    if options.shares:
        for name in options.workloads:
            shares = measure("profile", name, options)["shares"]
            print(name, ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items()))
        return 0
    print("         sample  reference  update    step  tokens/s  memory  of ceiling")
    missed = False
    for name in options.workloads:
        workload, results = WORKLOADS[name], {}
        tokens = workload.prompts * SAMPLES * (workload.prompt_tokens + workload.response_tokens)
        for trainer in ["verlc", "TRL"] if workload.goal and not options.without_trl else ["verlc"]:
            it = results[trainer] = measure(trainer, name, options)
            share = needed_operations(workload) / it["step"] / it["ceiling"]
            print(
                f"{name:3} {trainer:5}{it['sample']:6.1f}{it['reference']:11.1f}{it['update']:8.1f}{it['step']:8.1f}"
                f"{tokens / it['step']:9.0f}{it['memory'] / 1e9:6.2f} GB"
                f"{share:5.0%} of {it['ceiling'] / 1e9:.0f} GFLOP/s"
            )
        if "TRL" in results:
            ours, theirs = results.values()
            speed, memory = theirs["step"] / ours["step"], ours["memory"] / theirs["memory"]
            print(f"{name:3} {speed:.2f}x TRL's speed (goal {workload.goal}x), in {memory:.2f}x its memory")
            missed |= name == "A" and (speed < FLOOR_SPEED or memory > FLOOR_MEMORY)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
