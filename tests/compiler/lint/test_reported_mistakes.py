"""Mistakes that users have reported upstream, and their siblings: each is found, and its mended twin is clean."""

import pytest

from tests.compiler.lint.jobs import spelt_out
from tests.compiler.lint.test_known_bugs import script
from verlc.lint.job import load_job

LOSS = "distillation.distillation_loss"
ALONE = f"TEACHER {LOSS}.use_task_rewards=false"

# The release, the job, the key that is reported, and the word that mends the job.
MISTAKES = [
    ("verl-0.9.0", "MEGATRON A.megatron.dist_checkpointing_path=/data/m",
     "A.megatron.dist_checkpointing_path", "A.megatron.use_dist_checkpointing=true"),
    ("verl-0.5.0", "MEGATRON A.megatron.use_dist_checkpointing=true",
     "A.megatron.dist_checkpointing_path", "A.megatron.dist_checkpointing_path=/data/m"),
    ("verl-0.8.0", "MEGATRON KL Ref.megatron.use_dist_checkpointing=true",
     "Ref.megatron.dist_checkpointing_path", "Ref.megatron.dist_checkpointing_path=/data/m"),
    ("verl-0.9.0", f"{ALONE} KL", "A.use_kl_loss", f"{LOSS}.use_task_rewards=true"),
    ("verl-0.8.0", f"{ALONE} A.entropy_coeff=0.01", "A.entropy_coeff", "A.entropy_coeff=0"),
    ("verl-0.9.1", f"{ALONE} {LOSS}.distillation_loss_coef=2",
     f"{LOSS}.distillation_loss_coef", f"{LOSS}.use_task_rewards=true"),
    ("verl-0.9.0", f"TEACHER {LOSS}.clip_ratio_low=0.1", f"{LOSS}.clip_ratio_low", f"{LOSS}.use_policy_gradient=true"),
    ("verl-0.9.0", f"TEACHER {LOSS}.topk=8", f"{LOSS}.topk", f"{LOSS}.loss_mode=forward_kl_topk"),
    ("verl-0.9.0", "distillation.nnodes=1 T.teacher_model.model_path=org/t",
     "T.teacher_model.model_path", "distillation.enabled=true"),
    ("verl-0.5.0", "A.entropy_from_logits_with_chunking=true M.use_remove_padding=false",
     "A.entropy_from_logits_with_chunking", "M.use_remove_padding=true"),
    ("verl-0.9.0", "A.fsdp_config.entropy_from_logits_with_chunking=true M.use_remove_padding=false",
     "A.fsdp_config.entropy_from_logits_with_chunking", "M.use_remove_padding=true"),
    ("verl-0.5.0", "reward_model.reward_manager=batch",
     "reward_model.reward_manager", "custom_reward_function.path=/data/r.py"),
    ("easyr1-b44b311", "worker.rollout.val_override_config.do_sample=false",
     "worker.rollout.val_override_config.do_sample", None),
]  # fmt: skip


@pytest.mark.parametrize(("release", "job", "key", "mend"), MISTAKES, ids=[key for _, _, key, _ in MISTAKES])
def test_a_mistake_is_reported_until_it_is_mended(release, job, key, mend, tmp_path):
    def reported(words):
        findings = load_job(script(words, release, tmp_path)).diagnostics
        return any(spelt_out(key) in each.keys and each.severity != "info" for each in findings)

    assert reported(job.split())
    assert not reported([*job.split(), mend] if mend else [])
