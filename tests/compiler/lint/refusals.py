"""Jobs that reach what upstream's workers and other entry points refuse, written alike for every release."""

import json
from dataclasses import replace

from tests.compiler.lint.jobs import CRITIC, GRPO, KL, TEACHER, TEACHERS, config_of, words_of
from verlc.upstream.profiles import profile_ids

VERSIONS = [name.removeprefix("verl-") for name in reversed(profile_ids("verl"))]
OWN_GPUS = "actor_rollout_ref.hybrid_engine=false A.strategy=fsdp2 critic.strategy=fsdp2"
ONE_STEP = "one_step_off_policy.main_ppo " + OWN_GPUS
ASYNC = f"fully_async_policy.fully_async_main {OWN_GPUS} data.train_batch_size=0 R.mode=async CORRECTED"
ASYNC += " rollout.total_rollout_steps=12800"
# What each word in capitals stands for, from a release on. `-m` names the module, and `-bare` leaves out the GRPO job.
SHORT = {
    "KL": {"0.4.1": KL},
    "CRITIC": {"0.4.1": CRITIC},
    "TEACHER": {"0.8.0": TEACHER},
    "TEACHERS": {"0.8.0": TEACHERS},
    "TOP_K": {"0.8.0": "distillation.distillation_loss.loss_mode=forward_kl_topk"},
    "V0": {"0.4.1": "", "0.9.0": "trainer.use_v1=false"},
    "ENGINE": {"0.7.0": "trainer.use_legacy_worker_impl=disable", "0.8.0": ""},
    "MEGATRON": {"0.4.1": "--config-name=ppo_megatron_trainer", "0.8.0": "model_engine=megatron"},
    "NO_BRIDGE": {"0.4.1": "", "0.7.0": "A.megatron.use_mbridge=false"},
    "DYNAMIC": {"0.8.0": "MEGATRON A.megatron.dynamic_context_parallel=true A.megatron.max_seqlen_per_dp_cp_rank=1024"},
    "JUDGE": {"0.7.0": "RM.enable=true RM.rollout.name=vllm"},
    "RM": {"0.7.0": "reward_model", "0.7.1": "reward.reward_model"},
    "C": {"0.6.1": "algorithm.rollout_correction"},
    "CORRECTED": {"0.6.1": "R.calculate_log_probs=true"},
    "SPLIT": {"0.8.0": "R.name=sglang R.disaggregation.enabled=true"},
    "DELTA": {"0.9.0": "R.name=sglang R.checkpoint_engine.backend=delta_sharded"},
    "SEPARATE": {
        "0.9.0": "trainer.v1.trainer_mode=separate_async trainer.v1.separate_async.parameter_sync_step=2 R.nnodes=1 "
        "R.checkpoint_engine.backend=nccl"
    },
    "DAPO": {"0.4.1": "-mrecipe.dapo.main_dapo"},
    "ONE_STEP": {"0.5.0": f"-mrecipe.{ONE_STEP}", "0.7.1": f"-mverl.experimental.{ONE_STEP}"},
    "ASYNC": {"0.6.1": f"-mrecipe.{ASYNC}", "0.7.1": f"-mverl.experimental.{ASYNC}"},
    "FSDP_SFT": {"0.4.1": "-mverl.trainer.fsdp_sft_trainer -bare"},
    "SFT": {"0.6.1": "-mverl.trainer.sft_trainer -bare"},
    "GENERATION": {"0.4.1": "-mverl.trainer.main_generation -bare"},
    "GENERATION_SERVER": {"0.6.1": "-mverl.trainer.main_generation_server -bare R.name=vllm"},
}


def as_of(version, by_first_version):
    return [text for since, text in by_first_version.items() if VERSIONS.index(since) <= VERSIONS.index(version)][-1]


def _expanded(text, version, folder):
    for word in text.split():
        head, dot, rest = word.partition(".")
        if word.startswith("MODEL:"):  # A model's folder with this architecture, and any further fields set to 1.
            _, name, *fields = word.split(":")
            content = {"model_type": "own", "architectures": [name], **dict.fromkeys(fields, 1)}
            (folder / "config.json").write_text(json.dumps(content))
            yield f"M.path={folder}"
        elif head in SHORT:
            yield from _expanded(as_of(version, SHORT[head]) + dot + rest, version, folder)
        else:
            yield word


def job(text, version, folder=None):
    """The config of a job that `torchrun` would start on eight GPUs."""
    words = list(_expanded(text, version, folder))
    module = next((word[2:] for word in words if word.startswith("-m")), None)
    flags, rest = [word for word in words if word[:2] == "--"], [word for word in words if word[0] != "-"]
    base = "" if "-bare" in words else f"{GRPO} data.return_raw_chat=true"
    config = config_of(words_of(*flags, base, *rest), f"verl-{version}", module=module)
    return replace(config, launch=replace(config.launch, processes=8))
