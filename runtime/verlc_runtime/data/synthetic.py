"""Small made-up data sets in verl's layout, each scored by a reward in `verlc_runtime.rewards`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc_runtime.data.writing import write_rows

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


TASKS = {"target-length": _target_length, "addition": _addition}
"""By the name of the built-in reward: the function that gives a row's question and ground truth."""


@dataclass(frozen=True)
class SampleData:
    path: str
    rows: int
    reward_profile: str
    reward_function: str
    """The value for `reward.function`."""


def sample_rows(profile: str, count: int) -> list[dict[str, Any]]:
    return [
        {
            "data_source": f"verlc/{profile}",
            "prompt": [{"role": "user", "content": question}],
            "reward_model": {"style": "rule", "ground_truth": ground_truth},
            "extra_info": {"index": index},
        }
        for index, (question, ground_truth) in enumerate(map(TASKS[profile], range(count)))
    ]


def write_sample(out: Path, profile: str, count: int) -> SampleData:
    from verlc_runtime.rewards.built_in import built_in_reference  # It loads pydantic, which `--help` does not need.

    write_rows(out, sample_rows(profile, count))
    return SampleData(str(out), count, profile, built_in_reference(profile))
