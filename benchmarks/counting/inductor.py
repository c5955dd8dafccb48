"""A backend for `torch.compile` that has Inductor schedule a graph for an H100, and plays the schedule on fake tensors.

So the partitioner chooses what is saved, and the scheduler what is fused, as they would there. No code is generated.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config, scheduler
from torch._inductor.debug import DebugContext
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from counting.schedule import Schedule

CUDA = torch.device("cuda", 0)
H100 = DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, 1024, 32)


def backend(module, inputs):
    with config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        return compile_fx.compile_fx(module, inputs, inner_compile=_schedule)


@contextmanager
def _on_an_h100():
    with ExitStack() as stack:
        stack.enter_context(patch.object(DeviceProperties, "create", lambda device: H100))
        stack.enter_context(patch.object(scheduler, "has_triton", lambda: True))
        stack.enter_context(patch("torch.cuda.get_device_capability", lambda device=None: (9, 0)))
        # These methods ask for the device itself, which a torch without CUDA lacks.
        stack.enter_context(patch.object(FakeTensor, "__invert__", lambda tensor: torch.bitwise_not(tensor)))
        stack.enter_context(patch.object(FakeTensor, "copy_", lambda *pair: torch.ops.aten.copy_(*pair)))
        yield


# A backward graph is compiled when it is first needed, in the midst of the counting.
@_disable_current_modes()
def _schedule(module, inputs, is_inference=False, is_backward=False, **_):
    mode = torch._guards.detect_fake_mode(inputs)
    with mode:
        inputs = tree_map_only(torch.Tensor, _on_cuda, list(inputs))
    for node in module.graph.nodes:
        node.args, node.kwargs = torch.fx.node.map_aggregate(
            (node.args, node.kwargs), lambda value: CUDA if isinstance(value, torch.device) else value
        )
    view_to_reshape(module)
    with _on_an_h100(), V.set_fake_mode(mode), torch.no_grad():
        compile_fx.fake_tensor_prop(module, inputs)
        compile_fx._recursive_record_original_output_strides(module)
        compile_fx._recursive_post_grad_passes(module, is_inference=is_inference)
        graph = GraphLowering(module, inputs, mode.shape_env, is_inference=is_inference, is_backward=is_backward)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]), DebugContext():
            graph.run(*inputs)
            graph.init_wrapper_code()
            graph._update_scheduler()
            return Schedule(graph, inputs)


def _on_cuda(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)
