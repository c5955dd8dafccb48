"""verl's default reward: each row's `data_source` chooses its scorer."""

import re
from importlib import import_module
from typing import Any

from verlc.core.errors import VerlcError

SCORERS = {
    r"openai/gsm8k": "gsm8k:score_as_verl",
    r"lighteval/MATH|DigitalLearningGmbH/MATH-lighteval|HuggingFaceH4/MATH-500": "string_match:score_math",
    r"math|math_dapo|math_dapo_reasoning|aime.*": "string_match:score_dapo",
    r"numina_(aops_forum|synthetic_math|amc_aime|synthetic_amc|cn_k12|olympiads)": "numina:compute_score",
    r"hiyouga/geometry3k": "geometry:compute_score",
    r"verlc/addition": "addition:compute_score",
    r"verlc/target-length": "target_length:compute_score",
}


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Any = None,
    *,
    gsm8k_reads_all: bool = False,
    dapo_reads_box: bool = False,
) -> Any:
    """The switches are for what verl's releases do differently."""
    module, name = scorer_for(data_source).split(":")
    options = {"score_as_verl": {"reads_all": gsm8k_reads_all}, "score_dapo": {"reads_box": dapo_reads_box}}
    function = getattr(import_module(f"verlc_runtime.rewards.{module}"), name)
    return function(data_source, solution_str, ground_truth, extra_info, **options.get(name, {}))


def scorer_for(data_source: Any) -> str:
    for pattern, scorer in SCORERS.items():
        if re.fullmatch(pattern, str(data_source)):
            return scorer
    raise VerlcError(
        f"no built-in reward scores the `data_source` {data_source!r}",
        "set `reward.function` to FILE.py:NAME, `gsm8k` or `math`; code and search tasks need a function of their own",
    )
