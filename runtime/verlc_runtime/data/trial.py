"""Trying the data and the reward on a few rows, without torch."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

from verlc.recipe.model import Recipe
from verlc_runtime.data.examples import Example, needs_answers, read_examples
from verlc_runtime.data.files import find_files
from verlc_runtime.data.images import open_image
from verlc_runtime.rewards.scorer import Response, Scorer

WRONG = "I do not know."
RIGHT_IN_USUAL_FORMATS = (
    "{}",
    "#### {}",
    "Answer: {}",
    "<think>...</think> \\boxed{{{}}}",
    "<think>...</think> <answer>{}</answer>",
)


@dataclass(frozen=True)
class TriedRow:
    origin: str
    prompt: str
    images: list[tuple[int, int]]
    ground_truth: str
    scores: dict[str, float]


@dataclass(frozen=True)
class Trial:
    rows: list[TriedRow]
    warnings: list[str]


def try_rows(recipe: Recipe, count: int, responses: Sequence[str]) -> Trial:
    sources = [recipe.data.train, *([recipe.validation.data] if recipe.validation else [])]
    read = partial(read_examples, recipe.data, max_rows=None, needs_answers=needs_answers(recipe.reward))
    examples = [one for names in sources for one in islice(read(find_files(names)), count)]
    if recipe.reward.model:
        return Trial(
            [_tried(one, recipe, {}) for one in examples], ["the reward is a model, which only training loads"]
        )
    with closing(Scorer(recipe.reward)) as scorer:
        rows = [_tried(one, recipe, _scores(scorer, one, responses)) for one in examples]
    is_flat = not responses and all(len(set(row.scores.values())) == 1 for row in rows)
    advice = "a wrong answer scores the same as the right one in every usual format: try your own with --response"
    return Trial(rows, [advice] * is_flat)


def _scores(scorer: Scorer, example: Example, given: Sequence[str]) -> dict[str, float]:
    answer = "42" if example.ground_truth is None else str(example.ground_truth).rpartition("#### ")[2]
    texts = given or [*(form.format(answer) for form in RIGHT_IN_USUAL_FORMATS), WRONG]
    scores = scorer.score([Response(example, text, length=len(text.split())) for text in texts])
    return {text: score.value for text, score in zip(texts, scores, strict=True)}


def _tried(example: Example, recipe: Recipe, scores: dict[str, float]) -> TriedRow:
    sizes = [open_image(source, example.origin, recipe.data).size for source in example.images]
    return TriedRow(str(example.origin), example.text, sizes, str(example.ground_truth), scores)
