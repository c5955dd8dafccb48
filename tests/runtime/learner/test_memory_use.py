"""Masters, offloading, and what the learner does when memory runs out."""

import json

import pytest
import torch
from torch.testing import assert_close

from tests.runtime.learners import experiences_for, make_worker, trained_weights, update
from verlc_runtime.models.backbone import Backbone
from verlc_runtime.models.packing import Context
from verlc_runtime.rollout import decoder
from verlc_runtime.rollout.engine import Decoding, Request

BFLOAT16, LORA = "placement.precision=bfloat16", "model.lora={rank: 3, alpha: 4}"
KL = "kl.in_loss={coef: 0.1, estimator: k3}"


def limit_memory(monkeypatch, is_too_much):
    """Memory runs out at the end of a forward pass, when earlier ones have already left their gradients."""
    states = Backbone.states

    def limited(backbone, tokens, *given, **named):
        found = states(backbone, tokens, *given, **named)
        return torch.empty(2**60, dtype=torch.uint8) if is_too_much(backbone, tokens.shape[1]) else found

    monkeypatch.setattr(Backbone, "states", limited)


def test_steps_too_small_for_bfloat16_add_up_in_the_masters(workspace):
    worker = make_worker(BFLOAT16)
    norm = worker._models.actor.model.model.norm.weight
    for _ in range(2):
        update(worker, lr=5e-4)
    assert (norm.dtype, bool((norm == 1).all())) == (torch.bfloat16, True)
    for _ in range(16):
        update(worker, lr=5e-4)
    master = trained_weights(worker)["model.norm.weight"]
    assert (master.dtype, bool((norm == 1).all())) == (torch.float32, False)
    assert_close(norm, master.bfloat16(), rtol=0, atol=0)


def test_a_run_in_bfloat16_replays_exactly_and_its_weights_load_in_float32(workspace, verlc):
    run = workspace.train(BFLOAT16, KL, "checkpoints.every=1")
    outcome = run.outcome()
    assert json.loads((run.final / "config.json").read_text())["dtype"] == "float32"
    assert verlc("train", "--resume-from", run.final.parent / "step-000002").exit_code == 0
    assert run.outcome() == outcome


def test_the_reference_and_an_adapter_work_in_bfloat16(workspace):
    for backbone in (make_worker(BFLOAT16, KL)._models.reference, make_worker(BFLOAT16, LORA)._models.actor):
        assert {weight.dtype for weight in backbone.parameters()} == {torch.bfloat16}


def test_a_pass_of_the_reference_thaws_no_frozen_adapter(workspace):
    worker = make_worker(LORA, KL)
    frozen = worker._models.actor.layers[0].requires_grad_(False)
    worker.infer_batch("reference", [one.sequence for one in experiences_for("actor")])
    assert not any(weight.requires_grad for weight in frozen.parameters())
    assert any(weight.requires_grad for weight in worker._models.actor.layers[1].parameters())


def test_offloaded_masters_are_apart_from_the_weights_and_learn_the_same(workspace):
    plain, offloaded = make_worker(), make_worker("placement.offload=true")
    assert [bool(each._models.train_states["actor"].optimiser_tensors()) for each in (plain, offloaded)] == [
        False,
        True,
    ]
    assert [update(offloaded).grad_norm for _ in range(2)] == [update(plain).grad_norm for _ in range(2)]
    assert_close(trained_weights(offloaded), trained_weights(plain), rtol=0, atol=0)


@pytest.mark.parametrize("model", [(KL,), (LORA,)])
def test_room_is_made_of_all_that_a_weight_transfer_does_not_read(workspace, tmp_path, model):
    plain, worker = (make_worker(BFLOAT16, *model, f"placement.vllm.offload_learner={on}") for on in (False, True))
    for learner in (plain, worker):
        update(learner)
        tensors = [weight for backbone in learner._models.backbones for weight in backbone.parameters()]
        sent = [weight.requires_grad for weight in tensors]
        tensors += learner._models.train_states["actor"].optimiser_tensors()
        before = [tensor.data for tensor in tensors]
        learner.offload()
        stays = [tensor.data_ptr() == old.data_ptr() for tensor, old in zip(tensors, before, strict=True)]
        assert all(stays) if learner is plain else stays == sent + [False] * 3 * sum(sent)
    # An interrupt saves while vLLM is awake.
    worker.save_state(tmp_path / "state")
    assert update(worker).grad_norm == update(plain).grad_norm
    assert_close(trained_weights(worker), trained_weights(plain), rtol=0, atol=0)


def test_running_out_of_memory_halves_the_micro_batch_and_redoes_the_update(workspace, monkeypatch):
    plain, worker, widths = make_worker(), make_worker("placement.micro_batch_tokens=20"), []
    expected = update(plain)
    limit_memory(monkeypatch, lambda backbone, width: widths.append(width) or len(widths) == 2)
    found = update(worker)
    assert worker.warnings() == [
        f"memory ran out, so the run goes on with `placement.micro_batch_tokens: {widths[0] // 2}`"
    ]
    assert max(widths[2:]) < widths[0]
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-6)
    assert_close(trained_weights(worker), trained_weights(plain), rtol=0, atol=1e-5)


def test_then_layers_are_recomputed_and_then_it_is_an_error(workspace, monkeypatch):
    worker, widths = make_worker(), []
    limit_memory(monkeypatch, lambda backbone, width: widths.append(width) or not backbone.is_checkpointed)
    update(worker)
    assert widths[0] == widths[-1] > widths[-2]
    assert worker.warnings()[-1].endswith("`placement.gradient_checkpointing: true`")
    limit_memory(monkeypatch, lambda backbone, width: True)
    with pytest.raises(RuntimeError, match="allocate"):
        worker.infer_batch("actor", [one.sequence for one in experiences_for("actor")])


def test_the_decoders_kept_cache_goes_first(workspace, monkeypatch):
    worker = make_worker()
    worker._models.actor.step_recorder = lambda: lambda work: work() or work
    worker.generate([Request(Context((2, 3)), 2, 0)], Decoding(3), 0)
    limit_memory(monkeypatch, lambda backbone, width: backbone in decoder._kept)
    update(worker)
    assert worker.warnings() == [
        "memory ran out, so the run goes on with no CUDA graphs, which kept the decoder's cache"
    ]


def test_a_run_says_what_it_did_about_memory(workspace, monkeypatch):
    plain = workspace.train()
    limit_memory(monkeypatch, lambda backbone, width: torch.is_grad_enabled() and width > 16)
    assert "warning: memory ran out" in workspace.invoke(options=["--run-id", "r"]).stderr
    assert_close(workspace.run("r").weights, plain.weights, rtol=0, atol=5e-5)
