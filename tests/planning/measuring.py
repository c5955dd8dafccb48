"""The peak tensor memory of the runtime's own learner, on tensors that have shapes and no contents."""

import weakref
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from unittest.mock import patch

import torch
from torch import distributed
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.tensor import DTensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.cluster.shards import Shards
from verlc_runtime.learner import worker
from verlc_runtime.learner.protocol import Experience
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.packing import Context
from verlc_runtime.rollout.engine import Decoding, Request


class Tracker(TorchDispatchMode):
    """Counts each storage from the operation that makes it until it is freed."""

    def __init__(self, fake):
        super().__init__()
        self._fake, self._sizes = fake, {}
        self.now = self.peak = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if DTensor in types:
            return NotImplemented  # It comes back as operations on the local shard.
        if self._fake and operation is torch.ops.aten._local_scalar_dense.default:
            return 2.0 if arguments[0].is_floating_point() else 1
        if self._fake and operation is torch.ops.aten._grouped_mm.default:
            # The experts' kernel takes float32 too, but its rule for shapes does not.
            result = operation(*(part.bfloat16() for part in arguments[:2]), *arguments[2:]).to(arguments[0].dtype)
        else:
            result = operation(*arguments, **(keywords or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.count(tensor.untyped_storage())
        return result

    def count(self, storage):
        if id(storage) not in self._sizes:
            weakref.finalize(storage, self._freed, id(storage))
        self.now += storage.nbytes() - self._sizes.get(id(storage), 0)
        self._sizes[id(storage)] = storage.nbytes()
        self.peak = max(self.peak, self.now)

    def _freed(self, identity):
        self.now -= self._sizes.pop(identity)

    def peak_of(self, work, *arguments):
        self.peak = self.now
        work(*arguments)
        return self.peak


def _unread(kind, spec, config, dtype):
    """Builds a model from its config, where the runtime would read its weights."""
    return kind.from_config(deepcopy(config), dtype=dtype)


def _ranks(placement, stack):
    """Under FSDP this is the first rank, and the others are imagined: its collectives return at once."""
    if placement.backend == "local":
        ranks = Ranks(torch.device("cpu"))
        ranks.read = _unread
        return ranks
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=placement.workers)
    stack.callback(distributed.destroy_process_group)
    ranks = Shards(torch.device("cpu"), placement)
    ranks.read = _unread
    ranks.share = lambda value: [value] * placement.workers
    return ranks


def _counting_resizes(tracker):
    """FSDP gathers and frees weights by resizing their storage, which is no operation."""
    resize = torch.UntypedStorage.resize_

    def counted(storage, size):
        resize(storage, size)
        tracker.count(storage)

    return patch.object(torch.UntypedStorage, "resize_", counted)


def _swap(old, new, usual=torch.utils.swap_tensors):
    """`Module.to` swaps a fake weight for its converted form, which the fake mode's own references forbid."""
    if isinstance(old, DTensor):
        usual(old, new)
    else:
        old.data = new.data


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
    exchanges = _exchanges(recipe, recipe.schedule.prompts_per_update // recipe.placement.workers)
    with ExitStack() as stack:
        ranks = _ranks(recipe.placement, stack)
        # The trial of the packed path compares values, and every shape here passes it.
        stack.enter_context(patch.object(worker, "choose_path", return_value=None))
        stack.enter_context(patch("torch.utils.swap_tensors", _swap))
        stack.enter_context(patch.object(worker, "deepcopy", _copied) if fake else nullcontext())
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True) if fake else nullcontext())
        tracker = stack.enter_context(Tracker(fake))
        stack.enter_context(_counting_resizes(tracker))
        learner = worker.Worker(recipe, ranks, 0, False)
        for role in roles:
            _update(learner, recipe, role, [(Context((1, 1)), (2, 2))])
        peaks = {"old log-probs": tracker.peak_of(learner.measure, "actor", exchanges)}
        for role in roles:
            peaks[f"{role} update"] = tracker.peak_of(_update, learner, recipe, role, exchanges)
        if not fake:
            # What is sampled decides what is computed next, so this needs real values.
            contexts = dict.fromkeys(
                context for context, _ in _exchanges(recipe, recipe.schedule.prompts_per_iteration)
            )
            requests = [Request(context, recipe.sampling.samples_per_prompt, 0) for context in contexts]
            decoding = Decoding(recipe.sampling.max_response_tokens)
            peaks["sampling"] = tracker.peak_of(learner.generate, requests, decoding, 0)
    return peaks
