"""One iteration's responses, what is worked out about them, and their records and metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from verlc_runtime.data.prompts import Prompt
from verlc_runtime.learner import Experience
from verlc_runtime.models.packing import Tokens
from verlc_runtime.rewards.scorer import Response, Score
from verlc_runtime.rollout.engine import Completion
from verlc_runtime.runs.records import AdvantageRecord, RewardRecord, TrajectoryRecord


@dataclass(frozen=True)
class Trajectory:
    group: int
    sample: int
    prompt: Prompt
    completion: Completion
    text: str


@dataclass
class Batch:
    """The lists run in parallel, group by group. The loop's steps fill them in this order."""

    iteration: int
    trajectories: list[Trajectory]
    scores: list[Score] = field(default_factory=list)
    old_logprobs: list[Tensor] = field(default_factory=list)
    reference_logprobs: list[Tensor] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)

    def sequences(self) -> list[tuple[Tokens, Tokens]]:
        return [(one.prompt.tokens, one.completion.tokens) for one in self.trajectories]

    def responses(self) -> list[Response]:
        return [Response(one.prompt.example, one.text, len(one.completion.tokens)) for one in self.trajectories]

    def experiences(self, groups: Collection[int]) -> list[Experience]:
        return [
            Experience(
                prompt=one.prompt.tokens,
                response=one.completion.tokens,
                advantages=torch.tensor(self.advantages[index]).expand(len(one.completion.tokens)),
                old_logprobs=self.old_logprobs[index] if self.old_logprobs else None,
                reference_logprobs=self.reference_logprobs[index] if self.reference_logprobs else None,
            )
            for index, one in enumerate(self.trajectories)
            if one.group in groups
        ]

    def trajectory_records(self) -> list[TrajectoryRecord]:
        return [
            TrajectoryRecord(
                **self._identity(one),
                policy_version=one.completion.policy_version,
                data_file=str(one.prompt.example.origin.path),
                data_row=one.prompt.example.origin.row,
                response=one.text,
                finish_reason=one.completion.finish_reason,
                prompt_tokens=list(one.prompt.tokens),
                response_tokens=list(one.completion.tokens),
                logprobs=[round(logprob, 6) for logprob in one.completion.logprobs],
            )
            for one in self.trajectories
        ]

    def reward_records(self) -> list[RewardRecord]:
        return [
            RewardRecord(**self._identity(one), score=score.value, details=score.details)
            for one, score in zip(self.trajectories, self.scores, strict=True)
        ]

    def advantage_records(self) -> list[AdvantageRecord]:
        return [
            AdvantageRecord(**self._identity(one), reward=reward, advantage=advantage)
            for one, reward, advantage in zip(self.trajectories, self.rewards, self.advantages, strict=True)
        ]

    def _identity(self, trajectory: Trajectory) -> dict[str, int]:
        return {"iteration": self.iteration, "group": trajectory.group, "sample": trajectory.sample}

    def metrics(self) -> dict[str, float]:
        prompt_lengths = [len(one.prompt.tokens) for one in self.trajectories]
        lengths = [len(one.completion.tokens) for one in self.trajectories]
        details = [{k: v for k, v in score.details.items() if not isinstance(v, str)} for score in self.scores]
        return {
            **_spread("critic/score", [score.value for score in self.scores]),
            **_spread("critic/rewards", self.rewards),
            **_spread("critic/advantages", self.advantages),
            # Upstream averages advantages over tokens, not responses.
            "critic/advantages/mean": sum(a * n for a, n in zip(self.advantages, lengths, strict=True)) / sum(lengths),
            **means("reward", details),
            **_spread("prompt_length", prompt_lengths),
            **_spread("response_length", lengths),
            "response_length/clip_ratio": fmean(one.completion.finish_reason == "length" for one in self.trajectories),
            "perf/total_num_tokens": sum(prompt_lengths) + sum(lengths),
        }


def means(prefix: str, rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {f"{prefix}/{name}": sum(values) / len(values) for name, values in columns.items()}


def _spread(name: str, values: Sequence[float]) -> dict[str, float]:
    return {f"{name}/mean": fmean(values), f"{name}/max": max(values), f"{name}/min": min(values)}
