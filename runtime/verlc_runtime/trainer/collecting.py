"""Sampling and scoring: groups for any prompts, and the batch of an iteration."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy
import torch

from verlc.core.errors import VerlcError
from verlc.recipe.model import Filter, Recipe
from verlc_runtime.algorithms.shaping import length_penalty, teaches
from verlc_runtime.data.prompts import Prompt, PromptSet
from verlc_runtime.identity import derive_seed
from verlc_runtime.rewards.scorer import Response, Score
from verlc_runtime.rollout.engine import Completion, Decoding, Request, RolloutEngine
from verlc_runtime.trainer.batch import Batch, Trajectory
from verlc_runtime.trainer.equal_rewards import sample
from verlc_runtime.trainer.tracker import Meter

Completions = list[list[Completion]]


@dataclass
class Collector:
    recipe: Recipe
    prompts: PromptSet
    engine: RolloutEngine
    decoding: Decoding
    detokenise: Callable[[Sequence[int]], str]
    score: Callable[[Sequence[Response]], list[Score]]
    meter: Meter
    ahead: Future[Completions] | None = None
    """With `sampling.overlap`, the samples of the next batch's first draw."""

    def collect(self, iteration: int, position: int, version: int, is_last: bool) -> tuple[Batch, int]:
        """The batch that starts at the `position`th prompt, and the position after it."""
        wanted, rule = self.recipe.schedule.prompts_per_iteration, self.recipe.filter
        self.meter.note({"training/epoch": self.prompts.epoch_of(position, self._unit)[0]})
        seed_user_code(self.recipe.sampling.seed, "reward", iteration)
        with self.meter.phase("gen"):
            early, self.ahead = self.ahead and self.ahead.result(), None
            self.engine.wake(version)
        kept: list[list[Trajectory]] = []
        dropped = ""
        draws, drawn, count = 0, 0, self._first_draw
        while len(kept) < wanted:
            if rule and draws == rule.max_draws:
                raise _too_few(rule, len(kept), wanted, dropped)
            prompts, requests = self._draw(position + drawn, count)
            groups = self.scored(prompts, early or self.generate(requests, self.decoding))
            kept += [group for group in groups if not rule or _is_kept(group, rule)]
            if rule and (group := next((group for group in groups if not _is_kept(group, rule)), None)):
                dropped = f". {sample(group[0], self.recipe.reward)}"
            early, draws, drawn = None, draws + 1, drawn + count
            if rule and rule.refill == "two-per-drop":
                count = min(wanted, wanted + 2 * (drawn - len(kept)) - drawn)
        if rule:
            self.meter.note({"train/num_gen_batches": draws, "train/filtered_groups": drawn - len(kept)})
        batch = Batch(iteration, kept[:wanted])
        if self.recipe.advantage.estimator in ("remax", "remax_outcome"):
            batch.greedy_scores = self._greedy_scores([group[0].prompt for group in kept[:wanted]])
        if self.recipe.sampling.overlap and not is_last:
            _, requests = self._draw(position + drawn, self._first_draw)
            self.ahead = self._background.submit(self.engine.generate, requests, self.decoding)
        else:
            self.engine.sleep()
        return batch, position + drawn

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        with self.meter.phase("gen"):
            return self.engine.generate(requests, decoding)

    def scored(self, prompts: Sequence[Prompt], completions: Completions) -> list[list[Trajectory]]:
        pairs = [(prompt, one) for prompt, group in zip(prompts, completions, strict=True) for one in group]
        responses = [Response(prompt.example, self.detokenise(one.tokens), len(one.tokens)) for prompt, one in pairs]
        with self.meter.phase("reward"):
            scores = self.score(responses)
        trajectories = (
            Trajectory(*pair, response.text, self._penalised(score, response.length))
            for pair, response, score in zip(pairs, responses, scores, strict=True)
        )
        return [[next(trajectories) for _ in group] for group in completions]

    def _penalised(self, score: Score, length: int) -> Score:
        if penalty := self.recipe.reward.length_penalty:
            return replace(score, penalty=length_penalty(length, penalty, self.recipe.sampling.max_response_tokens))
        return score

    @cached_property
    def _background(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)

    @property
    def _first_draw(self) -> int:
        rule = self.recipe.filter
        own = rule.prompts_per_draw if rule and rule.refill == "whole-draws" else None
        return own or self.recipe.schedule.prompts_per_iteration

    @property
    def _unit(self) -> int:
        return 1 if self.recipe.filter and self.recipe.filter.refill == "two-per-drop" else self._first_draw

    def _draw(self, start: int, count: int) -> tuple[list[Prompt], list[Request]]:
        sampling, positions = self.recipe.sampling, range(start, start + count)
        prompts = [self.prompts.draw(position, self._unit) for position in positions]
        seeds = [derive_seed(sampling.seed, "sample", position) for position in positions]
        pairs = zip(prompts, seeds, strict=True)
        return prompts, [Request(one.context, sampling.samples_per_prompt, seed, one.pictures) for one, seed in pairs]

    def _greedy_scores(self, prompts: Sequence[Prompt]) -> torch.Tensor:
        requests = [Request(prompt.context, 1, 0, prompt.pictures) for prompt in prompts]
        groups = self.scored(prompts, self.generate(requests, replace(self.decoding, temperature=0.0)))
        return torch.tensor([group[0].score.total for group in groups], dtype=torch.float64)


def seed_user_code(seed: int, purpose: str, iteration: int) -> None:
    """A reward that draws from a global generator then draws the same after a resume."""
    number = derive_seed(seed, purpose, iteration)
    random.seed(number)
    numpy.random.seed(number % 2**32)
    torch.default_generator.manual_seed(number)


def _is_kept(group: Sequence[Trajectory], rule: Filter) -> bool:
    return teaches([one.score.figure(rule.metric, "filter.metric") for one in group], rule)


def _too_few(rule: Filter, kept: int, wanted: int, dropped: str) -> VerlcError:
    return VerlcError(
        f"after {rule.max_draws} draws, the filter on `{rule.metric}` has kept only {kept} of {wanted} groups{dropped}",
        "the prompts are too easy or too hard for the model: check the reward, or raise `filter.max_draws`",
    )
