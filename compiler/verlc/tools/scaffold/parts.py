"""The parts of a starting script, and the format of a profile's `overlay/starters.toml`, which has their keys."""

from typing import NamedTuple, TypedDict


class ScriptPart(NamedTuple):
    section: str
    """The array of the script that takes the part's keys."""
    comment: str = ""
    """Used unless the overlay has its own."""
    title: str = ""


def _algorithm(title: str, comment: str = "") -> ScriptPart:
    return ScriptPart("algorithm", comment, title)


ALGORITHMS = {
    "grpo": _algorithm(
        "GRPO",
        "Scores are normalised within each prompt's samples, and a KL loss holds the policy near the starting model.",
    ),
    "ppo": _algorithm(
        "PPO", "A critic, trained from the same model, gives the baseline, so one sample a prompt will do."
    ),
    "dapo": _algorithm("DAPO"),
    "reinforce++": _algorithm(
        "REINFORCE++", "Returns, with a KL penalty on each token, are normalised over the whole step."
    ),
    "rloo": _algorithm("RLOO", "A sample's baseline is the mean score of the prompt's other samples."),
    "remax": _algorithm("ReMax", "The baseline is the score of one extra, greedy response to each prompt."),
    "gspo": _algorithm(
        "GSPO", "The ratio is the geometric mean over a sequence, so its bounds are far tighter than PPO's."
    ),
    "cispo": _algorithm(
        "CISPO",
        "The importance weight is clipped, but every token keeps its gradient. A low ratio of 1 means no lower bound.",
    ),
    "sapo": _algorithm(
        "SAPO", "A smooth gate takes the place of clipping, with one temperature for each sign of the advantage."
    ),
}
PARTS = {
    **ALGORITHMS,
    **{name: ScriptPart(name) for name in ("data", "model", "rollout", "reward", "run", "lora")},
    "own-reward": ScriptPart("reward"),
    "resume-never": ScriptPart("run"),
    "resume-path": ScriptPart("run"),
    "vision": ScriptPart("data"),
    "vision-lora": ScriptPart("lora", "vLLM takes no adapters on the vision tower."),
}


class StartersOverlay(TypedDict):
    pools: dict[str, list[str]]
    """Each section with `nnodes` and `n_gpus_per_node`, and the keys that must all be on for its pool to be used."""
    samples: dict[str, dict[str, str]]
    """The default parameters, for `text` and for `vision`."""
    refused: dict[str, str]
    """The parts that the release cannot run, each with the reason."""
    modules: dict[str, str]
    """The parts that need another entry point."""
    comments: dict[str, str]
    parts: dict[str, dict[str, str | bool | int | float]]
    """The keys that each part sets. A value in braces is a parameter."""
