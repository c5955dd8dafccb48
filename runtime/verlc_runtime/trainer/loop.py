"""The training loop: sample and score, measure, estimate advantages, learn, record, validate, save."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from verlc.recipe.model import Optimizer, Recipe, Schedule
from verlc_runtime.algorithms.schedules import learning_rate, mini_batches
from verlc_runtime.data.prompts import PromptSet
from verlc_runtime.interrupts import saving_on_stop, uninterrupted
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.plan import critic_schedule
from verlc_runtime.runs.records import Position
from verlc_runtime.trainer.collecting import Collector
from verlc_runtime.trainer.equal_rewards import EqualRewards
from verlc_runtime.trainer.estimating import estimate, measure, reward
from verlc_runtime.trainer.run_logger import Journal
from verlc_runtime.trainer.recording import means
from verlc_runtime.trainer.updating import Updater
from verlc_runtime.trainer.validating import is_due, validate


@dataclass
class Loop:
    recipe: Recipe
    iterations: int
    collector: Collector
    learner: Learner
    held_out: PromptSet | None
    journal: Journal
    _equal_rewards: EqualRewards = field(default_factory=EqualRewards)

    def run(self) -> None:
        with saving_on_stop(self._save_what_is_whole):
            self._validate()
            while self.journal.position.iteration < self.iterations:
                self._iterate(self.journal.position.model_copy())
                self._validate()
                self.journal.save_if_due()
            self.journal.save_final()

    def _save_what_is_whole(self) -> None:
        # What stopped the run may also stop the save, and is the error to show.
        with suppress(Exception):
            self.journal.save_if_whole()

    def _iterate(self, at: Position) -> None:
        recipe, meter = self.recipe, self.collector.meter
        meter.restart()
        at.iteration += 1
        is_last, learns = at.iteration == self.iterations, at.iteration > recipe.schedule.frozen_iterations
        batch, at.prompts_drawn = self.collector.collect(at.iteration, at.prompts_drawn, at.policy_version, is_last)
        if warning := self._equal_rewards.warning(batch, recipe):
            self.journal.progress.warn(warning)
        updates = self._mini_batches(recipe.schedule, at) if learns else []
        measure(batch, recipe, self.learner, meter, len(updates))
        at.kl_coef = reward(batch, recipe.kl.in_reward, at.kl_coef, meter)
        estimate(batch, recipe, meter)
        self.journal.record_batch(batch)

        updater = Updater(recipe, self.learner, batch)
        with uninterrupted(), self.journal.moving_to(at):
            if critic := recipe.active_critic:
                lr = self._rate(critic.optimizer, at.iteration - 1)
                self._learn("critic", updater.critic, self._mini_batches(critic_schedule(recipe), at), lr, at)
            if learns:
                lr = self._rate(recipe.optimizer, at.iteration - 1 - recipe.schedule.frozen_iterations)
                self._learn("actor", updater.actor, updates, lr, at)
            else:
                updater.check_engine()
            meter.note({**(updater.gap or {}), **self.learner.memory()})
            self.journal.record_metrics(batch, meter)

    def _learn(
        self,
        role: str,
        update: Callable[[Sequence[int], float, int], dict[str, float]],
        updates: Sequence[Sequence[int]],
        lr: float,
        at: Position,
    ) -> None:
        results = []
        for groups in updates:
            with self.collector.meter.phase(f"update_{role}"):
                results.append(update(groups, lr, at.actor_updates))
            applied = math.isfinite(results[-1]["grad_norm"])
            if role == "actor":
                at.actor_updates += 1
                at.policy_version += applied
            self.journal.record_update(role, applied, at, groups, results[-1])
        self.collector.meter.note(means(role, results))

    def _validate(self) -> None:
        settings, at = self.recipe.validation, self.journal.position
        if (
            settings
            and self.held_out
            and at.validated != at.iteration
            and is_due(settings, at.iteration, self.iterations)
        ):
            record = validate(self.collector, settings, self.held_out, at.iteration, at.policy_version)
            with uninterrupted(), self.journal.moving_to(at.model_copy(update={"validated": at.iteration})):
                self.journal.record_validation(record)

    def _mini_batches(self, schedule: Schedule, at: Position) -> list[list[int]]:
        return mini_batches(schedule, self.recipe.sampling.seed, at.iteration)

    def _rate(self, optimizer: Optimizer, step: int) -> float:
        return learning_rate(optimizer, step, span=self.recipe.schedule.max_iterations or self.iterations)
