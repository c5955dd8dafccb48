"""On a GPU: check each fast path, train through each placement, and time a step beside TRL with colocated vLLM.

    pip install '.[cluster,vllm]' 'vllm<0.36' -r benchmarks/requirements.txt
    python benchmarks/gpu_step.py

Models are random, so nothing is downloaded. The record is written again after each result, and what the time does not
allow is marked so. The exit status is 1 if a check fails or a goal is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainers import WORDS, Run, Workload, multiply_ceiling, needed_operations

SPEED_GOAL, CEILING_GOAL = 2.0, 0.45
_NAMES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
MODELS = {
    "small": (2, 256, 512, 8, 4096),
    "0.6B": (28, 1024, 3072, 16, 151_936),
    "4B": (36, 2560, 9728, 32, 151_936),
}
# Each has TRL's micro-batch, in sequences, and its vLLM's share: the most that should fit 80 GB.
TIMED = {
    "0.6B full": (Workload("0.6B", 32, 256, 256, steps=3), 32, 0.25),
    "0.6B LoRA": (Workload("0.6B", 32, 256, 256, rank=32, steps=3), 32, 0.25),
    "4B LoRA": (Workload("4B", 64, 256, 256, rank=32), 8, 0.45),
}
FULL, LORA = Workload("small", 4, 48, 16, kl=0.01, steps=3), Workload("small", 4, 48, 16, rank=8, steps=3)
FSDP = {"backend": "fsdp"}
# The GPUs that each needs, its workload, its placement, and its vLLM's settings or None for the built-in decoder.
PLACEMENTS = {
    "decoder": (1, FULL, {}, None),
    "vLLM": (1, FULL, {}, {"offload_learner": True}),
    "vLLM, LoRA": (1, LORA, {"gradient_checkpointing": True}, {"offload_learner": True}),
    "FSDP, decoder, offload": (1, FULL, {**FSDP, "offload": True}, None),
    "FSDP, vLLM by IPC": (1, FULL, FSDP, {"offload_learner": True}),
    "FSDP, vLLM by NCCL": (2, FULL, FSDP, {"own_replicas": 1}),
    "split sequences, tensor parallel": (
        2,
        FULL,
        {**FSDP, "workers": 2, "sequence_parallel": 2},
        {"tensor_parallel": 2},
    ),
    "replicated, LoRA": (2, LORA, {**FSDP, "workers": 2, "shard_size": 1}, {}),
}
# So that it starts quickly.
EAGER = {"enforce_eager": True}
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}"


def write_model(name, folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    sizes = dict(zip(_NAMES, MODELS[name], strict=True))
    config = AutoConfig.for_model("qwen3", **sizes, num_key_value_heads=8, head_dim=128, tie_word_embeddings=True)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder / name)
    torch.cuda.empty_cache()
    words = ["<end>", "<unknown>", *WORDS]
    words += [f"w{number}" for number in range(len(words), config.vocab_size)]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": "<end>", "pad_token": "<end>", "unk_token": "<unknown>"}
    PreTrainedTokenizerFast(tokenizer_object=core, chat_template=CHAT_TEMPLATE, **special).save_pretrained(
        folder / name
    )


def trl_settings(workload, micro_batch, share):
    """All in bfloat16, with Liger's kernels and no second pass to correct for vLLM: the least work that it can do."""
    return {
        "per_device_train_batch_size": micro_batch,
        "bf16": True,
        "model_init_kwargs": {"dtype": "bfloat16"},
        "use_liger_kernel": True,
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": share,
        "vllm_max_model_length": workload.prompt_tokens + workload.response_tokens,
        "vllm_importance_sampling_correction": False,
    }


class Benchmark:
    def __init__(self, out, seconds, folder):
        self._out, self._folder, self._started = out, folder, time.monotonic()
        self._deadline = self._started + seconds
        self.record = {"paths": None, "placements": {}, "steps": {}, "misses": []}

    @property
    def _left(self):
        return max(0, self._deadline - time.monotonic())

    def _start(self, name, trainer, workload, settings, held=False):
        workload = workload._replace(model=str(self._folder / workload.model))
        return Run(trainer, workload, settings, self._folder / "runs" / trainer / name, held)

    def _note(self, name, text, is_miss):
        print(f"{'MISS' if is_miss else 'ok':6}{name}: {text}", flush=True)
        self.record["misses"] += [name] * bool(is_miss)
        self._out.write_text(json.dumps({**self.record, "seconds": time.monotonic() - self._started}, indent=2) + "\n")

    def check(self, gpus):
        """All import at once, but each vLLM runs alone: it fails if another process allocates beside it."""
        file = self._folder / "qualification.json"
        qualifying = subprocess.Popen([sys.executable, "-m", "verlc", "doctor", "--qualify", "--out", file])
        runs = {}
        for name, (need, workload, placement, vllm) in PLACEMENTS.items():
            engine = {"engine": "embedded"}
            if vllm is not None:
                engine = {"engine": "vllm", "vllm": {**vllm, "options": EAGER}}
            # Steps this large set off the run's alarm if the engine's weights are stale.
            settings = [f"placement={json.dumps(placement | engine)}", "optimizer.lr=0.003"]
            if need <= gpus:
                runs[name] = self._start(name, "verlc", workload, settings, held=vllm is not None)
        try:
            is_failed = qualifying.wait(self._left)
        except subprocess.TimeoutExpired:
            qualifying.terminate()
            is_failed = qualifying.wait()
        self.record["paths"] = json.loads(file.read_text()) if file.exists() else None
        self._note("paths", "see above", is_failed)
        for name in sorted(PLACEMENTS, key=lambda name: PLACEMENTS[name][3] is not None):
            result = runs[name].result(self._left) if name in runs else {"skipped": "too few GPUs"}
            self.record["placements"][name] = result
            fault = result.get("problem") or "; ".join(result.get("warnings", ()))
            self._note(name, fault or result.get("skipped") or f"gap {result['logprob_gap']:.2g}", fault)

    def time(self, names):
        """One trainer has the GPU at a time. The others have imported their libraries, and wait."""
        # TRL refuses a process that sees several GPUs.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        runs = {}
        for name in names:
            workload = TIMED[name][0]
            for trainer, settings in {"verlc": [], "TRL": trl_settings(*TIMED[name])}.items():
                runs[name, trainer] = self._start(name, trainer, workload, settings, held=True)
        for model in dict.fromkeys(TIMED[name][0].model for name in names):
            write_model(model, self._folder)
        self.record["ceiling"] = multiply_ceiling()
        for name in names:
            step = self.record["steps"][name] = {"workload": TIMED[name][0]._asdict()}
            for trainer in ("verlc", "TRL"):
                step[trainer] = runs[name, trainer].result(self._left)
            self._judge(name, step)

    def _judge(self, name, step):
        ours, theirs, workload = step["verlc"], step["TRL"], TIMED[name][0]
        if problem := ours.get("problem") or theirs.get("problem"):
            self._note(name, problem, True)
            return
        operations = needed_operations(workload._replace(model=self._folder / workload.model))["update"]
        speed, share = theirs["step"] / ours["step"], operations / ours["update"] / self.record["ceiling"]
        step.update(times_trl=speed, update_share_of_ceiling=share)
        text = f"{ours['step']:.2f} s, {speed:.2f}x TRL's speed; the update is at {share:.0%} of the ceiling"
        self._note(name, text, speed < SPEED_GOAL or share < CEILING_GOAL or ours["warnings"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["checks", *TIMED], help=f"of: checks, {', '.join(TIMED)}")
    parser.add_argument("--out", type=Path, default="gpu-record.json")
    parser.add_argument("--seconds", type=int, default=450, help="what is unfinished by then is stopped")
    options = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", MASTER_ADDR="127.0.0.1")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.out, options.seconds, Path(scratch))
        import torch

        if not torch.cuda.is_available():
            sys.exit("torch finds no GPU; benchmarks/step_speed.py times a CPU")
        benchmark.record["device"] = torch.cuda.get_device_name()
        if "checks" in options.parts:
            write_model("small", Path(scratch))
            benchmark.check(torch.cuda.device_count())
        benchmark.time([name for name in TIMED if name in options.parts])
    return int(bool(benchmark.record["misses"]))


if __name__ == "__main__":
    sys.exit(main())
