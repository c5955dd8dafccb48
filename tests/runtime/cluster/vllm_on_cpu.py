"""Plain torch in place of the CPU kernels that vLLM's own wheel lacks. The rest of vLLM runs as it is.

vLLM imports this module because the tests name its `Worker`. It patches private names of vLLM 0.32 and 0.36.
To test 0.36, after `scripts/setup`, in an environment of 7 GB:

    python3 -m venv ../vllm-0.36
    .venv/bin/uv pip install --python ../vllm-0.36/bin/python --excludes requirements-gpu-only.txt \\
        --compile-bytecode vllm==0.36.0 -e '.[cluster]' pytest hypothesis jsonschema
    ../vllm-0.36/bin/python -m pytest -m '' tests/runtime/cluster/test_vllm.py tests/runtime/cluster/test_serve.py
"""

from importlib import import_module
from itertools import pairwise

import torch
from torch.nn.functional import silu
from vllm import __version_tuple__
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    """vLLM's CPU worker ignores sleep. This one loses what a GPU would, and fails where a GPU would fault."""

    asleep = frozenset()

    def sleep(self, level=1):
        self.asleep = {"weights", "kv_cache"}
        for weight in self.get_model().parameters() if level == 2 else ():
            weight.data.fill_(torch.nan)

    def wake_up(self, tags=None):
        self.asleep -= set(tags or self.asleep)

    def update_weights(self, update_info):
        assert "weights" not in self.asleep
        super().update_weights(update_info)

    def add_lora(self, lora_request):
        assert "weights" not in self.asleep
        return super().add_lora(lora_request)

    def execute_model(self, scheduler_output):
        assert not self.asleep
        return super().execute_model(scheduler_output)


def store(keys, values, key_cache, value_cache, slots, *unused, **more):
    """A cache has the shape (blocks, heads, block size, features)."""
    (tokens,) = (slots >= 0).nonzero(as_tuple=True)
    size = key_cache.shape[2]
    for cache, new in ((key_cache, keys), (value_cache, values)):
        cache[slots[tokens] // size, :, slots[tokens] % size] = new[tokens]


def attend(query, key_cache, value_cache, output, starts, lengths, scale, causal, alibi, window, table, cap, *rest):
    assert (causal, alibi) == (True, None)
    assert window in (-1, None) or window >= lengths.max()
    for (first, end), length, blocks in zip(pairwise(starts.tolist()), lengths.tolist(), table, strict=False):
        places = torch.arange(length)
        where = (blocks[places // key_cache.shape[2]].long(), slice(None), places % key_cache.shape[2])
        sharing = query.shape[1] // key_cache.shape[1]
        keys, values = (cache[where].float().repeat_interleave(sharing, dim=1) for cache in (key_cache, value_cache))
        scores = torch.einsum("qhd,khd->hqk", query[first:end].float(), keys) * scale
        scores = cap * (scores / cap).tanh() if cap else scores
        shares = scores.masked_fill(places > places[length - (end - first) :, None], -torch.inf).softmax(dim=2)
        output[first:end] = torch.einsum("hqk,khd->qhd", shares, values)


def run_experts(out, states, up, down, up_bias, down_bias, shares, chosen, skip_weighted, activation, isa):
    assert (up_bias, down_bias, skip_weighted, activation) == (None, None, False, "silu")
    gates, values = torch.einsum("th,tkih->tki", states, up[chosen]).chunk(2, dim=2)
    out.copy_(torch.einsum("tki,tkhi,tk->th", silu(gates) * values, down[chosen], shares.to(out.dtype)))


def draw(logits, seeds):
    noise = [
        torch.empty(logits.shape[1]).exponential_(generator=torch.Generator().manual_seed(s)) for s in seeds.tolist()
    ]
    return (logits - torch.stack(noise).log()).argmax(dim=1)


# The model runner of 0.32.


def find_slots(kernel, requests, count, most, starts, positions, table, stride, slots, block_size, *unused):
    compute_slot_mapping_cpu(table, slots, torch.arange(len(starts) - 1), starts, positions, block_size, True, -1)


# That of 0.36. `rows` says where each request of the batch has its state. There are no draft tokens.


def spans(rows, starts):
    return [(row, *span) for row, span in zip(rows.tolist(), pairwise(starts.tolist()), strict=False)]


def gather_block_table_cpu(table, output, rows, blocks, padded):
    output[: len(rows)] = table[rows]


def compute_slot_mapping_cpu(table, slots, rows, starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for row, first, end in spans(rows, starts):
        places = positions[first:end]
        slots[first:end] = table[row][places // block_size].long() * block_size + places % block_size


def prepare_prefill_inputs_cpu(inputs, next_tokens, rows, starts, tokens, prompt_lengths, computed):
    for row, first, end in spans(rows, starts):
        if computed[row] < prompt_lengths[row]:
            inputs[first:end] = tokens[row, computed[row] :][: end - first]


def prepare_pos_seq_lens_cpu(rows, starts, computed, positions, lengths):
    lengths.zero_()
    for index, (row, first, end) in enumerate(spans(rows, starts)):
        positions[first:end] = computed[row] + torch.arange(end - first)
        lengths[index] = computed[row] + end - first


def combine_sampled_and_draft_tokens_cpu(inputs, rows, last_tokens, starts, lengths, prompt_lengths, *drafts):
    ends = starts[1 : len(rows) + 1].long() - 1
    decoding = lengths[: len(rows)] > prompt_lengths[rows]
    inputs[ends[decoding]] = last_tokens[rows[decoding]].flatten().to(inputs.dtype)
    return ends


def post_update_cpu(rows, computed, last_tokens, counts, sampled, how_many, rejected, starts, tokens, totals):
    for index, (row, first, end) in enumerate(spans(rows, starts)):
        computed[row] += end - first
        if how_many[index]:
            last_tokens[row] = tokens[row, totals[row]] = sampled[index, 0]
            totals[row] += 1


def gumbel_sample_cpu(logits, rows, temperatures, seeds, positions, apply_temperature, *unused):
    temperatures = temperatures[rows]
    scaled = logits / temperatures[:, None] if apply_temperature else logits
    return torch.where(temperatures == 0, logits.argmax(dim=1), draw(scaled, seeds[rows] ^ positions * 1_000_003))


def apply_logit_bias_cpu(logits, rows, positions, allowed_counts, allowed, counts, tokens, biases, *unused):
    for index, row in enumerate(rows.tolist()):
        logits[index, tokens[row, : counts[row]]] += biases[row, : counts[row]]


ops = torch.ops._C
ops.init_cpu_memory_env = lambda nodes: None
ops.fused_gumbel_argmax = draw
ops.greedy_argmax = lambda logits: logits.argmax(dim=1)
ops.gelu_quick = None  # Looked up, but with `custom_ops` off never called.
ops.get_scheduler_metadata = lambda *unused: None
ops.cpu_attn_reshape_and_cache = store
ops.cpu_attention_with_kv_cache = attend
ops.prepack_moe_weight = lambda weight, packed, isa: packed.copy_(weight)
ops.cpu_fused_moe = run_experts
for kernel in (
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
    gumbel_sample_cpu,
    apply_logit_bias_cpu,
):
    setattr(ops, kernel.__name__, kernel)
if __version_tuple__ < (0, 36):
    type(import_module("vllm.v1.worker.block_table")._COMPUTE_SLOT_MAPPING_KERNEL).__call__ = find_slots
