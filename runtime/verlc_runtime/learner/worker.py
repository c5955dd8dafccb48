"""One process's learner: the whole of a local one, or one rank of a sharded one."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from verlc.recipe.model import Recipe
from verlc_runtime.algorithms.losses import LossInputs, LossParts, Totals, actor_loss, value_loss
from verlc_runtime.devices import memory_peaks, tune_allocator, upload, wait_for
from verlc_runtime.failures import is_out_of_memory
from verlc_runtime.learner.models import Models
from verlc_runtime.learner.protocol import Columns, Experience, Facts, Role, Update
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.sender import Sender
from verlc_runtime.models.packing import Context, Exchange, Group, MicroBatch, unpack
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.trunk import Trunk
from verlc_runtime.rollout.decoder import release
from verlc_runtime.rollout.embedded import sample
from verlc_runtime.rollout.engine import Completion, Decoding, Request

FILLER = -1
# Of several tokens, since a compiled layer would be compiled again for a single one.
FILLING = [Group(Context((0,) * 8), {FILLER: (0,) * 8})]

T = TypeVar("T")


class Worker:
    def __init__(self, recipe: Recipe, ranks: Ranks, longest: int, has_images: bool) -> None:
        """`longest` is the most tokens that a prompt and its response will have."""
        self._recipe, self._ranks = recipe, ranks
        self._models = Models(recipe, ranks, longest, has_images)
        self.sender = Sender(self._models.actor, ranks)
        self._tokens, self._ways = recipe.placement.tokens, recipe.placement.sequence_parallel or 1
        self._reshard = recipe.placement.reshard is not False or ranks.count == 1
        self._on_host: list[Tensor] = []
        if ranks.device.type == "cpu":
            tune_allocator()
        # vLLM starts next, and counts the memory that is free.
        if recipe.placement.engine == "vllm":
            gc.collect()
            self.make_room()

    def facts(self) -> Facts:
        actor, critic = self._models.actor, self._models.trainees.get("critic")
        return Facts(
            parameters=sum(weight.numel() for weight in actor.parameters()),
            trained_parameters=sum(weight.numel() for weight in self._models.trainees["actor"].weights.values()),
            sequence_parallel=self._ways,
            trained_critic=sum(weight.numel() for weight in critic.weights.values()) if critic else 0,
        )

    def warnings(self) -> list[str]:
        new, self._models.warnings = self._models.warnings, []
        return list(dict.fromkeys(new))

    @torch.no_grad()
    def measure(self, role: Role, exchanges: Sequence[Exchange]) -> list[Columns]:
        trunk = getattr(self._models, role)

        def passes(bins: list[list[Group]]) -> list[Columns]:
            found = [
                (
                    batch,
                    trunk.evaluate(batch)._asdict() if isinstance(trunk, Policy) else {"values": trunk.evaluate(batch)},
                )
                for batch in _micro_batches(bins, trunk)
            ]
            names = found[0][1] if found else {}
            columns = [unpack([(batch, figures[name]) for batch, figures in found], len(exchanges)) for name in names]
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

        with trunk.without_adapter() if role == "reference" else nullcontext():
            return self._within_memory(trunk, exchanges, passes)

    def update(self, role: Role, experiences: Sequence[Experience], totals: Totals, lr: float) -> Update:
        exchanges = [experience.exchange for experience in experiences]
        passes = partial(self._find_gradient, role, experiences, totals)
        # A layer that is computed again in autograd's own thread would not have the compiler's settings.
        with torch.autograd.set_multithreading_enabled(False):
            metrics, outputs = self._within_memory(getattr(self._models, role), exchanges, passes)
        return Update(metrics, self._models.trainees[role].step(lr), outputs)

    def _find_gradient(
        self, role: Role, experiences: Sequence[Experience], totals: Totals, bins: list[list[Group]]
    ) -> tuple[dict[str, float], list[Tensor]]:
        """Nothing is read from the device until the last pass is under way."""
        trunk = getattr(self._models, role)
        outputs: list[tuple[MicroBatch, Tensor]] = []
        metrics: list[dict[str, Tensor]] = []
        for number, batch in enumerate(_micro_batches(bins, trunk)):
            self._ranks.before_pass(trunk, number, len(bins))
            if batch.members == [FILLER]:
                found = trunk.evaluate(batch)
                torch.autograd.backward(0 * (found if isinstance(found, Tensor) else found.logprobs).sum())
                continue
            members = [experiences[index].columns for index in batch.members]
            columns = {
                name: upload(pad_sequence([member[name] for member in members], batch_first=True), trunk.device)
                for name in members[0]
            }
            (loss, parts), output = (self._critic_loss if role == "critic" else self._actor_loss)(
                batch, columns, totals
            )
            torch.autograd.backward(loss)
            outputs.append((batch, output.detach()))
            metrics.append(parts)
        if not metrics:
            return {}, []
        sums = torch.stack([torch.stack(list(parts.values())) for parts in metrics]).double().sum(dim=0).cpu()
        return dict(zip(metrics[0], map(float, sums), strict=True)), unpack(outputs, len(experiences))

    def _actor_loss(self, batch: MicroBatch, columns: Columns, totals: Totals) -> tuple[LossParts, Tensor]:
        found = self._models.actor.evaluate(batch, entropy_gradient=self._recipe.loss.entropy_coef != 0)
        # Without old log-probabilities, the weights have not changed since the sampling.
        given = {"old_logprobs": found.logprobs.detach(), **columns}
        inputs = LossInputs(logprobs=found.logprobs, entropy=found.entropy, **given)
        return actor_loss(inputs, self._recipe.loss, self._recipe.kl.in_loss, totals), found.logprobs

    def _critic_loss(self, batch: MicroBatch, columns: Columns, totals: Totals) -> tuple[LossParts, Tensor]:
        assert self._recipe.active_critic
        values = self._models.critic.evaluate(batch)
        return value_loss(values, **columns, critic=self._recipe.active_critic, totals=totals), values

    def _within_memory(
        self, trunk: Trunk, exchanges: Sequence[Exchange], passes: Callable[[list[list[Group]]], T]
    ) -> T:
        """Run `passes` over the micro-batches. If memory runs out, start them again in a way that needs less."""
        self._take_room_back()
        while True:
            bins = trunk.pack(exchanges, self._tokens * self._ways)
            # Of two that are as wide, one with a single sequence decides.
            shapes = [
                (sum(group.width for group in groups), sum(len(group.responses) for group in groups) == 1)
                for groups in bins
            ]
            found = self._ranks.share((len(bins), max(shapes, default=(0, True))))
            count, (widest, is_alone) = max(own[0] for own in found), max(own[1] for own in found)
            try:
                with self._ranks.together(trunk, self._reshard):
                    # Ranks gather each layer together, so one with fewer micro-batches makes up the number.
                    return passes(bins + [FILLING] * (count - len(bins)))
            except Exception as error:
                if not (is_out_of_memory(error) and (change := self._use_less(trunk, 0 if is_alone else widest))):
                    raise
            self._models.warnings.append(f"memory ran out, so the run goes on with {change}")
            for trainee in self._models.trainees.values():
                trainee.forget_gradients()
            gc.collect()

    def _use_less(self, trunk: Trunk, widest: int) -> str | None:
        """Make the cheapest change that is left, and name it. `widest` is 0 if that micro-batch cannot be divided."""
        if self._models.actor.step_recorder:
            self._models.actor.step_recorder = None
            release(self._models.actor)
            return "no CUDA graphs, which kept the decoder's cache"
        if widest:
            self._tokens = max(1, widest // 2 // self._ways)
            if self._tokens * self._ways < widest:
                return f"`placement.micro_batch_tokens: {self._tokens}`"
        # What comes now may leave room for the micro-batches that were chosen.
        self._tokens = self._recipe.placement.tokens
        if not self._reshard:
            self._reshard = True
            return "`placement.reshard: true`"
        if torch.is_grad_enabled() and trunk.layers and not trunk.is_checkpointed:
            trunk.checkpoint_layers()
            return "`placement.gradient_checkpointing: true`"
        return None

    def generate(self, requests: Sequence[Request], decoding: Decoding, version: int) -> list[list[Completion]]:
        with self._ranks.alone(self._models.actor):
            return sample(self._models.actor, requests, decoding, self._recipe.placement, version)

    @torch.no_grad()
    def make_room(self) -> None:
        vllm, device = self._recipe.placement.vllm, self._ranks.device
        if vllm.offload_learner and not vllm.own_replicas and not self._on_host:
            self._on_host = [tensor for tensor in self._idle_tensors() if tensor.device.type == device.type]
            for tensor in self._on_host:
                tensor.data = tensor.to("cpu", non_blocking=True, copy=True)
            wait_for(device)
        self.memory()

    def _idle_tensors(self) -> Iterator[Tensor]:
        """Those that a weight transfer does not read. FSDP's shards are small, and stay."""
        for trainee in self._models.trainees.values():
            yield from trainee.optimiser_tensors()
        for trunk in self._models.trunks:
            if trunk is not self._models.actor or trunk.has_adapter:
                frozen = (weight for weight in trunk.parameters() if not weight.requires_grad)
                yield from (weight for weight in frozen if self._ranks.part(weight) is weight)

    @torch.no_grad()
    def _take_room_back(self) -> None:
        while self._on_host:
            tensor = self._on_host.pop()
            tensor.data = tensor.to(self._ranks.device, non_blocking=True, copy=True)

    def memory(self) -> dict[str, float]:
        return memory_peaks(self._ranks.device)

    def save_state(self, folder: Path) -> None:
        for role, trainee in self._models.trainees.items():
            trainee.save_state(folder / role)

    def load_state(self, folder: Path) -> None:
        self._take_room_back()
        for role, trainee in self._models.trainees.items():
            trainee.load_state(folder / role)

    def save_weights(self, folder: Path) -> None:
        for role, trainee in self._models.trainees.items():
            trainee.save_weights(folder if role == "actor" else folder / role)


def _micro_batches(bins: Sequence[list[Group]], trunk: Trunk) -> Iterator[MicroBatch]:
    return (MicroBatch(groups, trunk.device) for groups in bins)
