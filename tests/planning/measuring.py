"""The peak tensor memory of the runtime's own learner, on tensors that have shapes and no contents."""

import weakref
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.learner import worker
from verlc_runtime.learner.protocol import Experience
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.packing import Context


class Tracker(TorchDispatchMode):
    """Counts each storage from the operation that makes it until it is freed."""

    def __init__(self, fake):
        super().__init__()
        self._fake, self._live = fake, set()
        self.now = self.peak = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if self._fake and operation is torch.ops.aten._local_scalar_dense.default:
            return 2.0 if arguments[0].is_floating_point() else 1
        if self._fake and operation is torch.ops.aten._grouped_mm.default:
            # The experts' kernel takes float32 too, but its rule for shapes does not.
            result = operation(*(part.bfloat16() for part in arguments[:2]), *arguments[2:]).to(arguments[0].dtype)
        else:
            result = operation(*arguments, **(keywords or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in self._live:
                self._live.add(id(storage))
                self.now += storage.nbytes()
                weakref.finalize(storage, self._freed, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.now)
        return result

    def _freed(self, identity, size):
        self._live.discard(identity)
        self.now -= size

    def peak_of(self, work, *arguments):
        self.peak = self.now
        work(*arguments)
        return self.peak


class Unloaded(Ranks):
    """Builds each model from its config, where the runtime would read its weights."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.read = lambda kind, spec, config, dtype: kind.from_config(deepcopy(config), dtype=dtype)

    def place(self, trunk):
        """Everything is on the CPU already."""


def _copied(module):
    """`deepcopy` would copy bytes that a fake tensor does not have."""
    clones = {id(weight): torch.nn.Parameter(weight.detach().clone()) for weight in module.parameters()}
    return deepcopy(module, clones | {id(buffer): buffer.clone() for buffer in module.buffers()})


def _exchanges(recipe, prompts):
    contexts = [Context((1,) * recipe.data.max_prompt_tokens) for _ in range(prompts)]
    response = (2,) * recipe.sampling.max_response_tokens
    return [(context, response) for context in contexts for _ in range(recipe.sampling.samples_per_prompt)]


def _update(learner, recipe, role, exchanges):
    names = ["old_values", "returns"] if role == "critic" else ["old_logprobs", "advantages"]
    names += ["reference_logprobs"] * bool(role == "actor" and recipe.kl.in_loss)
    experiences = []
    for exchange in exchanges:
        columns = {name: torch.zeros(len(exchange[1])) for name in names}
        experiences.append(Experience(exchange, {**columns, "mask": torch.ones(len(exchange[1]), dtype=torch.bool)}))
    tokens = sum(len(response) for _, response in exchanges)
    learner.update(role, experiences, Totals(tokens, len(exchanges), recipe.sampling.max_response_tokens), 1e-6)


def measure(recipe, fake=True):
    """Bytes by the plan's name for each phase, in a step after the first, with every sequence at its longest."""
    roles = ["actor", *(["critic"] if recipe.active_critic else [])]
    exchanges = _exchanges(recipe, recipe.schedule.prompts_per_update)
    with ExitStack() as stack:
        # The trial of the packed path compares values, and every shape here passes it.
        stack.enter_context(patch.object(worker, "choose_path", return_value=None))
        # `Module.to` swaps a fake weight for its converted form, which the fake mode's own references forbid.
        stack.enter_context(patch("torch.utils.swap_tensors", lambda old, new: setattr(old, "data", new.data)))
        stack.enter_context(patch.object(worker, "deepcopy", _copied) if fake else nullcontext())
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True) if fake else nullcontext())
        tracker = stack.enter_context(Tracker(fake))
        learner = worker.Worker(recipe, Unloaded(), 0, False)
        for role in roles:
            _update(learner, recipe, role, [(Context((1, 1)), (2, 2))])
        peaks = {"old log-probs": tracker.peak_of(learner.measure, "actor", exchanges)}
        for role in roles:
            peaks[f"{role} update"] = tracker.peak_of(_update, learner, recipe, role, exchanges)
    return peaks
