"""The embedded rollout engine."""

import pytest
import torch
from torch.testing import assert_close
from transformers import TopKLogitsWarper, TopPLogitsWarper

from training.test_packing import FALLING_BACK
from training.tiny import END, SHAPES, plain_evaluate, tiny_model
from verlc.errors import VerlcError
from verlc.recipe.model import Placement
from verlc_runtime.models.packing import Context
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout import sampling
from verlc_runtime.rollout.embedded import sample
from verlc_runtime.rollout.engine import Decoding, Request
from verlc_runtime.rollout.sampling import draw_tokens, truncate

PROMPTS = [(2, 5, 6, 7, 8, 9, 3), (3,), (2, 5, 9, 3)]
REQUESTS = [Request(Context(prompt), 5, seed=10 * number) for number, prompt in enumerate(PROMPTS)]
STOP_TOKENS = frozenset({END, 1})


def completions(model, batch_size=64, shares=True, **changes):
    policy, decoding = Policy(model, torch.float32, 1.0), Decoding(9, **{"stop_tokens": STOP_TOKENS, **changes})
    if shares:
        policy.share_prompts()
    groups = sample(policy, REQUESTS, decoding, Placement(generation_batch=batch_size), version=0)
    return [completion for group in groups for completion in group]


def stock_logprobs(model, sampled, temperature):
    prompts = [prompt for prompt in PROMPTS for _ in range(5)]
    expected, _, mask = plain_evaluate(
        model, [(p, one.tokens) for p, one in zip(prompts, sampled, strict=True)], temperature
    )
    return expected[mask]


def flat_logprobs(sampled):
    return torch.tensor([logprob for one in sampled for logprob in one.logprobs])


@pytest.mark.parametrize("kind", SHAPES)
def test_sampled_logprobs_are_the_stock_models(kind):
    model = tiny_model(kind)
    sampled = completions(model, batch_size=4, temperature=1.4)
    assert_close(flat_logprobs(sampled), stock_logprobs(model, sampled, 1.4))
    assert [one.tokens for one in completions(model, 4, shares=False, temperature=1.4)] == [o.tokens for o in sampled]


@pytest.mark.parametrize(("kind", "changes"), [case[:2] for case in FALLING_BACK])
def test_the_fallback_samples_from_the_model_alone(kind, changes):
    model = tiny_model(kind, **changes)
    model.generation_config.repetition_penalty = 3.0
    sampled = completions(model, batch_size=3, shares=False)
    assert_close(flat_logprobs(sampled), stock_logprobs(model, sampled, 1.0), rtol=0, atol=1e-4)


def test_greedy_is_the_likeliest_token_and_a_ban_is_kept():
    model = tiny_model()
    greedy, narrow = completions(model, temperature=0.0), completions(model, top_k=1)
    assert [one.tokens for one in greedy] == [one.tokens for one in narrow]
    assert set(flat_logprobs(narrow).tolist()) == {0}
    banned = frozenset(token for one in greedy for token in one.tokens)
    assert not banned & {token for one in completions(model, banned_tokens=banned) for token in one.tokens}


def test_a_response_ends_with_its_first_stop_token_or_at_the_limit():
    sampled = completions(tiny_model())
    assert {one.finish_reason for one in sampled} == {"stop", "length"}
    for one in sampled:
        assert not STOP_TOKENS & set(one.tokens[:-1])
        assert (one.tokens[-1] in STOP_TOKENS) == (one.finish_reason == "stop")
        assert one.finish_reason == "stop" or len(one.tokens) == 9
    endless = completions(tiny_model(), stop_tokens=frozenset())
    assert {(len(one.tokens), one.finish_reason) for one in endless} == {(9, "length")}


@pytest.mark.parametrize("batch_size", [1, 3, 10, 64])
def test_batching_changes_no_sample_and_wastes_no_token(batch_size):
    expected = [one.tokens for one in completions(tiny_model())]
    model, shapes = tiny_model(), []
    model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape))
    assert [one.tokens for one in completions(model, batch_size)] == expected
    assert max(rows for rows, _ in shapes) <= batch_size
    # Each prompt's tokens once, then each token that is followed by another.
    assert sum(shape.numel() for shape in shapes) == sum(map(len, PROMPTS)) + sum(len(one) - 1 for one in expected)


def test_a_waiting_sample_takes_a_finished_ones_row_at_once():
    model, shapes = tiny_model(), []
    model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape))
    lengths = [len(one.tokens) for one in completions(model, batch_size=5)]
    in_waves = sum(max(lengths[start : start + 5]) for start in (0, 5, 10))
    assert len(shapes) - len(PROMPTS) <= sum(lengths) / 5 + max(lengths)
    assert len(shapes) < in_waves


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (None, 0.6), (7, 0.5), (99, 1e-6), (1, 1.0)])
def test_truncation_keeps_what_transformers_keeps(top_k, top_p):
    logprobs = torch.randn(50, 20, generator=torch.Generator().manual_seed(0)).log_softmax(dim=1)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 20)(None, logprobs))
    assert_close(truncate(logprobs, top_k, top_p), expected)


@pytest.mark.parametrize("block", [2, 256])
def test_tokens_are_drawn_in_proportion(monkeypatch, block):
    monkeypatch.setattr(sampling, "BLOCK", block)
    probabilities = torch.tensor([0.6, 0.0, 0.3, 0.08, 0.02])
    generators = [torch.Generator().manual_seed(seed) for seed in range(10_000)]
    shares = draw_tokens(probabilities.log().repeat(10_000, 1), generators).bincount() / 10_000
    assert_close(shares, probabilities, rtol=0, atol=0.015)
    assert shares[1] == 0


def test_a_diverged_model_is_reported():
    model = tiny_model()
    model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(VerlcError, match="logits are not finite"):
        completions(model)
