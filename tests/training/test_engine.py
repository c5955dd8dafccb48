"""The embedded rollout engine."""

import pytest
import torch
from torch.testing import assert_close
from transformers import TopKLogitsWarper, TopPLogitsWarper

from training.tiny import END, SHAPES, plain_evaluate, tiny_model
from verlc.errors import VerlcError
from verlc.recipe.model import Sampling
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import Request
from verlc_runtime.rollout.sampling import draw_tokens, truncate

REQUESTS = [Request((2, 5, 6, 7, 8, 9, 3), 5, seed=10), Request((3,), 5, seed=20), Request((2, 5, 9, 3), 5, seed=30)]
STOP_TOKENS = {END, 1}


def engine_for(model, batch_size=64, **changes):
    sampling = Sampling(samples_per_prompt=5, max_response_tokens=9, **changes)
    return EmbeddedEngine(Policy(model, torch.float32, sampling.temperature), sampling, STOP_TOKENS, batch_size)


def completions(engine):
    return [completion for group in engine.generate(REQUESTS) for completion in group]


@pytest.mark.parametrize("kind", SHAPES)
def test_sampled_logprobs_are_the_stock_models(kind):
    model = tiny_model(kind)
    sampled = completions(engine_for(model, temperature=1.4, top_k=12))
    prompts = [request.prompt for request in REQUESTS for _ in range(request.samples)]
    expected, _, mask = plain_evaluate(model, [(p, one.tokens) for p, one in zip(prompts, sampled, strict=True)], 1.4)
    assert_close(torch.tensor([logprob for one in sampled for logprob in one.logprobs]), expected[mask])


def test_a_response_ends_with_its_first_stop_token_or_at_the_limit():
    sampled = completions(engine_for(tiny_model()))
    assert {one.finish_reason for one in sampled} == {"stop", "length"}
    for one in sampled:
        assert not STOP_TOKENS & set(one.tokens[:-1])
        assert (one.tokens[-1] in STOP_TOKENS) == (one.finish_reason == "stop")
        assert one.finish_reason == "stop" or len(one.tokens) == 9
    endless = completions(engine_for(tiny_model(), ignore_eos=True))
    assert {(len(one.tokens), one.finish_reason) for one in endless} == {(9, "length")}


@pytest.mark.parametrize("batch_size", [1, 3, 10, 64])
def test_batching_changes_no_sample_and_wastes_no_token(batch_size):
    expected = [one.tokens for one in completions(engine_for(tiny_model()))]
    model, shapes = tiny_model(), []
    model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape))
    assert [one.tokens for one in completions(engine_for(model, batch_size))] == expected
    assert max(rows for rows, _ in shapes) <= batch_size
    # One row for each prompt, then one for each token that is followed by another.
    assert sum(rows for rows, _ in shapes) == len(REQUESTS) + sum(len(tokens) - 1 for tokens in expected)


def test_completions_carry_the_version_of_the_last_sync():
    model = tiny_model()
    engine = engine_for(model)
    engine.sync_weights(model.named_parameters(), version=7)
    assert {one.policy_version for one in completions(engine)} == {7}


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (None, 0.6), (7, 0.5), (99, 1e-6), (1, 1.0)])
def test_truncation_keeps_what_transformers_keeps(top_k, top_p):
    logprobs = torch.randn(50, 20, generator=torch.Generator().manual_seed(0)).log_softmax(dim=1)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 20)(None, logprobs))
    assert_close(truncate(logprobs, top_k, top_p), expected)


def test_tokens_are_drawn_in_proportion():
    probabilities = torch.tensor([0.6, 0.0, 0.3, 0.08, 0.02])
    generators = [torch.Generator().manual_seed(seed) for seed in range(10_000)]
    shares = draw_tokens(probabilities.log().repeat(10_000, 1), generators).bincount() / 10_000
    assert_close(shares, probabilities, rtol=0, atol=0.015)
    assert shares[1] == 0


def test_a_diverged_model_is_reported():
    model = tiny_model()
    model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(VerlcError, match="logits are not finite"):
        completions(engine_for(model))
