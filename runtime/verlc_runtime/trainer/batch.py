"""One iteration's responses, and what is worked out about them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from verlc_runtime.data.prompts import Prompt
from verlc_runtime.learner.protocol import Columns, Experience
from verlc_runtime.models.packing import Exchange
from verlc_runtime.rewards.scorer import Score
from verlc_runtime.rollout.engine import Completion


@dataclass(frozen=True)
class Trajectory:
    prompt: Prompt
    completion: Completion
    text: str
    score: Score

    @property
    def exchange(self) -> Exchange:
        return self.prompt.context, self.completion.tokens


class Batch:
    """Tensors have a row for each trajectory, group by group. Those that the recipe has no use for stay None."""

    def __init__(self, iteration: int, groups: Sequence[Sequence[Trajectory]]) -> None:
        self.iteration = iteration
        self.group_size = len(groups[0])
        self.trajectories = [trajectory for group in groups for trajectory in group]
        self.lengths = torch.tensor([len(one.completion.tokens) for one in self.trajectories])
        self.sampled = torch.arange(int(self.lengths.max())) < self.lengths[:, None]
        self.mask = self.sampled
        """The sampled tokens, less any that the rollout correction rejects."""
        self.engine_logprobs = self.padded([torch.tensor(one.completion.logprobs) for one in self.trajectories])
        self.rewards = self.advantages = torch.zeros_like(self.engine_logprobs)
        self.greedy_scores: Tensor | None = None
        self.old_logprobs: Tensor | None = None
        self.gradient_sizes: Tensor | None = None
        self.reference_logprobs: Tensor | None = None
        self.weights: Tensor | None = None
        self.values: Tensor | None = None
        self.returns: Tensor | None = None

    def padded(self, rows: Sequence[Tensor]) -> Tensor:
        laid_out = pad_sequence(list(rows), batch_first=True)
        return torch.nn.functional.pad(laid_out, (0, self.sampled.shape[1] - laid_out.shape[1]))

    def rows_of(self, groups: Sequence[int]) -> list[int]:
        return [group * self.group_size + sample for group in sorted(groups) for sample in range(self.group_size)]

    def exchanges(self, rows: Sequence[int] | None = None) -> list[Exchange]:
        return [self.trajectories[row].exchange for row in (range(len(self.lengths)) if rows is None else rows)]

    def experience(self, row: int, place: int, columns: Columns) -> Experience:
        """Trajectory `row`, whose figures are at `place` in the columns."""
        own = {name: values[place, : self.lengths[row]].clone() for name, values in columns.items()}
        return Experience(self.trajectories[row].exchange, own)
