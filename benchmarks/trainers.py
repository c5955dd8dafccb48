"""The same RL steps in verlc and in TRL's GRPOTrainer, each in a process of its own, for the benchmarks to compare."""

import json
import random
import resource
import subprocess
import sys
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from verlc_runtime.installation import limit_spinning

SAMPLES = 8
WORDS = "the old road runs past a farm and down to one small town by an open sea".split()  # noqa: SIM905
KERNELS = dict.fromkeys(["mm", "addmm", "addmm_"], "matrix multiplication")
KERNELS["_scaled_dot_product_flash_attention_for_cpu"] = "attention"


class Workload(NamedTuple):
    model: str
    prompts: int
    prompt_tokens: int
    response_tokens: int
    rank: int = 0
    """LoRA's. With 0, every weight trains."""
    kl: float = 0.0
    steps: int = 2
    """The last one is reported."""


class Run:
    """A trainer's process. With `held`, it imports its libraries and goes on only when its result is asked for."""

    def __init__(self, trainer, workload, settings, folder, held=False):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "log").open("w") as log:
            words = [sys.executable, __file__, json.dumps([trainer, workload, settings])]
            self._process = subprocess.Popen(words, cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log)
        if not held:
            self._process.stdin.close()

    def result(self, seconds=None):
        """Its figures, or under `problem` why there are none."""
        self._process.stdin.close()
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.stop()
            return {"problem": "no time was left"}
        if self._process.returncode:
            return {"problem": (self._folder / "log").read_text()[-3000:]}
        return json.loads((self._folder / "result.json").read_text())

    def stop(self):
        """verlc ends its own workers on this signal."""
        self._process.terminate()
        self._process.wait()


def score(solution_str, **rest):
    """It differs between nearly any two responses, so that no group can be skipped."""
    return zlib.crc32(solution_str.encode()) / 2**32


def make_prompts(workload):
    from transformers import AutoTokenizer

    tokenizer, rng, chats = AutoTokenizer.from_pretrained(workload.model), random.Random(0), []

    def length(chat):
        return len(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"])

    for _ in range(workload.prompts * workload.steps):
        # Without a system message of ours, the template's own would fill a short prompt.
        chat = [{"role": "system", "content": "Go on."}, {"role": "user", "content": "Once"}]
        while length(chat) < workload.prompt_tokens:
            chat[1]["content"] += " " + rng.choice(WORDS)
        assert length(chat) == workload.prompt_tokens
        chats.append(chat)
    return chats


def run_verlc(workload, settings):
    """`settings` are what `--set` takes."""
    from click.testing import CliRunner

    from verlc.cli.main import main

    rows = [
        {"prompt": chat, "data_source": "", "reward_model": {"ground_truth": ""}} for chat in make_prompts(workload)
    ]
    Path("rows.json").write_text(json.dumps(rows))
    recipe = {
        "recipe_format": 1,
        "model": {"path": workload.model, "lora": {"rank": workload.rank, "alpha": 16} if workload.rank else None},
        "data": {"train": ["rows.json"]},
        "sampling": {
            "samples_per_prompt": SAMPLES,
            "max_response_tokens": workload.response_tokens,
            "ignore_eos": True,
        },
        "reward": {"function": f"{__file__}:score"},
        "kl": {"in_loss": {"coef": workload.kl, "estimator": "k3"} if workload.kl else None},
        "schedule": {"prompts_per_iteration": workload.prompts, "prompts_per_update": workload.prompts},
    }
    Path("recipe.yaml").write_text(json.dumps(recipe))
    words = ["train", "recipe.yaml", "--run-id", "r", *(f"--set={setting}" for setting in settings)]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    steps = [json.loads(line)["metrics"] for line in Path("runs/r/metrics.jsonl").read_text().splitlines()]
    assert steps[-1]["response_length/min"] == workload.response_tokens
    assert steps[-1]["critic/zero_variance_groups"] == 0
    phases = {"sample": "gen", "reference": "ref", "update": "update_actor", "step": "step"}
    return {
        **{name: steps[-1].get(f"timing_s/{timer}", 0.0) for name, timer in phases.items()},
        "logprob_gap": max(step["rollout_corr/logprob_gap"] for step in steps),
        "warnings": [line for line in result.stderr.splitlines() if line.startswith("warning: ")],
        "placement": json.loads(Path("runs/r/manifest.json").read_text())["recipe"]["placement"],
    }


def run_trl(workload, settings):
    """`settings` are `GRPOConfig`'s, and include the sequences of a micro-batch."""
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
            if torch.cuda.is_available():
                torch.cuda.synchronize()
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

    length = workload.response_tokens
    config = GRPOConfig(
        output_dir="trl",
        num_generations=SAMPLES,
        gradient_accumulation_steps=workload.prompts * SAMPLES // settings["per_device_train_batch_size"],
        max_completion_length=length,
        generation_kwargs={"ignore_eos": True} if settings.get("use_vllm") else {"min_new_tokens": length},
        max_steps=workload.steps,
        beta=workload.kl,
        use_cpu=not torch.cuda.is_available(),
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        **settings,
    )
    trainer = GRPOTrainer(
        workload.model,
        reward,
        config,
        Dataset.from_dict({"prompt": make_prompts(workload)}),
        callbacks=[Clock()],
        peft_config=LoraConfig(r=workload.rank, lora_alpha=16, target_modules="all-linear") if workload.rank else None,
    )
    trainer._generate = timed("sample", trainer._generate)
    trainer._generate_and_score_completions = timed("collect", trainer._generate_and_score_completions)
    trainer.train()
    rest = {"reference": seconds["collect"] - seconds["sample"], "update": seconds["step"] - seconds["collect"]}
    return {"sample": seconds["sample"], **rest, "step": seconds["step"]}


def profile_verlc(workload, settings):
    """The shares of the last step that kernels spend on products with weights, and on attention."""
    from torch.autograd.profiler import profile

    from verlc_runtime.trainer.loop import Loop

    iterate, shares = Loop._iterate, {}

    def profiled(loop, position):
        if position.iteration < workload.steps - 1:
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
    return {**run_verlc(workload, settings), "shares": shares}


def multiply_ceiling():
    """The best rate, in operations a second, on large square matrices: in bfloat16 on a GPU, and else in float32."""
    import torch

    on_gpu = {"device": "cuda", "dtype": torch.bfloat16}
    matrix = torch.randn(8192, 8192, **on_gpu) if torch.cuda.is_available() else torch.randn(2048, 2048)
    best = float("inf")
    for _ in range(12):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        best = min(best, time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / best


def needed_operations(workload):
    """Of the weights' multiplications in each phase, if a prompt is read once in it."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(workload.model)
    attention = 2 * config.head_dim * (config.num_attention_heads + config.num_key_value_heads)
    body = config.num_hidden_layers * config.hidden_size * (attention + 3 * config.intermediate_size)
    read = workload.prompt_tokens + SAMPLES * (workload.response_tokens - 1)
    forward = 2 * (read * body + SAMPLES * workload.response_tokens * config.hidden_size * config.vocab_size)
    passes = {"sample": 1, "reference": bool(workload.kl), "update": 2 if workload.rank else 3}
    return {phase: workload.prompts * count * forward for phase, count in passes.items()}


def main():
    trainer, workload, settings = json.loads(sys.argv[1])
    if trainer == "verlc":
        # As `verlc train` does, which here starts only after torch has loaded.
        limit_spinning(starts_workers=False)
    import torch

    __import__("trl.trainer.grpo_trainer" if trainer == "TRL" else "verlc_runtime.training")
    sys.stdin.read()
    result = {"verlc": run_verlc, "TRL": run_trl, "profile": profile_verlc}[trainer](Workload(*workload), settings)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    result["memory"] = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
