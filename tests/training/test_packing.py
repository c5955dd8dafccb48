"""Packed rows against one padded row per sequence."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from training.tiny import GROUPED, SHAPES, WORDS, plain_evaluate, tiny_config, tiny_model
from verlc.errors import VerlcError
from verlc_runtime.models import policy as policy_module
from verlc_runtime.models.packing import pack
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.support import check_architecture, check_packing

CPU = torch.device("cpu")
MODELS = {
    **{kind: {} for kind in SHAPES},
    "mistral": {**GROUPED, "sliding_window": 16},
    "gemma2": {**GROUPED, "final_logit_softcapping": 0.5},
    "granite": {"intermediate_size": 24, "logits_scaling": 3.0},
    "cohere": {"intermediate_size": 24, "logit_scale": 0.5},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16, "dropout": 0.5, "init_std": 0.2},
}
TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=6).map(tuple)


def some_sequences():
    rng = random.Random(0)

    def tokens(length):
        return tuple(rng.randrange(len(WORDS)) for _ in range(length))

    shapes = {9: (1, 7, 4), 1: (3, 1), 5: (6, 6, 2)}
    prompts = {length: tokens(length) for length in shapes}
    return [(prompts[length], tokens(response)) for length, responses in shapes.items() for response in responses]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("budget", "checkpointing"), [(4096, False), (17, True), (1, False)])
def test_values_and_gradients_match_a_padded_loop(kind, budget, checkpointing, monkeypatch):
    monkeypatch.setattr(policy_module, "LOGITS_AT_ONCE", 5 * len(WORDS))
    model, sequences = tiny_model(kind, **MODELS[kind]), some_sequences()
    logprobs, entropy, mask = plain_evaluate(model, sequences, temperature=0.8)
    weights = torch.randn(mask.shape) * mask
    expected = torch.autograd.grad(((logprobs + entropy / 3) * weights).sum(), list(model.parameters()))

    policy = Policy(model.train(), torch.float32, temperature=0.8)
    if checkpointing:
        policy.checkpoint_layers()
    for batch in pack(sequences, budget, CPU):
        ours = policy.evaluate(batch, entropy_gradient=True)
        place = (batch.members, slice(batch.response_mask.shape[1]))
        assert_close(ours, (logprobs[place], entropy[place]))
        ((ours[0] + ours[1] / 3) * weights[place]).sum().backward()
    assert_close([weight.grad for weight in model.parameters()], list(expected), rtol=1e-4, atol=5e-5)


@given(
    st.lists(st.tuples(TOKENS, st.lists(TOKENS, min_size=1, max_size=4)), min_size=1, max_size=5), st.integers(1, 60)
)
def test_every_sequence_is_packed_once_within_the_budget(groups, budget):
    sequences = [(prompt, response) for prompt, responses in groups for response in responses]
    batches = list(pack(sequences, budget, CPU))
    assert sorted(index for batch in batches for index in batch.members) == list(range(len(sequences)))
    for batch in batches:
        assert batch.tokens.numel() <= budget or len(batch.members) == 1
        before = [token for i in batch.members for token in (sequences[i][0][-1], *sequences[i][1][:-1])]
        assert batch.tokens.flatten()[batch.sources].tolist() == before


def test_a_group_holds_its_prompt_once():
    (batch,) = pack([((1, 2, 3), (4, 5, 6)), ((1, 2, 3), (7, 8))], 100, CPU)
    assert batch.tokens.tolist() == [[1, 2, 3, 4, 5, 7]]
    assert batch.positions.tolist() == [[0, 1, 2, 3, 4, 3]]


def test_logits_exist_only_for_a_few_response_tokens_at_a_time(monkeypatch):
    monkeypatch.setattr(policy_module, "LOGITS_AT_ONCE", 4 * len(WORDS))
    model, rows, kept = tiny_model(hidden_size=12), [], []
    model.lm_head.register_forward_hook(lambda module, inputs, logits: rows.append(len(logits)))
    (batch,) = pack(some_sequences(), 4096, CPU)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape) or tensor, lambda t: t):
        Policy(model, torch.float32, 1.0).evaluate(batch)
    assert (max(rows), sum(rows)) == (4, len(batch.targets))
    assert kept
    assert (4, len(WORDS)) not in kept


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("mistral", {"sliding_window": 15}, r"sliding window of m \(15 tokens\)"),
        ("gemma2", {"sliding_window": 15}, "sliding window"),
        ("gpt2", {"n_positions": 15}, r"context of m \(15 tokens\)"),
        ("qwen3_next", {}, "`linear_attention` layers"),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "num_layers": 2}, "`local` layers"),
    ],
)
def test_configs_that_a_mask_cannot_serve_are_refused(kind, changes, cause):
    with pytest.raises(VerlcError, match=cause):
        check_architecture("m", tiny_config(kind, **changes), longest_prompt=9, max_response_tokens=7)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_models_that_pack_exactly_are_accepted(kind, precision):
    model = tiny_model(kind, **MODELS[kind])
    assert check_architecture("m", model.config, longest_prompt=9, max_response_tokens=7) is None
    for prompt in [(3,), tuple(range(9))]:
        assert check_packing("m", Policy(model, precision, 1.0), prompt) is None


@pytest.mark.parametrize("kind", ["bloom", "mpt", "rwkv"])
def test_models_without_position_ids_are_refused(kind):
    with pytest.raises(VerlcError, match="takes no position ids"):
        check_packing("m", Policy(tiny_model(kind), torch.bfloat16, 1.0), tuple(range(9)))


def test_state_that_leaks_past_the_mask_is_found_by_trying():
    model = tiny_model()
    model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: output.cumsum(dim=1))
    with pytest.raises(VerlcError, match="other log-probabilities on packed rows"):
        check_packing("m", Policy(model, torch.float32, 1.0), tuple(range(9)))
