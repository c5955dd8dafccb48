"""One GPU's memory in each phase of a step of verlc's own runtime."""

from __future__ import annotations

from verlc.tools.plan.gpus import GIB, Gpu
from verlc.tools.plan.memory import Memory, Parts, Shapes, Vllm, largest
from verlc.tools.plan.own_model import OwnModel
from verlc.tools.plan.step import packed
from verlc.tools.plan.subject import Subject
from verlc.tools.plan.upstream_memory import PHASES, passes_of

SEQUENCE_LIMITS = (256, 512, 1024)


class Learner:
    """One worker's models."""

    def __init__(self, subject: Subject, shapes: Shapes) -> None:
        recipe, self._subject, self._roles = subject.recipe, subject, passes_of(subject)
        loras = {"actor": recipe.model.lora, "critic": recipe.active_critic.lora if recipe.active_critic else None}
        self._models = {
            role: OwnModel(role, shapes[role == "critic"], loras.get(role), recipe) for role in self._roles.values()
        }
        self.actor, models = self._models["actor"], self._models.values()
        self.sequences = -(-subject.sequences_in("step") // recipe.placement.workers)
        self._rows = min(recipe.placement.rows, self.sequences)
        self._idle = sum((model.idle for model in models), self.actor.cache(self._rows * self.actor.keeps_cache))
        self.state = self._idle + largest(*(model.gradients for model in models))
        """What does not depend on the micro-batch, and is known exactly."""
        self.beside_vllm = sum((model.beside_vllm for model in models), Parts())

    def decoding(self) -> Parts:
        return self._idle + self.actor.decoding(self._rows, self.sequences)

    def passes(self) -> dict[str, Parts]:
        phases = {}
        for name, role in self._roles.items():
            pieces, model = packed(self._subject, self._subject.sequences_in(name)), self._models[role]
            if name in ("actor", "critic"):
                phases[PHASES[name]] = self._idle + model.update(pieces.micro_tokens, pieces.micro_batches)
            else:
                phases[PHASES[name]] = self._idle + model.forward(pieces.micro_tokens)
        return phases


def replica_sequences(subject: Subject) -> int:
    """Those of a step that fall to one vLLM replica."""
    placement = subject.recipe.placement
    replicas = placement.vllm.own_replicas or placement.workers // placement.vllm.tensor_parallel
    return -(-subject.sequences_in("step") // replicas)


def vllm_of(subject: Subject, gpu: Gpu | None) -> Vllm:
    """vLLM sets memory aside for its largest batch, whose tokens it chooses by the size of the card."""
    settings, length, own = subject.recipe.placement.vllm, subject.length, replica_sequences(subject)
    sequences = next((limit for limit in SEQUENCE_LIMITS if limit >= own), SEQUENCE_LIMITS[-1])
    tokens = 16384 if gpu and gpu.bytes >= 70 * GIB else 8192
    return Vllm(settings.tensor_parallel, settings.memory_share or 0.5, sequences, tokens, length, length)


def estimate(subject: Subject, shapes: Shapes, gpu: Gpu | None) -> Memory:
    learner, placement = Learner(subject, shapes), subject.recipe.placement
    if placement.engine != "vllm":
        return Memory({"sampling": learner.decoding(), **learner.passes()})
    engine = vllm_of(subject, gpu)
    awake, shortfall = engine.awake(shapes.actor, gpu)
    if placement.vllm.own_replicas:
        phases = {"vLLM's own GPU": awake}
    else:
        # vLLM's cache wakes only after the sync.
        syncing = engine.weights(shapes.actor) + learner.actor.bucket
        phases = {"weight sync": learner.beside_vllm + syncing, "sampling": learner.beside_vllm + awake}
    return Memory(phases | learner.passes(), shortfall, [engine.note(shapes.actor, gpu)])
