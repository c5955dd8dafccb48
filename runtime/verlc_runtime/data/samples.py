"""Small made-up data sets in verl's layout, each scored by a reward in `verlc_runtime.rewards`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError
from verlc.core.files import replacing, write_text
from verlc_runtime.environment import require

TOPICS = (
    "a lighthouse",
    "fresh bread",
    "the first snow",
    "a night train",
    "an old map",
    "a beehive",
    "low tide",
    "a library",
    "a thunderstorm",
    "a bicycle",
    "the moon",
)
TARGET_LENGTHS = (40, 60, 80, 100, 120)


def _target_length(index: int) -> tuple[str, str]:
    # The two lists' lengths share no factor, so every pair comes up before one repeats.
    topic, length = TOPICS[index % len(TOPICS)], TARGET_LENGTHS[index % len(TARGET_LENGTHS)]
    return f"Describe {topic} in about {length} characters.", str(length)


def _addition(index: int) -> tuple[str, str]:
    # A stride of 7 visits all 25 pairs, with both terms changing from row to row.
    a, b = (term + 1 for term in divmod(index * 7 % 25, 5))
    return f"What is {a} + {b}?", str(a + b)


@dataclass(frozen=True)
class RewardProfile:
    task: Callable[[int], tuple[str, str]]
    """The question and the ground truth of a row."""
    reward: str


REWARD_PROFILES = {
    "target-length": RewardProfile(_target_length, "pkg://verlc_runtime.rewards.target_length:compute_score"),
    "addition": RewardProfile(_addition, "pkg://verlc_runtime.rewards.addition:compute_score"),
}


def sample_rows(profile: str, count: int) -> list[dict[str, Any]]:
    return [
        {
            "data_source": f"verlc/{profile}",
            "prompt": [{"role": "user", "content": question}],
            "reward_model": {"style": "rule", "ground_truth": ground_truth},
            "extra_info": {"index": index},
        }
        for index, (question, ground_truth) in enumerate(map(REWARD_PROFILES[profile].task, range(count)))
    ]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    if path.suffix == ".jsonl":
        write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        require(f"writing {path}", "pyarrow")
        import pyarrow.parquet

        with replacing(path) as temporary:
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), temporary)
    else:
        raise InputError(f"cannot tell which format {path} should have", "end its name with .parquet or .jsonl")
