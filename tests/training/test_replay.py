"""Whole runs against a plain loop built from verl's functions and fed the same samples."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from training.tiny import plain_evaluate
from training.upstream import Bag, verl_loss, verl_scheduler
from verlc.recipe import load_recipe
from verlc_runtime.algorithms.losses import LossInputs

JOBS = {
    "one update a step": ["schedule.prompts_per_update=3"],
    "everything on": [
        "schedule={prompts_per_iteration: 3, prompts_per_update: 2, passes: 2, epochs: 2, max_iterations: 6}",
        "schedule.frozen_iterations=1",
        "sampling.temperature=0.7",
        "loss={clip_low: 0.1, clip_high: 0.3, aggregation: seq-mean-token-mean, entropy_coef: 0.05}",
        "kl.in_loss={coef: 0.1, estimator: k3+}",
        "kl.in_reward={coef: 0.2, estimator: k1, adaptive: {target: 0.05, horizon: 20}}",
        "optimizer={lr: 0.01, eps: 0.001, betas: [0.8, 0.9], weight_decay: 0.3, max_grad_norm: 0.5}",
        "optimizer.lr_schedule=cosine",
        "optimizer.warmup_ratio=0.2",
        "placement.micro_batch_tokens=14",
    ],
    "no baseline scale": ["advantage.divide_by_std=false", "loss.aggregation=seq-mean-token-sum-norm"],
}


def verl_advantages(verl, recipe, controller, scores, old, reference, mask):
    rewards = torch.zeros_like(old)
    rewards[range(len(scores)), mask.sum(dim=1) - 1] = torch.tensor(scores)
    if recipe.kl.in_reward:
        batch = Bag(response_mask=mask, token_level_scores=rewards, old_log_probs=old, ref_log_prob=reference)
        batch["batch_size"] = [len(scores)]
        verl.apply_kl_penalty(SimpleNamespace(batch=batch), controller, recipe.kl.in_reward.estimator)
        rewards = batch["token_level_rewards"]
    groups = np.arange(len(scores)) // recipe.sampling.samples_per_prompt
    divide = recipe.advantage.divide_by_std
    return verl.compute_grpo_outcome_advantage(rewards, mask, groups, norm_adv_by_std_in_grpo=divide)[0]


def replay(verl, run, model, reference_model):
    recipe = load_recipe(run.folder / "config.resolved.yaml")
    settings, schedule, sampling, penalty = recipe.optimizer, recipe.schedule, recipe.sampling, recipe.kl.in_reward
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.lr, settings.betas, settings.eps, settings.weight_decay)
    iterations = run.column("metrics", "iteration")
    scheduler = verl_scheduler(verl, optimizer, settings, schedule.max_iterations or len(iterations))
    controller = penalty and verl.AdaptiveKLController(penalty.coef, penalty.adaptive.target, penalty.adaptive.horizon)
    size = schedule.prompts_per_update * sampling.samples_per_prompt
    for iteration in iterations:
        samples = [record for record in run.log("trajectories") if record["iteration"] == iteration]
        scores = [record["score"] for record in run.log("rewards") if record["iteration"] == iteration]
        sequences = [(sample["prompt_tokens"], sample["response_tokens"]) for sample in samples]
        with torch.no_grad():
            old, _, mask = plain_evaluate(model, sequences, sampling.temperature)
            reference = plain_evaluate(reference_model, sequences, sampling.temperature)[0]
        sampled = torch.tensor([logprob for sample in samples for logprob in sample["logprobs"]])
        assert_close(sampled, old[mask], rtol=0, atol=1e-3)
        advantages = verl_advantages(verl, recipe, controller, scores, old, reference, mask)
        if iteration <= schedule.frozen_iterations:
            continue
        for start in [*range(0, len(samples), size)] * schedule.passes:
            logprobs, entropy, _ = plain_evaluate(model, sequences, sampling.temperature)
            columns = (mask, logprobs, old, advantages, entropy, reference)
            inputs = LossInputs(*(column[start : start + size] for column in columns))
            verl_loss(verl, recipe.loss, recipe.kl.in_loss, inputs, size, sampling.max_response_tokens)[0].backward()
            torch.nn.utils.clip_grad_norm_(trained, settings.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()


@pytest.mark.parametrize("settings", JOBS.values(), ids=JOBS)
def test_full_training_ends_at_verls_weights(verl, workspace, settings):
    run = workspace.train(*settings)
    model = AutoModelForCausalLM.from_pretrained(workspace.model)
    base = deepcopy(model)
    replay(verl, run, model, base)
    saved = AutoModelForCausalLM.from_pretrained(run.final)
    assert_close(saved.state_dict(), model.state_dict(), rtol=0, atol=2e-5)
    assert (saved.lm_head.weight - base.lm_head.weight).abs().max() > 1e-2


def test_a_loaded_adapter_ends_at_verls_weights_with_the_base_as_reference(verl, workspace):
    lora = "model.lora={rank: 2, alpha: 8}"
    start = workspace.train(lora).final
    run = workspace.train(lora, f"model.lora.adapter={start}", *JOBS["everything on"])
    base, first, second = (AutoModelForCausalLM.from_pretrained(workspace.model) for _ in range(3))
    model = PeftModel.from_pretrained(first, start, is_trainable=True)
    replay(verl, run, model, base)
    assert_close(PeftModel.from_pretrained(second, run.final).state_dict(), model.state_dict(), rtol=0, atol=2e-5)
    assert run.metric("actor/reward_kl_penalty")[0] != pytest.approx(0, abs=1e-3)
