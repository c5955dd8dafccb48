"""Whole runs against a plain loop built from verl's functions and fed the same samples."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import PeftModel
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from tests.runtime.tiny import plain_evaluate
from tests.runtime.upstream import Bag, verl_correction, verl_loss, verl_scheduler
from verlc.recipe.load import load_recipe
from verlc_runtime.algorithms.losses import LossInputs

CORRECTION = (
    "correction={{old_policy: {}, weights: {{level: token, upper: 0.8, normalise: true}}, "
    "reject: [{{measure: token_k1, upper: 1.4}}]}}"
)
PPO = [
    "advantage={estimator: gae, gamma: 0.95, lam: 0.9}",
    "critic={value_clip: 0.05, passes: 2, optimizer: {lr: 0.01, eps: 0.001}}",
    "schedule={prompts_per_iteration: 3, prompts_per_update: 2, epochs: 2, frozen_iterations: 1}",
    "kl.in_reward={coef: 0.2, estimator: k1, adaptive: {target: 0.05, horizon: 20}}",
]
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
    "gspo": ["loss={policy: gspo, dual_clip: null, clip_low: 0.01, aggregation: seq-mean-token-mean}"],
    "groups without a gradient": ["reward.function=reward.py:ends_with_a", "schedule.epochs=3"],
    "covariance over the update": [
        "loss={policy: kl_cov, covariance_share: 0.2}",
        "placement.micro_batch_tokens=14",
        "schedule.passes=2",
    ],
    # Top-k makes the engine's distribution differ from the learner's.
    "corrected": ["sampling.top_k=8", CORRECTION.format("learner")],
    "bypass": ["sampling.top_k=8", CORRECTION.format("engine"), "loss.policy=gpg", "placement.micro_batch_tokens=14"],
    "no baseline scale": ["advantage.divide_by_std=false", "loss.aggregation=seq-mean-token-sum-norm"],
}


def verl_rewards(verl, recipe, controller, scores, old, reference, mask):
    rewards = torch.zeros_like(old)
    rewards[range(len(scores)), mask.sum(dim=1) - 1] = torch.tensor(scores)
    if not recipe.kl.in_reward:
        return rewards
    batch = Bag(response_mask=mask, token_level_scores=rewards, old_log_probs=old, ref_log_prob=reference)
    batch["batch_size"] = [len(scores)]
    verl.apply_kl_penalty(SimpleNamespace(batch=batch), controller, recipe.kl.in_reward.estimator)
    return batch["token_level_rewards"]


def verl_advantages(verl, recipe, rewards, mask):
    groups = np.arange(len(rewards)) // recipe.sampling.samples_per_prompt
    divide = recipe.advantage.divide_by_std
    return verl.compute_grpo_outcome_advantage(rewards, mask, groups, norm_adv_by_std_in_grpo=divide)[0]


class PlainCritic:
    def __init__(self, verl, recipe, model):
        self.verl, self.recipe, self.model = verl, recipe, model
        settings = recipe.critic.optimizer
        self.optimizer = torch.optim.AdamW(model.parameters(), settings.lr, settings.betas, settings.eps)

    def values(self, sequences):
        rows = [self.model(torch.tensor([p + r])).logits[0, len(p) - 1 : -1, 0] for p, r in sequences]
        return pad_sequence(rows, batch_first=True)

    def advantages_then_update(self, sequences, rewards, mask, size):
        critic, settings = self.recipe.critic, self.recipe.advantage
        old = self.values(sequences).detach()
        gae = self.verl.compute_gae_advantage_return
        advantages, returns = gae(rewards, old, mask.float(), settings.gamma, settings.lam)
        for start in [*range(0, len(sequences), size)] * critic.passes:
            columns = (column[start : start + size] for column in (self.values(sequences), returns, old, mask))
            self.verl.compute_value_loss(*columns, critic.value_clip)[0].backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return advantages


def replay(verl, run, model, reference_model, critic=None):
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
        engine = pad_sequence([torch.tensor(sample["logprobs"]) for sample in samples], batch_first=True)
        if not sampling.top_k:
            assert_close(engine, old, rtol=0, atol=1e-3)
        rewards = verl_rewards(verl, recipe, controller, scores, old, reference, mask)
        bypass, kept, weights = recipe.correction.old_policy == "engine" and recipe.correction, mask, None
        if recipe.correction.weights and not bypass:
            correct = verl.compute_rollout_correction_and_rejection_mask
            found, kept, _ = correct(old, engine, mask.float(), **verl_correction(recipe.correction))
            kept, weights = kept.bool(), found.batch["rollout_is_weights"]
            assert [sample["response_mask"] for sample in samples] == [
                k[m].int().tolist() for k, m in zip(kept, mask, strict=True)
            ]
        if critic:
            advantages = critic.advantages_then_update(sequences, rewards, kept, size)
        else:
            advantages = verl_advantages(verl, recipe, rewards, kept)
        if iteration <= schedule.frozen_iterations:
            continue
        for start in [*range(0, len(samples), size)] * schedule.passes:
            logprobs, entropy, _ = plain_evaluate(model, sequences, sampling.temperature)
            columns = (kept, logprobs, engine if bypass else old, advantages, entropy, reference, weights)
            inputs = LossInputs(*(None if column is None else column[start : start + size] for column in columns))
            divisors = {"sequences": size, "tokens": int(mask[start : start + size].sum()), "scale_tokens": 6}
            verl_loss(verl, recipe.loss, recipe.kl.in_loss, inputs, bypass=bypass, **divisors)[0].backward()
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


def test_ppo_ends_at_verls_actor_and_critic(verl, workspace):
    AutoModelForTokenClassification.from_pretrained(workspace.model, num_labels=1).save_pretrained("critic")
    run = workspace.train(*PPO, "critic.path=critic")
    model, value_model = (
        AutoModelForCausalLM.from_pretrained(workspace.model),
        AutoModelForTokenClassification.from_pretrained("critic"),
    )
    critic = PlainCritic(verl, load_recipe(run.folder / "config.resolved.yaml"), value_model)
    replay(verl, run, model, deepcopy(model), critic)
    assert_close(AutoModelForCausalLM.from_pretrained(run.final).state_dict(), model.state_dict(), rtol=0, atol=2e-5)
    saved = AutoModelForTokenClassification.from_pretrained(run.final / "critic")
    assert_close(saved.state_dict(), value_model.state_dict(), rtol=0, atol=2e-5)
    assert max(run.metric("critic/vf_clipfrac")) > 0
