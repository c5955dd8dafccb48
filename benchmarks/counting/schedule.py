"""Inductor's schedule of one graph, played on fake tensors."""

import math
from functools import cache
from typing import NamedTuple

import sympy
import torch
from torch._inductor import ir
from torch._inductor.dependencies import MemoryDep
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from counting.kernels import operations_of


class View(NamedTuple):
    """Of a named buffer. Its sizes are expressions until the graph is called."""

    buffer: str
    dtype: torch.dtype
    shape: tuple
    stride: tuple
    offset: int

    @classmethod
    def of(cls, node):
        layout = node.get_layout()
        return cls(node.get_name(), layout.dtype, tuple(layout.size), tuple(layout.stride), layout.offset)


class Step(NamedTuple):
    is_launch: bool
    moved: int
    made: dict
    """The bytes of each new buffer."""
    freed: set
    call: tuple | None
    """The name and the operands of a library's kernel."""


class Schedule:
    def __init__(self, graph, inputs):
        self._boxed_call = True
        self._graph, self._names = graph, graph.graph_input_names
        self._symbols = [size.node.expr if isinstance(size, torch.SymInt) else None for size in _sizes(inputs)]
        self._steps = [self._step(node) for node in graph.scheduler.nodes]
        self._outputs = [
            View.of(node) if node.has_tensor_output() else getattr(node, "expr", None) for node in graph.graph_outputs
        ]
        self._sized = cache(self._sized)

    def _step(self, node):
        parts, kernel = node.get_nodes(), node.node
        # A value that only its own kernel reads stays in registers.
        kept = [out for out in node.get_outputs() if any(user.node not in (node, *parts) for user in out.users)]
        made = {
            out.get_name(): _bytes(out.node)
            for out in kept
            if out.node.should_allocate() or isinstance(out.node, ir.MultiOutput)
        }
        if node.is_extern():
            operands = [
                View.of(each) for each in kernel.inputs if isinstance(each, ir.IRNode) and each.has_tensor_output()
            ]
            if (
                isinstance(kernel, ir.MultiOutput)
                or not kernel.op_overload
                or getattr(kernel.op_overload, "is_view", 0)
            ):
                return Step(False, 0, made, node.last_usage, None)
            results = kernel.outputs if isinstance(kernel.layout, ir.MultiOutputLayout) else [kernel]
            views = [*operands, *(View.of(each) for each in results if each is not None and each.has_tensor_output())]
            moved = sum(view.dtype.itemsize * math.prod(view.shape) for view in views)
            return Step(True, moved, made, node.last_usage, (kernel.op_overload._opname, operands))
        written = {out.get_name() for out in kept}
        accesses = {}
        for access in (*node.read_writes.reads, *(each for each in node.read_writes.writes if each.name in written)):
            if isinstance(access, MemoryDep) and (access.name in written or access.name not in node.get_buffer_names()):
                accesses[access.name] = accesses.get(access.name, 0) + math.prod(access.size)
        buffers = {name: self._graph.get_buffer(name) for name in accesses}
        # A cache serves repeated reads of a buffer.
        moved = sum(
            sympy.Min(_bytes(buffers[name]), count * buffers[name].get_dtype().itemsize, evaluate=False)
            for name, count in accesses.items()
        )
        return Step(bool(accesses), moved, made, node.last_usage, None)

    def _sized(self, sizes):
        values = {
            symbol: sympy.Integer(size) for symbol, size in zip(self._symbols, sizes, strict=True) if symbol is not None
        }

        def evaluated(value):
            return int(self._graph.sizevars.shape_env.replace(value).xreplace(values))

        return torch.utils._pytree.tree_map_only(sympy.Expr, evaluated, (self._steps, self._outputs))

    def __call__(self, inputs):
        gpu, (steps, outputs) = _get_current_dispatch_mode_stack()[0], self._sized(tuple(_sizes(inputs)))
        tensors, alive = dict(zip(self._names, inputs, strict=True)), {}
        # The backward pass frees what was saved as it goes.
        inputs.clear()
        for step in steps:
            if step.is_launch:
                gpu.counts.launch(step.moved, _operations(*step.call, tensors) if step.call else 0)
            alive |= step.made
            gpu.peak = max(gpu.peak, gpu.now + sum(alive.values()))
            for name in step.freed:
                alive.pop(name, None)
                tensors.pop(name, None)
        return [_tensor(each, tensors, alive) if isinstance(each, View) else each for each in outputs]


def _sizes(inputs):
    for each in inputs:
        yield from (*each.shape, *each.stride()) if isinstance(each, torch.Tensor) else [each]


def _bytes(buffer):
    return buffer.get_dtype().itemsize * math.prod(buffer.get_size())


def _operations(name, operands, tensors):
    """Attention's depend on the lengths of the sequences, which are among the graph's inputs."""
    return operations_of(name, [tensors.get(view.buffer) if view.dtype == torch.int32 else view for view in operands])


def _tensor(view, tensors, alive):
    if view.buffer not in tensors:
        count = math.prod(view.shape)
        size = alive.get(view.buffer, count * view.dtype.itemsize) // view.dtype.itemsize
        layout = (view.shape, view.stride) if size == count else ([size], [1])
        tensors[view.buffer] = torch.empty_strided(*layout, dtype=view.dtype)
    whole = tensors[view.buffer]
    if (whole.shape, whole.stride()) == (view.shape, view.stride):
        return whole
    return whole.as_strided(view.shape, view.stride, whole.storage_offset() + view.offset)
