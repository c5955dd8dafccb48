"""A GPU that only counts. Its tensors are fake ones, and the host's are real."""

import importlib
import sys
import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import _disable_current_modes

from counting.kernels import Counts, size_of
from counting.memory import Tracker, tensors_in
from verlc_runtime import devices

on_host = _disable_current_modes
aten = torch.ops.aten


class FakeGpu(Tracker):
    def __init__(self):
        super().__init__()
        self.counts, self._is_counting = Counts(), False
        self._mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._offloaded = weakref.WeakSet()

    def holds(self, tensor):
        is_fake = isinstance(tensor, FakeTensor) and tensor.fake_mode is self._mode and not tensor.is_meta
        return is_fake and tensor.untyped_storage() not in self._offloaded

    def run(self, operation, arguments, keywords):
        # DTensor works out a result's layout on fake tensors of its own.
        if active_fake_mode():
            return operation(*arguments, **keywords)
        inputs = tensors_in(arguments, keywords)
        real = [tensor for tensor in inputs if not isinstance(tensor, FakeTensor)]
        # The runtime lays out its rows on the host, from lists and ranges.
        is_layout = self._is_counting and operation.overloadpacket is aten.arange
        if is_layout or (inputs and len(real) == len(inputs)):
            return operation(*arguments, **keywords)
        if operation is aten._local_scalar_dense.default:
            self.counts.waits += 1
            return 2.0 if inputs[0].is_floating_point() else 1
        # On a GPU such a tensor took a plain copy, which waits.
        self.counts.waits += sum(tensor.dim() > 0 for tensor in real)
        with self._mode:
            if operation is aten._grouped_mm.default:
                # The experts' kernel takes float32 too, but its rule for shapes does not.
                result = operation(*(part.bfloat16() for part in inputs[:2]), *arguments[2:]).to(inputs[0].dtype)
            else:
                result = operation(*arguments, **keywords)
        if operation is aten._to_copy.default and keywords.get("non_blocking") and result.dtype == inputs[0].dtype:
            # Only offloading makes such a copy, and each one crosses to the other side.
            self.counts.host_bytes += size_of(result)
            if self.holds(inputs[0]):
                self._offloaded.add(result.untyped_storage())
        else:
            self.counts.add(operation, arguments, keywords, result)
        return result

    def _upload(self, tensor, device):
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        copy.untyped_storage().uploaded = tensor
        self.counts.launch(size_of(tensor))
        self.counts.host_bytes += size_of(tensor)
        return copy

    def _download(self, tensor):
        self.counts.waits += 1
        self.counts.host_bytes += size_of(tensor)
        with on_host():
            return torch.zeros(tensor.shape, dtype=tensor.dtype)

    def wait(self, device):
        self.counts.waits += 1

    @contextmanager
    def installed(self):
        """On a CPU the runtime's copies and waits are no operations, so they are caught where it asks for them."""
        stand_ins = {"upload": (devices.upload, self._upload), "wait_for": (devices.wait_for, self.wait)}
        importlib.import_module("verlc_runtime.gpu.flash")
        with ExitStack() as stack:
            stack.enter_context(patch("torch._C._nn.pad_sequence", on_host()(torch._C._nn.pad_sequence)))
            for module in [module for name, module in sys.modules.items() if name.startswith("verlc_runtime")]:
                for name, (real, stand_in) in stand_ins.items():
                    if vars(module).get(name) is real:
                        stack.enter_context(patch.object(module, name, stand_in))
            stack.enter_context(patch.object(FakeTensor, "cpu", lambda tensor: self._download(tensor)))
            stack.enter_context(patch.object(_foreach_utils, "_foreach_supported_types", [torch.Tensor, FakeTensor]))
            yield stack.enter_context(self.tracking())

    def count(self, work, *arguments):
        self.counts, self._is_counting = Counts(), True
        self.counts.peak = self.peak_of(work, *arguments)
        return self.counts
