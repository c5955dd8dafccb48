"""A tool, a reward and data for recipe.yaml. Run this file once, to write the data."""

import json
import random
import re
from pathlib import Path

# One worked call, after which the model tries a call of its own now and then.
OPENING = [
    {"role": "system", "content": "You have a calculator."},
    {"role": "user", "content": "Use it for 12 * 34."},
    {"role": "assistant", "content": "calc(12 * 34)"},
    {"role": "tool", "content": "408"},
    {"role": "assistant", "content": "408"},
]


def calc(expression: str) -> int:
    """Multiply two whole numbers.

    Args:
        expression: The product, such as 12 * 34.
    """
    a, b = expression.split("*")
    return int(a) * int(b)


def compute_score(data_source, solution_str, ground_truth, extra_info):
    """Only the model's last turn counts, so the tool's own reply earns nothing."""
    last_turn = solution_str.rpartition("assistant\n")[2]
    return float(re.findall(r"\d+", last_turn)[-1:] == [ground_truth])


if __name__ == "__main__":
    pairs = random.Random(0).sample([(a, b) for a in range(23, 100) for b in range(a, 100)], 88)
    for name, chosen in (("train", pairs[:64]), ("test", pairs[64:])):
        rows = [
            {
                "data_source": "products",
                "prompt": [*OPENING, {"role": "user", "content": f"What is {a} * {b}?"}],
                "reward_model": {"ground_truth": str(a * b)},
            }
            for a, b in chosen
        ]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
