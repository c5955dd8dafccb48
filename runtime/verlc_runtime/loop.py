"""The training loop: sample, score, compare with the reference, estimate advantages, learn, record."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from time import perf_counter

import torch

from verlc.errors import VerlcError
from verlc.recipe.model import KlPenalty, Recipe
from verlc_runtime.algorithms.advantages import grpo_advantages
from verlc_runtime.algorithms.kl import adapt_coef, kl_estimate
from verlc_runtime.algorithms.schedules import learning_rate, mini_batches
from verlc_runtime.batch import Batch, Trajectory, means
from verlc_runtime.data.prompts import Prompt, draw
from verlc_runtime.failures import memory_advice
from verlc_runtime.identity import derive_seed
from verlc_runtime.learner import Learner
from verlc_runtime.plan import count_iterations
from verlc_runtime.progress import Progress
from verlc_runtime.rewards.scorer import Scorer
from verlc_runtime.rollout.engine import Request, RolloutEngine
from verlc_runtime.runs.records import MetricsRecord
from verlc_runtime.runs.store import RunStore, finite
from verlc_runtime.runs.summary import summarise_iteration

# Under upstream's timer names: what the phase does, and what to change if memory runs out in it.
PHASES = {
    "gen": ("sampling", "lower `placement.generation_batch`"),
    "reward": ("scoring", "make the reward function hold less"),
    "old_log_prob": ("computing the old policy's log-probabilities", "lower `placement.micro_batch_tokens`"),
    "ref": ("computing the reference's log-probabilities", "lower `placement.micro_batch_tokens`"),
    "update_actor": (
        "updating the policy",
        "lower `placement.micro_batch_tokens`, set `placement.gradient_checkpointing: true`, or use `model.lora`",
    ),
}


@dataclass
class Loop:
    recipe: Recipe
    prompts: Sequence[Prompt]
    decode: Callable[[Sequence[int]], str]
    engine: RolloutEngine
    scorer: Scorer
    learner: Learner
    store: RunStore
    progress: Progress
    _metrics: dict[str, float] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._iterations = count_iterations(self.recipe.schedule, len(self.prompts))
        self._kl_coef = self.recipe.kl.in_reward.coef if self.recipe.kl.in_reward else 0.0

    def run(self) -> None:
        self.progress.begin(self._iterations)
        for iteration in range(1, self._iterations + 1):
            started = perf_counter()
            updates = mini_batches(self.recipe.schedule, self.recipe.sampling.seed, iteration)
            batch = self._sample(iteration)
            self._score(batch)
            self._compute_logprobs(batch, len(updates))
            self._estimate_advantages(batch)
            self._learn(batch, updates)
            self._report(batch, perf_counter() - started)

    def _sample(self, iteration: int) -> Batch:
        sampling = self.recipe.sampling
        epoch, prompts = draw(self.prompts, self.recipe.data, self.recipe.schedule.prompts_per_iteration, iteration)
        self._metrics = {"training/global_step": iteration, "training/epoch": epoch}
        requests = [
            Request(prompt.tokens, sampling.samples_per_prompt, derive_seed(sampling.seed, "sample", iteration, group))
            for group, prompt in enumerate(prompts)
        ]
        with self._phase("gen"):
            self.engine.sync_weights(self.learner.weights(), self.learner.version)
            groups = self.engine.generate(requests)
        trajectories = [
            Trajectory(group, sample, prompts[group], completion, self.decode(completion.tokens))
            for group, completions in enumerate(groups)
            for sample, completion in enumerate(completions)
        ]
        batch = Batch(iteration, trajectories)
        self.store.append(batch.trajectory_records())
        return batch

    def _score(self, batch: Batch) -> None:
        with self._phase("reward"):
            batch.scores = self.scorer.score(batch.responses())
        self.store.append(batch.reward_records())

    def _compute_logprobs(self, batch: Batch, updates: int) -> None:
        """A single update sees the policy that sampled, so its own forward pass serves as the old policy's."""
        kl = self.recipe.kl
        if updates > 1 or kl.in_reward:
            with self._phase("old_log_prob"):
                batch.old_logprobs = self.learner.logprobs(batch.sequences())
        if kl.in_reward or (kl.in_loss and updates):
            with self._phase("ref"):
                batch.reference_logprobs = self.learner.reference_logprobs(batch.sequences())

    def _estimate_advantages(self, batch: Batch) -> None:
        batch.rewards = [score.value for score in batch.scores]
        if self.recipe.kl.in_reward:
            self._subtract_kl_penalty(batch, self.recipe.kl.in_reward)
        rewards = torch.tensor(batch.rewards, dtype=torch.float64).view(-1, self.recipe.sampling.samples_per_prompt)
        advantages = grpo_advantages(rewards, divide_by_std=self.recipe.advantage.divide_by_std)
        batch.advantages = advantages.flatten().tolist()
        if not all(map(math.isfinite, batch.advantages)):
            raise VerlcError(f"the advantages of iteration {batch.iteration} are not finite", "scale the rewards down")
        self.store.append(batch.advantage_records())

    def _subtract_kl_penalty(self, batch: Batch, penalty: KlPenalty) -> None:
        pairs = zip(batch.old_logprobs, batch.reference_logprobs, strict=True)
        kls = [kl_estimate(old, reference, penalty.estimator) for old, reference in pairs]
        batch.rewards = [score - self._kl_coef * float(kl.sum()) for score, kl in zip(batch.rewards, kls, strict=True)]
        mean_kl = fmean(float(kl.mean()) for kl in kls)
        self._metrics |= {"actor/reward_kl_penalty": mean_kl, "actor/reward_kl_penalty_coeff": self._kl_coef}
        if penalty.adaptive:
            self._kl_coef = adapt_coef(self._kl_coef, penalty.adaptive, mean_kl, len(kls))

    def _learn(self, batch: Batch, updates: list[list[int]]) -> None:
        if not updates:
            return
        schedule = self.recipe.schedule
        step = batch.iteration - 1 - schedule.frozen_iterations
        lr = learning_rate(self.recipe.optimizer, step, span=schedule.max_iterations or self._iterations)
        results = []
        for groups in updates:
            with self._phase("update_actor"):
                update = self.learner.update(batch.experiences(set(groups)), lr)
            results.append(update.metrics)
            event = "actor_update" if update.applied else "actor_update_skipped"
            where = {"iteration": batch.iteration, "groups": groups, "policy_version": self.learner.version}
            self.store.event(event, **where, **finite(update.metrics))
            if not update.applied:
                self.progress.warn(f"skipped an update in iteration {batch.iteration}: its gradient is not finite")
        self._metrics |= means("actor", results)

    def _report(self, batch: Batch, seconds: float) -> None:
        metrics = {**self._metrics, **batch.metrics(), "timing_s/step": seconds}
        metrics["perf/throughput"] = metrics["perf/total_num_tokens"] / seconds
        record = MetricsRecord(iteration=batch.iteration, metrics=finite(metrics))
        self.store.append([record])
        self.progress.advance(summarise_iteration(record))

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        activity, remedy = PHASES[name]
        self.progress.activity(activity)
        started = perf_counter()
        with memory_advice(activity, remedy):
            yield
        timer = f"timing_s/{name}"
        self._metrics[timer] = self._metrics.get(timer, 0.0) + perf_counter() - started
