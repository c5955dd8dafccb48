"""The bytes of the tensors that are alive."""

import weakref
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


class Tracker(TorchDispatchMode):
    """Counts each storage from the operation that makes it until it is freed."""

    def __init__(self):
        super().__init__()
        self._sizes = {}
        self.now = self.peak = 0

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if DTensor in types:
            return NotImplemented  # It comes back as operations on the local shard.
        result = self.run(operation, arguments, keywords or {})
        for tensor in tensors_in(result):
            if self.holds(tensor):
                self.track(tensor.untyped_storage())
        return result

    def run(self, operation, arguments, keywords):
        return operation(*arguments, **keywords)

    def holds(self, tensor):
        return not tensor.is_meta

    def track(self, storage):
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

    @contextmanager
    def tracking(self):
        resize = torch.UntypedStorage.resize_

        def tracked(storage, size):
            """FSDP gathers and frees weights by resizing their storage, which is no operation."""
            resize(storage, size)
            self.track(storage)

        with self, patch.object(torch.UntypedStorage, "resize_", tracked):
            yield self
