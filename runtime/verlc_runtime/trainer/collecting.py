"""Sampling and scoring: groups for any prompts, and the batch of an iteration."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, repeat

import torch

from verlc.core.errors import VerlcError
from verlc.recipe.model import Filter, Recipe
from verlc_runtime.algorithms.shaping import passes_filter
from verlc_runtime.data.prompts import Prompt, PromptSet
from verlc_runtime.identity import derive_seed
from verlc_runtime.own_code.calls import seed_user_code
from verlc_runtime.own_code.job import OwnCode
from verlc_runtime.rollout.agent_loop import AgentLoop
from verlc_runtime.rollout.engine import Completion, Decoding, Request, RolloutEngine
from verlc_runtime.rollout.episode import Episode, Transcript
from verlc_runtime.trainer.batch import Batch
from verlc_runtime.trainer.environment import RolloutEnvironment, Trajectory
from verlc_runtime.trainer.equal_rewards import describe_response
from verlc_runtime.trainer.tracker import MetricsTracker

Completions = Sequence[Sequence[Completion | Transcript]]


@dataclass
class Collector:
    recipe: Recipe
    prompts: PromptSet
    engine: RolloutEngine
    decoding: Decoding
    environment: RolloutEnvironment
    tracker: MetricsTracker
    own: OwnCode = field(default_factory=OwnCode)
    agent: AgentLoop | None = None
    """For a recipe with `episodes`."""
    ahead: Future[Completions] | None = None
    """With `sampling.overlap`, the samples of the next batch's first draw."""

    def collect(self, iteration: int, position: int, version: int, is_last: bool) -> tuple[Batch, int]:
        """The batch that starts at the `position`th prompt, and the position after it."""
        wanted, rule = self.recipe.schedule.prompts_per_iteration, self.recipe.filter
        self.tracker.update({"training/epoch": self.prompts.epoch_of(position, self._draw_unit)[0]})
        with self.tracker.timed("gen"):
            early, self.ahead = self.ahead and self.ahead.result(), None
            self.engine.wake(version)
        seed_user_code(self.recipe.sampling.seed, "reward", iteration)
        asked: list[tuple[Prompt, Request]] = []
        kept: list[list[Trajectory]] = []
        dropped = ""
        draws, drawn, count = 0, 0, self._first_draw
        while len(kept) < wanted:
            if rule and draws == rule.max_draws:
                raise _too_few(rule, len(kept), wanted, dropped)
            prompts, requests = self._draw(position + drawn, count)
            groups = self.scored(prompts, early or self.generate(prompts, requests, self.decoding))
            passed = [not rule or self._is_kept(group, rule) for group in groups]
            kept += compress(groups, passed)
            asked += compress(zip(prompts, requests, strict=True), passed)
            if not all(passed):
                dropped = f". {describe_response(groups[passed.index(False)][0], self.recipe)}"
            early, draws, drawn = None, draws + 1, drawn + count
            if rule and rule.refill == "two-per-drop":
                count = min(wanted, wanted + 2 * (drawn - len(kept)) - drawn)
        if rule:
            self.tracker.update({"train/num_gen_batches": draws, "train/filtered_groups": drawn - len(kept)})
        batch = Batch(iteration, kept[:wanted])
        if self.recipe.advantage.estimator in ("remax", "remax_outcome") or self.own.needs_greedy_scores:
            batch.greedy_scores = self._greedy_scores(asked[:wanted])
        if self.recipe.sampling.overlap and not is_last:
            prompts, requests = self._draw(position + drawn, self._first_draw)
            self.ahead = self._background.submit(self._sample, prompts, requests, self.decoding)
        else:
            self.engine.sleep()
        return batch, position + drawn

    def generate(self, prompts: Sequence[Prompt], requests: Sequence[Request], decoding: Decoding) -> Completions:
        with self.tracker.timed("gen"):
            return self._sample(prompts, requests, decoding)

    def _sample(self, prompts: Sequence[Prompt], requests: Sequence[Request], decoding: Decoding) -> Completions:
        if self.agent:
            return self.agent.play(self.engine, prompts, requests, decoding)
        return self.engine.generate(requests, decoding)

    def scored(self, prompts: Sequence[Prompt], completions: Completions) -> list[list[Trajectory]]:
        episodes = [
            (opening, Episode.of(opening.context, one))
            for prompt, group in zip(prompts, completions, strict=True)
            for opening, one in zip(
                self.agent.openings(prompt, group) if self.agent else repeat(prompt), group, strict=False
            )
        ]
        with self.tracker.timed("reward"):
            trajectories = iter(self.environment.score(episodes))
        return [[next(trajectories) for _ in group] for group in completions]

    @cached_property
    def _background(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)

    @property
    def _first_draw(self) -> int:
        rule = self.recipe.filter
        own = rule.prompts_per_draw if rule and rule.refill == "whole-draws" else None
        return own or self.recipe.schedule.prompts_per_iteration

    @property
    def _draw_unit(self) -> int:
        return 1 if self.recipe.filter and self.recipe.filter.refill == "two-per-drop" else self._first_draw

    def _draw(self, start: int, count: int) -> tuple[list[Prompt], list[Request]]:
        sampling, positions = self.recipe.sampling, range(start, start + count)
        prompts = [self.prompts.draw(position, self._draw_unit) for position in positions]
        seeds = [derive_seed(sampling.seed, "sample", position) for position in positions]
        pairs = zip(prompts, seeds, strict=True)
        return prompts, [Request(one.context, sampling.samples_per_prompt, seed, one.pictures) for one, seed in pairs]

    def _is_kept(self, group: Sequence[Trajectory], rule: Filter) -> bool:
        values = [one.score.metric(rule.metric, "filter.metric") for one in group]
        return self.own.filter.keeps(group, values) if self.own.filter else passes_filter(values, rule)

    def _greedy_scores(self, asked: Sequence[tuple[Prompt, Request]]) -> torch.Tensor:
        """With the group's own seed, so that an environment starts where it did for the group."""
        prompts, requests = [prompt for prompt, _ in asked], [replace(request, samples=1) for _, request in asked]
        groups = self.scored(prompts, self.generate(prompts, requests, replace(self.decoding, temperature=0.0)))
        return torch.tensor([group[0].score.total for group in groups], dtype=torch.float64)


def _too_few(rule: Filter, kept: int, wanted: int, dropped: str) -> VerlcError:
    return VerlcError(
        f"after {rule.max_draws} draws, the filter on `{rule.metric}` has kept only {kept} of {wanted} groups{dropped}",
        "the prompts are too easy or too hard for the model: check the reward, or raise `filter.max_draws`",
    )
