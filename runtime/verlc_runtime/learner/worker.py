"""One process's learner: the whole of a local one, or one rank of a sharded one."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from verlc.recipe.model import Recipe
from verlc_runtime.algorithms.losses import LossInputs, LossParts, Totals, actor_loss, value_loss
from verlc_runtime.devices import memory_peaks, tune_allocator
from verlc_runtime.gpu.paths import GRAPHS, PATHS, try_paths
from verlc_runtime.learner.protocol import Columns, Experience, Facts, Role, Update
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.sender import Sender
from verlc_runtime.learner.trainee import Trainee
from verlc_runtime.models.linear import streamline
from verlc_runtime.models.loading import load_critic, load_policy
from verlc_runtime.models.packing import Context, Exchange, Group, MicroBatch
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.support import choose_path
from verlc_runtime.models.trunk import Trunk
from verlc_runtime.models.value import ValueModel
from verlc_runtime.rollout.embedded import sample
from verlc_runtime.rollout.engine import Completion, Decoding, Request

FILLER = -1
KERNEL_DEVICES = ("cuda",)

M = TypeVar("M", Policy, ValueModel)


class Worker:
    def __init__(self, recipe: Recipe, ranks: Ranks, longest: int, has_images: bool) -> None:
        """`longest` is the most tokens that a prompt and its response will have."""
        self._recipe, self._ranks = recipe, ranks
        self._notes: list[str] = []
        self._actor = self._on_best_path(recipe.model.path, load_policy(recipe, ranks.read), longest, has_images)
        self._fast_paths = self._passing_paths()
        self._reference = self._actor
        if (recipe.kl.in_loss or recipe.kl.in_reward) and not self._actor.has_adapter:
            self._reference = deepcopy(self._actor).requires_grad_(False)
            self._placed(self._reference)
        self._trainees = {"actor": Trainee(self._placed(self._actor), recipe.optimizer, ranks)}
        if critic := recipe.active_critic:
            name = critic.path or recipe.model.path
            self._critic = self._on_best_path(name, load_critic(recipe, critic, ranks.read), longest, has_images)
            self._trainees["critic"] = Trainee(self._placed(self._critic), critic.optimizer, ranks)
        self.sender = Sender(self._actor, ranks)
        if ranks.device.type == "cpu":
            tune_allocator()
        # vLLM starts next, and counts the memory that is free.
        if recipe.placement.engine == "vllm":
            gc.collect()
            self.memory()

    def _on_best_path(self, name: str, trunk: M, longest: int, has_images: bool) -> M:
        """Only the first rank has the weights yet, so its trial decides."""
        obstacle = self._ranks.share(None if self._ranks.rank else choose_path(name, trunk, longest, has_images))[0]
        if obstacle is None:
            trunk.share_prompts()
        else:
            self._notes.append(f"{name} runs one sequence at a time, which is slower, because {obstacle}")
        return trunk

    def _passing_paths(self) -> list[str]:
        """The GPU's fast paths that give the plain result on every rank."""
        placement = self._recipe.placement
        if not (placement.gpu_kernels and self._ranks.device.type in KERNEL_DEVICES and self._actor.shares_prompts):
            return []
        # FSDP's hooks cannot be recorded.
        names = [
            name for name in PATHS if name != GRAPHS or (placement.backend, placement.engine) == ("local", "embedded")
        ]
        verdicts = chain(*self._ranks.share(list(try_paths(self._actor, self._ranks.device, names))))
        problems = {verdict.path: verdict.problem for verdict in verdicts if verdict.problem}
        self._notes += [f"not using {name}: {problem}" for name, problem in problems.items()]
        return [name for name in names if name not in problems]

    def _placed(self, trunk: Trunk) -> Trunk:
        for name in self._fast_paths if trunk.shares_prompts else ():
            PATHS[name](trunk)
        if (self._ranks.device.type, trunk.precision) == ("cpu", torch.float32):
            streamline(trunk.model)
        if self._recipe.placement.gradient_checkpointing:
            trunk.checkpoint_layers()
        self._ranks.place(trunk)
        return trunk

    def facts(self) -> Facts:
        model = self._actor.model
        config = model.active_peft_config if self._actor.has_adapter else None
        return Facts(
            parameters=sum(weight.numel() for weight in model.parameters()),
            trained_parameters=sum(weight.numel() for weight in self._trainees["actor"].weights.values()),
            lora_rank=config and max([config.r, *config.rank_pattern.values()]),
            notes=list(dict.fromkeys(self._notes)),
        )

    @torch.no_grad()
    def measure(self, role: Role, exchanges: Sequence[Exchange]) -> list[Columns]:
        found: dict[int, Columns] = {}
        trunk = self._critic if role == "critic" else self._actor if role == "actor" else self._reference
        with trunk.model.disable_adapter() if role == "reference" and trunk.has_adapter else nullcontext():
            for batch in self._micro_batches(trunk, exchanges):
                columns = (
                    trunk.evaluate(batch)._asdict() if isinstance(trunk, Policy) else {"values": trunk.evaluate(batch)}
                )
                for name, values in columns.items():
                    for member, row in batch.rows(values):
                        found.setdefault(member, {})[name] = row
        return [found[index] for index in range(len(exchanges))]

    def update(self, role: Role, experiences: Sequence[Experience], totals: Totals, lr: float) -> Update:
        sums: dict[str, float] = defaultdict(float)
        outputs: dict[int, Tensor] = {}
        trunk, loss_of = (self._critic, self._critic_loss) if role == "critic" else (self._actor, self._actor_loss)
        for batch in self._micro_batches(trunk, [experience.exchange for experience in experiences]):
            if batch.members == [FILLER]:
                found = trunk.evaluate(batch)
                torch.autograd.backward(0 * (found if isinstance(found, Tensor) else found.logprobs).sum())
                continue
            members = [experiences[index].columns for index in batch.members]
            columns = {
                name: pad_sequence([member[name] for member in members], batch_first=True).to(trunk.device)
                for name in members[0]
            }
            (loss, parts), output = loss_of(batch, columns, totals)
            torch.autograd.backward(loss)
            outputs.update(batch.rows(output))
            for name, value in parts.items():
                sums[name] += float(value)
        return Update(dict(sums), self._trainees[role].step(lr), [outputs[index] for index in range(len(experiences))])

    def _actor_loss(self, batch: MicroBatch, columns: Columns, totals: Totals) -> tuple[LossParts, Tensor]:
        found = self._actor.evaluate(batch, entropy_gradient=self._recipe.loss.entropy_coef != 0)
        # Without old log-probabilities, the weights have not changed since the sampling.
        given = {"old_logprobs": found.logprobs.detach(), **columns}
        inputs = LossInputs(logprobs=found.logprobs, entropy=found.entropy, **given)
        return actor_loss(inputs, self._recipe.loss, self._recipe.kl.in_loss, totals), found.logprobs

    def _critic_loss(self, batch: MicroBatch, columns: Columns, totals: Totals) -> tuple[LossParts, Tensor]:
        assert self._recipe.active_critic
        values = self._critic.evaluate(batch)
        return value_loss(values, **columns, critic=self._recipe.active_critic, totals=totals), values

    def _micro_batches(self, trunk: Trunk, exchanges: Sequence[Exchange]) -> Iterator[MicroBatch]:
        """Ranks gather each layer together, so one with fewer micro-batches makes up the number."""
        bins = trunk.pack(exchanges, self._recipe.placement.tokens)
        bins += [[Group(Context((0,)), {FILLER: (0,)})]] * (max(self._ranks.share(len(bins))) - len(bins))
        return (MicroBatch(groups, trunk.device) for groups in bins)

    def generate(self, requests: Sequence[Request], decoding: Decoding, version: int) -> list[list[Completion]]:
        with self._ranks.alone(self._actor):
            return sample(self._actor, requests, decoding, self._recipe.placement, version)

    def make_room(self) -> None:
        self.memory()

    def memory(self) -> dict[str, float]:
        return memory_peaks(self._ranks.device)

    def save_state(self, folder: Path) -> None:
        for role, trainee in self._trainees.items():
            trainee.save_state(folder / role)

    def load_state(self, folder: Path) -> None:
        for role, trainee in self._trainees.items():
            trainee.load_state(folder / role)

    def save_weights(self, folder: Path) -> None:
        for role, trainee in self._trainees.items():
            trainee.save_weights(folder if role == "actor" else folder / role)
