"""The environment judges what the policy did. With the learner and the engine, it is all that the loop talks to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from verlc.recipe.model import Recipe
from verlc_runtime.algorithms.shaping import length_penalty
from verlc_runtime.data.prompts import Prompt
from verlc_runtime.rewards.scorer import Response, Score
from verlc_runtime.rollout.episode import Episode


@dataclass(frozen=True)
class Trajectory:
    """An episode with its score."""

    prompt: Prompt
    episode: Episode
    text: str
    """The decoded tokens, for the reward and the logs only."""
    score: Score
    turn_texts: tuple[str, ...] = ()
    """The policy's text in each of the episode's `turns`."""


class RolloutEnvironment(Protocol):
    def score(self, episodes: Sequence[tuple[Prompt, Episode]]) -> list[Trajectory]:
        """One trajectory for each episode, in order."""


@dataclass(frozen=True)
class RewardEnvironment:
    """A reward function or a reward model, with the recipe's length penalty."""

    recipe: Recipe
    detokenise: Callable[[Sequence[int]], str]
    reward: Callable[[Sequence[Response]], list[Score]]

    def score(self, episodes: Sequence[tuple[Prompt, Episode]]) -> list[Trajectory]:
        responses = [Response(prompt.example, self.detokenise(one.tokens), len(one.tokens)) for prompt, one in episodes]
        return [
            Trajectory(prompt, episode, response.text, self._penalised(score, response.length))
            for (prompt, episode), response, score in zip(episodes, responses, self.reward(responses), strict=True)
        ]

    def _penalised(self, score: Score, length: int) -> Score:
        if penalty := self.recipe.reward.length_penalty:
            return replace(score, penalty=length_penalty(length, penalty, self.recipe.sampling.max_response_tokens))
        return score
