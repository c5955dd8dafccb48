"""What one of torch's operations costs on a GPU."""

import math
from dataclasses import dataclass

import torch
from torch import distributed

from counting.memory import tensors_in
from verlc.tools.plan.gpus import USUAL_NODE

# An H100's, in operations or bytes a second: its products, its memory, and each way over NVLink and InfiniBand.
PRODUCTS, MEMORY, IN_A_NODE, BETWEEN_NODES = 800e12, 3.35e12, 450e9, 50e9
LAUNCH_SECONDS = 5e-6
TENSORS_IN_A_LAUNCH = 32

_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "detach", "alias", "lift_fresh", "set_", "resize_", "wait_tensor")
_WRITES_ONLY = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
_OVERWRITES = ("copy_", "fill_", "zero_", "_foreach_copy_")
_GATHERS = ("embedding", "index", "index_select", "gather")
_COLLECTIVES = {"allreduce": 2, "all_reduce": 2, "gather": 1, "reduce_scatter": 1, "alltoall": 1}
"""How often the whole tensor passes each rank of a ring."""


@dataclass
class Counts:
    launches: int = 0
    bytes: int = 0
    """Read from the GPU's memory, and written to it."""
    operations: int = 0
    """Of matrix products and attention."""
    seconds: float = 0
    waits: int = 0
    host_bytes: int = 0
    rank_bytes: int = 0
    """What this rank receives from the others."""
    rank_seconds: float = 0
    vllm_bytes: int = 0
    peak: int = 0

    def launch(self, moved, operations=0, launches=1):
        self.launches += launches
        self.bytes += moved
        self.operations += operations
        self.seconds += max(launches * LAUNCH_SECONDS, moved / MEMORY, operations / PRODUCTS)

    def add(self, operation, arguments, keywords, result):
        name = operation._opname
        if operation.namespace in ("c10d", "_c10d_functional"):
            self._add_collective(name, arguments, result)
        elif not (operation.is_view or operation.namespace in ("prim", "profiler") or name.startswith(_NO_KERNEL)):
            inputs = tensors_in(arguments, keywords)
            launches = math.ceil(len(arguments[0]) / TENSORS_IN_A_LAUNCH) if name.startswith(("_fore", "_fused")) else 1
            self.launch(_bytes(operation, arguments, keywords, result), operations_of(name, inputs), launches)

    def _add_collective(self, name, arguments, result):
        if not (passes := next((count for kind, count in _COLLECTIVES.items() if kind in name), 0)):
            return
        boxed = [each for each in arguments if isinstance(each, torch.ScriptObject)]
        group = distributed.ProcessGroup.unbox(boxed[0]) if boxed else arguments[-1]
        group = distributed.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
        ranks = distributed.get_process_group_ranks(group)
        whole = max(sum(map(size_of, tensors_in(each))) for each in (*arguments, result))
        received = passes * whole * (len(ranks) - 1) // len(ranks)
        self.launches += 1
        self.rank_bytes += received
        # Rings leave a node through the network cards of all its ranks that take part.
        near = sum(rank < USUAL_NODE for rank in ranks)
        self.rank_seconds += received / (IN_A_NODE if near == len(ranks) else min(IN_A_NODE, near * BETWEEN_NODES))


def size_of(tensor):
    """An expanded tensor is read once."""
    return tensor.element_size() * math.prod(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step)


def _bytes(operation, arguments, keywords, result):
    name, schema = operation._opname, operation._schema.arguments
    given = dict(zip((each.name for each in schema), arguments, strict=False)) | keywords
    changed = [given.get(each.name) for each in schema if each.is_write and each.name != "grads"]
    written = tensors_in(changed) or tensors_in(result)
    read = tensors_in([value for key, value in given.items() if key != "out"][name in _OVERWRITES :])
    if name == "all_gather_copy_in":
        # It is given the whole buffer, and fills this rank's part.
        read = written = arguments[0]
    if name in _GATHERS:
        read = written + read[1:]
    return sum(map(size_of, written + read * (name not in _WRITES_ONLY)))


def operations_of(name, inputs):
    if name in ("mm", "bmm", "addmm", "addmm_", "baddbmm", "_grouped_mm"):
        left, right = inputs[1:3] if "add" in name else inputs[:2]
        return 2 * math.prod(left.shape) * right.shape[-1]
    if name.startswith("_varlen_attn"):
        # The forward kernel makes two products, and the backward one five.
        products, queries = (5, inputs[1]) if name.endswith("backward") else (2, inputs[0])
        own, seen = (each.untyped_storage().uploaded.diff().long() for each in inputs if each.dtype == torch.int32)
        return 2 * products * int((own * seen - own * (own - 1) // 2).sum()) * math.prod(queries.shape[1:])
    return 0
