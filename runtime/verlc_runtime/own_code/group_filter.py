"""The user's filter of groups."""

from collections.abc import Sequence

from verlc.core.errors import VerlcError
from verlc.recipe.model import Recipe
from verlc_runtime.own_code.calls import Signature
from verlc_runtime.own_code.config import make_config
from verlc_runtime.rewards.calls import brief
from verlc_runtime.rewards.loading import load_function
from verlc_runtime.trainer.environment import Trajectory

_ARGUMENTS = ("scores", "details", "responses", "lengths", "data_source", "ground_truth", "extra_info", "config")


class OwnFilter:
    def __init__(self, recipe: Recipe, reference: str) -> None:
        self.function = load_function(reference, key="filter.keep")
        self._config = make_config(recipe, "filter")
        self._signature = Signature(self.function, _ARGUMENTS, (), ordered=1)

    def keeps(self, group: Sequence[Trajectory], scores: list[float]) -> bool:
        example = group[0].prompt.example
        values = (
            scores,
            [dict(one.score.details) for one in group],
            [one.text for one in group],
            [len(one.episode.tokens) for one in group],
            example.data_source,
            example.ground_truth,
            dict(example.extra_info),
            self._config,
        )
        with self.function.running(label := f"the responses to {example.origin}"):
            result = self._signature.call(dict(zip(_ARGUMENTS, values, strict=True)), _ARGUMENTS)
            is_answer = result is not None and not isinstance(result, list | tuple | dict | str)
            verdict = is_answer and bool(result)
        if not is_answer:
            raise VerlcError(f"{self.function} returned {brief(result)} for {label}", "return True or False")
        return verdict
