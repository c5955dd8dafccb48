"""64 episodes of four turns, whose replies each take a random 0.1 to 2 s, against the slowest episode alone.

    python benchmarks/episode_speed.py [OPTIONS OF `verlc train`]

A tiny random model plays, so that waiting is most of the time. A turn that holds a call goes to a tool, and any other
to an environment. The exit status is 1 above 1.3 times the slowest episode's waiting plus the sampling.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

PROMPTS, SAMPLES, TURNS, ROUNDS, GOAL = 8, 8, 4, 3, 1.3
CALL = '<tool_call>{"name":"wait","arguments":{}}</tool_call>'
WORDS = ["<end>", "<unknown>", "user", "assistant", "tool", "wait", CALL, *"abcdefghi"]
TEMPLATE = "wait {% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}assistant"
# Each reply's reward is its delay, so an episode's score is all that it waited.
REPLIES = '''
import random, time

def wait():
    """Wait."""
    seconds = SCALE * random.SystemRandom().uniform(0.1, 2)
    time.sleep(seconds)
    return "a b c", seconds

class Game:
    def reset(self):
        pass

    def step(self, action):
        return *wait(), False
'''
RECIPE = {
    "recipe_format": 1,
    "model": {"path": "./model"},
    "data": {"train": ["rows.jsonl"], "max_prompt_tokens": 16},
    "sampling": {"samples_per_prompt": SAMPLES, "max_response_tokens": 512},
    "episodes": {
        "functions": ["replies.py:wait"],
        "environment": "replies.py:Game",
        "max_assistant_turns": TURNS,
        "turn_rewards": "only",
    },
    # One more iteration, since the first also warms up.
    "schedule": {"prompts_per_iteration": PROMPTS, "prompts_per_update": PROMPTS, "epochs": ROUNDS + 1},
    "optimizer": {"lr": 1e-9},
}


def prepare(folder):
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder / "model")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = AutoConfig.for_model("qwen3", vocab_size=len(WORDS), eos_token_id=0, **sizes, **heads)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    rows = ({"prompt": [{"role": "user", "content": word}]} for word in WORDS[-PROMPTS:])
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "recipe.yaml").write_text(json.dumps(RECIPE).replace("1e-09", "1.0e-9"))


def iterations(folder, scale, options):
    """The metrics of each timed iteration, with delays that are `scale` times the benchmark's."""
    (folder / "replies.py").write_text(REPLIES.replace("SCALE", str(scale)))
    command = [sys.executable, "-m", "verlc", "train", "recipe.yaml", f"--run-id={scale}", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    lines = (folder / "runs" / str(scale) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["metrics"] for line in lines[1:]]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        prepare(folder := Path(scratch))
        instant, delayed = (iterations(folder, scale, sys.argv[1:]) for scale in (0, 1))
    print("fewest turns  sampling  slowest episode  all episodes  ratio")
    ratios = []
    for without, metrics in zip(instant, delayed, strict=True):
        sampling, slowest, whole = without["timing_s/gen"], metrics["critic/score/max"], metrics["timing_s/gen"]
        ratios.append(whole / (slowest + sampling))
        turns = metrics["num_turns/min"] / 2
        print(f"{turns:12.0f}{sampling:8.2f} s{slowest:15.2f} s{whole:12.2f} s{ratios[-1]:7.2f}")
    return int(max(ratios) > GOAL)


if __name__ == "__main__":
    sys.exit(main())
