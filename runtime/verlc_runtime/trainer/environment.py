"""The environment judges what the policy did. With the learner and the engine, it is all that the loop talks to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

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
    reward: Callable[[Sequence[Response]], list[Score]] | None
    """None if the turns' rewards are the whole score."""

    def score(self, episodes: Sequence[tuple[Prompt, Episode]]) -> list[Trajectory]:
        responses = [
            Response(prompt.example, self.detokenise(one.tokens), len(one.tokens), self._turn_info(one))
            for prompt, one in episodes
        ]
        scores = self.reward(responses) if self.reward else [Score(0.0, {}) for _ in responses]
        trajectories = []
        for (prompt, episode), response, score in zip(episodes, responses, scores, strict=True):
            whole = self._penalised(self._with_turn_rewards(score, episode), response.length)
            texts = tuple(self.detokenise(episode.tokens[turn.start : turn.end]) for turn in episode.turns)
            trajectories.append(Trajectory(prompt, episode, response.text, whole, texts))
        return trajectories

    def _turn_info(self, episode: Episode) -> dict[str, Any]:
        """Under verl's names."""
        if not self.recipe.episodes:
            return {}
        rewards = {"turn_scores": episode.turn_scores, "tool_rewards": episode.tool_rewards}
        return {**episode.extra_fields, **rewards, "num_turns": episode.num_turns}

    def _with_turn_rewards(self, score: Score, episode: Episode) -> Score:
        if not self.recipe.episodes or self.recipe.episodes.turn_rewards == "pass":
            return score
        by_turn = tuple(math.fsum(turn.reply.rewards) for turn in episode.turns)
        return replace(score, value=score.value + sum(by_turn), by_turn=by_turn)

    def _penalised(self, score: Score, length: int) -> Score:
        if penalty := self.recipe.reward.length_penalty:
            return replace(score, penalty=length_penalty(length, penalty, self.recipe.sampling.max_response_tokens))
        return score
