"""Plain torch in place of the CPU kernels that vLLM's own wheel lacks. The rest of vLLM runs as it is.

vLLM imports this module because the tests name its `Worker`. It patches private names of vLLM 0.32.0.
"""

from itertools import pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm import _custom_ops
from vllm.v1.worker import block_table
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    pass


def find_slots(kernel, requests, count, most, starts, positions, table, stride, slots, block_size, *unused):
    for request, (first, end) in enumerate(pairwise(starts.tolist())):
        places = positions[first:end]
        slots[first:end] = table[request][places // block_size].long() * block_size + places % block_size


def store(keys, values, key_cache, value_cache, slots, *unused, **more):
    """A cache has the shape (blocks, heads, block size, features)."""
    (tokens,) = (slots >= 0).nonzero(as_tuple=True)
    size = key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[slots[tokens] // size, :, slots[tokens] % size] = new[tokens]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **options):
    assert options["causal"]
    assert not options["softcap"]
    assert options["sliding_window"] in (-1, None)
    spans = pairwise(query_start_loc.tolist())
    for (first, end), length, blocks in zip(spans, seq_lens.tolist(), block_table, strict=False):
        places = torch.arange(length)
        where = (blocks[places // key_cache.shape[2]].long(), slice(None), places % key_cache.shape[2])
        heads = (part.transpose(0, 1)[None] for part in (query[first:end], key_cache[where], value_cache[where]))
        visible = places <= places[length - (end - first) :, None]
        output[first:end] = scaled_dot_product_attention(*heads, visible, scale=scale, enable_gqa=True)[0].transpose(
            0, 1
        )


def draw(logits, seeds):
    noise = [
        torch.empty(logits.shape[1]).exponential_(generator=torch.Generator().manual_seed(s)) for s in seeds.tolist()
    ]
    return (logits - torch.stack(noise).log()).argmax(dim=1)


type(block_table._COMPUTE_SLOT_MAPPING_KERNEL).__call__ = find_slots
torch.ops._C.init_cpu_memory_env = lambda nodes: None
torch.ops._C.fused_gumbel_argmax = draw
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(dim=1)
_custom_ops.cpu_attn_get_scheduler_metadata = lambda **unused: None
_custom_ops.cpu_attn_reshape_and_cache = store
_custom_ops.cpu_attention_with_kv_cache = attend
