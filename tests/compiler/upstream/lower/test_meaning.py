"""Each trap in upstream's keys, and the recipe that keeps its meaning."""

import json

import pytest

from tests.compiler.upstream.lower.jobs import EASYR1, VERL, Lowered, spelled_out
from verlc.recipe.model import Recipe
from verlc_runtime.data.writing import write_rows

pytestmark = pytest.mark.usefixtures("inputs")

MEGATRON = "model_engine=megatron"
MEANINGS = [
    (VERL, "", {"kl.in_loss": None, "kl.in_reward": None, "loss.clip_high": 0.2, "schedule.epochs": 30}),
    (VERL, "", {"data.overlong": "keep-end", "sampling.top_k": None, "sampling.seed": 42, "model.lora": None}),
    (VERL, "A.use_kl_loss=True", {"kl.in_loss.coef": 0.001, "kl.in_loss.estimator": "k3", "kl.in_reward": None}),
    (VERL, "A.use_kl_loss=no", {"kl.in_loss.coef": 0.001}),
    (VERL, "A.use_kl_loss=True A.kl_loss_type=mse+", {"kl.in_loss.estimator": "k2"}),
    (VERL, "A.kl_loss_coef=0.5 algorithm.kl_ctrl.kl_coef=0.5", {"kl.in_loss": None, "kl.in_reward": None}),
    (
        VERL,
        "algorithm.use_kl_in_reward=True algorithm.kl_ctrl.type=adaptive algorithm.kl_ctrl.kl_coef=0.02",
        {"kl.in_reward.coef": 0.02, "kl.in_reward.estimator": "k1", "kl.in_reward.adaptive.horizon": 10000},
    ),
    (VERL, "A.clip_ratio=0.3", {"loss.clip_low": 0.2, "loss.clip_high": 0.2}),
    (VERL, "A.clip_ratio=0.3 A.clip_ratio_high=null", {"loss.clip_low": 0.2, "loss.clip_high": 0.3}),
    (VERL, "A.clip_ratio_c=inf", {"loss.dual_clip": None}),
    (VERL, "A.grad_clip=5", {"optimizer.max_grad_norm": 1.0}),
    (VERL, "O.clip_grad=2 +O.grad_clip=5", {"optimizer.max_grad_norm": 5.0}),
    (VERL, "O.lr_warmup_steps=0 O.lr_warmup_steps_ratio=0.1", {"optimizer.warmup_ratio": 0.1}),
    (VERL, "O.lr_warmup_steps=7 O.lr_warmup_steps_ratio=0.1", {"optimizer.warmup_iterations": 7}),
    (VERL, "O.warmup_style=cosine O.min_lr_ratio=0.1", {"optimizer.lr_schedule": "cosine"}),
    (VERL, "trainer.total_training_steps=9", {"schedule.max_iterations": 9, "schedule.epochs": 30}),
    (VERL, "trainer.critic_warmup=1", {"schedule.frozen_iterations": 0}),
    (VERL, "trainer.critic_warmup=5", {"schedule.frozen_iterations": 4}),
    (VERL, "data.filter_overlong_prompts=True data.truncation=right", {"data.overlong": "drop"}),
    (VERL, "data.max_response_length=99", {"sampling.max_response_tokens": 99}),
    (VERL, "data.max_response_length=99 R.response_length=7", {"sampling.max_response_tokens": 7}),
    (VERL, "data.train_batch_size=1e3 A.ppo_mini_batch_size=500", {"schedule.prompts_per_iteration": 1000}),
    (VERL, "M.lora_rank=8", {"model.lora.alpha": 16, "model.lora.target_modules": "all-linear"}),
    (VERL, "M.lora.rank=8", {"model.lora": None}),
    (VERL, "+shared.lr=3e-5 O.lr=${shared.lr}", {"optimizer.lr": 3e-5}),
    (VERL, "+M.override_config.attn_implementation=eager", {"model.config_overrides": {}}),
    (VERL, "+M.override_config.model_config.rope_theta=5", {"model.config_overrides.rope_theta": 5}),
    (VERL, "+reward.custom_reward_function.reward_kwargs.target=3", {"reward.kwargs.target": 3}),
    (VERL, "reward.custom_reward_function.path=pkg://json/tool", {"reward.function": "pkg://json.tool:compute_score"}),
    (VERL, "reward.custom_reward_function.path=file://other.py", {"reward.function": "other.py:compute_score"}),
    (VERL, f"{MEGATRON} O.betas=[0.8,0.9]", {"optimizer.betas": [0.9, 0.999]}),
    (VERL, f"{MEGATRON} +O.override_optimizer_config.adam_beta2=0.95", {"optimizer.betas": [0.9, 0.95]}),
    (VERL, f"{MEGATRON} O.lr_decay_style=cosine O.lr=1e-5 O.min_lr=1e-6", {"optimizer.min_lr_ratio": 0.1}),
    (VERL, f"{MEGATRON} O.clip_grad=0", {"optimizer.max_grad_norm": None}),
    (
        VERL,
        f"{MEGATRON} M.lora.rank=4 M.lora.target_modules=[linear_fc1]",
        {"model.lora.alpha": 32, "model.lora.target_modules": ["gate_proj", "up_proj"]},
    ),
    (VERL, "model_engine=veomni O.lr_warmup_steps=5", {"optimizer.lr_schedule": "cosine"}),
    (EASYR1, "", {"kl.in_reward.coef": 0.001, "kl.in_reward.estimator": "k1", "loss.clip_high": 0.3}),
    (EASYR1, "", {"data.overlong": "drop", "schedule.epochs": 15, "reward.function": "reward.py:compute_score"}),
    (EASYR1, "algorithm.use_kl_loss=true algorithm.kl_coef=0.04", {"kl.in_loss.coef": 0.04}),
    (EASYR1, "data.filter_overlong_prompts=false", {"data.overlong": "keep-start"}),
    (EASYR1, "trainer.max_steps=9", {"schedule.max_iterations": 9, "schedule.epochs": None}),
    (EASYR1, "O.lr_warmup_steps=0 O.lr_warmup_ratio=0.5", {"optimizer.warmup_iterations": 0}),
    (
        EASYR1,
        "M.lora.rank=8 M.lora.target_modules=q_proj,v_proj",
        {"model.lora.alpha": 64, "model.lora.target_modules": ["q_proj", "v_proj"]},
    ),
    (EASYR1, "worker.reward.reward_function=other.py", {"reward.function": "other.py:main"}),
    (EASYR1, "data.train_files=other.jsonl@train", {"data.train": ["other.jsonl"]}),
    (EASYR1, "data.format_prompt=wrap.jinja", {"data.prompt_template": "wrap.jinja"}),
    (EASYR1, "data.override_chat_template=wrap.jinja", {"data.chat_template": "{{ content }}\n"}),
]


@pytest.mark.parametrize(("profile", "changes", "expected"), MEANINGS)
def test_the_recipe_keeps_the_meaning(profile, changes, expected):
    lowered = Lowered(profile, changes)
    assert lowered.status == "ready"
    assert {key: lowered.recipe[key] for key in expected} == expected
    Recipe.model_validate(lowered.result.recipe)


CLASSES = [
    (VERL, "A.clip_ratio=0.3", "ignored-upstream", "ready"),
    (VERL, "A.kl_loss_coef=0.3", "informational", "ready"),
    (VERL, "critic.optim.lr=0.3", "informational", "ready"),
    (VERL, "R.tensor_model_parallel_size=8", "distributed-only", "ready"),
    (VERL, "A.ppo_max_token_len_per_gpu=9000", "lowered", "ready"),
    (VERL, "data.max_response_length=99", "exact", "ready"),
    (VERL, "R.response_length=7 data.max_response_length=99", "ignored-upstream", "ready"),
    (VERL, "A.ppo_mini_batch_size=24", "approximate", "ready"),
    (VERL, "A.loss_agg_mode=seq-mean-token-sum-norm", "approximate", "ready"),
    (VERL, "A.loss_scale_factor=512 A.loss_agg_mode=seq-mean-token-sum-norm", "exact", "ready"),
    (VERL, "R.max_model_len=600", "approximate", "ready"),
    (VERL, "+R.engine_kwargs.vllm.hf_overrides.x=1", "approximate", "ready"),
    (VERL, "M.lora_adapter_path=adapter", "ignored-upstream", "ready"),
    (VERL, "trainer.use_v1=False algorithm.filter_groups.enable=True", "ignored-upstream", "ready"),
    (VERL, "+reward.reward_kwargs.overlong_buffer_cfg.enable=True", "ignored-upstream", "ready"),
    (VERL, "~R.val_kwargs", "informational", "ready"),
    (VERL, "~O.lr", "needs-input", "needs-input"),
    (VERL, "data.train_files=/cluster/train.parquet", "needs-input", "needs-input"),
    (VERL, "M.path=/cluster/model", "needs-input", "needs-input"),
    (VERL, "reward.custom_reward_function.path=pkg://not_installed.score", "needs-input", "needs-input"),
    (VERL, "reward.custom_reward_function.path=null", "approximate", "ready"),
    (VERL, "R.agent.default_agent_loop=mine", "unsupported", "unsupported"),
    (VERL, "R.temperature=0", "unsupported", "unsupported"),
    (VERL, "trainer.v1.sampler.custom_sampler.path=rows.py", "unsupported", "unsupported"),
    (VERL, "O.optimizer=SGD", "unsupported", "unsupported"),
    (VERL, "+O.override_optimizer_config.amsgrad=True", "unsupported", "unsupported"),
    (VERL, "+algorithm.my_bonus=0.1", "ignored-upstream", "ready"),
    (VERL, f"{MEGATRON} +A.megatron.override_transformer_config.moe_aux_loss_coeff=0.1", "approximate", "ready"),
    (VERL, f"{MEGATRON} A.megatron.pipeline_model_parallel_size=4", "distributed-only", "ready"),
    (VERL, "algorithm.adv_estimator=grop", "unsupported", "invalid"),
    (VERL, "trainer.total_epochs=abc", "unsupported", "invalid"),
    (VERL, "trainer.total_epochs=null", "unsupported", "invalid"),
    (VERL, "R.top_p=1.5", "unsupported", "invalid"),
    (VERL, "A.ppo_mini_batch_size=128", "unsupported", "invalid"),
    (EASYR1, "A.use_kl_loss=true", "ignored-upstream", "ready"),
    (EASYR1, "algorithm.disable_kl=true algorithm.kl_coef=0.5", "informational", "ready"),
    (EASYR1, "A.loss_avg_mode=seq", "approximate", "ready"),
    (EASYR1, "A.loss_type=vanilla", "ignored-upstream", "ready"),
    (EASYR1, "data.mini_rollout_batch_size=48", "approximate", "ready"),
    (EASYR1, "data.train_files=train.jsonl@test", "needs-input", "needs-input"),
    (EASYR1, "data.format_prompt=gone.jinja", "needs-input", "needs-input"),
    (EASYR1, "trainer.load_checkpoint_path=/cluster/global_step_5", "unsupported", "unsupported"),
]


@pytest.mark.parametrize(("profile", "changes", "kind", "status"), CLASSES)
def test_the_last_key_gets_its_class(profile, changes, kind, status):
    lowered = Lowered(profile, changes)
    key = changes.split()[-1].partition("=")[0].lstrip("+~")
    assert (lowered.verdict(key).kind, lowered.status) == (kind, status)
    assert (lowered.result.recipe is not None) == (status in ("ready", "needs-input"))
    if status == "invalid":
        errors = [found for found in lowered.result.diagnostics if found.severity == "error"]
        assert sum(spelled_out(profile, key) in found.keys for found in errors) == 1


def test_a_cluster_job_has_the_recipe_of_its_one_gpu_twin():
    cluster = "trainer.nnodes=8 R.tensor_model_parallel_size=4 A.fsdp_config.param_offload=True A.strategy=fsdp2"
    assert Lowered(VERL, cluster).recipe == Lowered(VERL, "trainer.n_gpus_per_node=1").recipe != {}


def test_a_fault_of_placement_is_reported_and_still_lowers():
    lowered = Lowered(VERL, "A.use_dynamic_bsz=False")
    assert lowered.status == "ready"
    assert any(found.severity == "error" for found in lowered.result.diagnostics)


def test_a_default_that_cannot_be_honoured_is_reported():
    lowered = Lowered(VERL, "model_engine=torchtitan")
    [field] = [field for field in lowered.result.fields if field.verdict.kind == "approximate"]
    assert (field.key, field.value, field.is_default) == (spelled_out(VERL, "O.decay_type"), "linear", True)


def test_the_dead_reward_key_is_never_taken_for_the_reward():
    lowered = Lowered(VERL, "reward.custom_reward_function.path=null custom_reward_function.path=reward.py")
    assert lowered.recipe["reward.function"] == "???"
    assert lowered.verdict("custom_reward_function.path").kind == "ignored-upstream"
    assert "NOT on `reward.py`" in lowered.verdict("reward.custom_reward_function.path").reason


def test_a_path_that_easyr1_would_null_is_kept():
    lowered = Lowered(EASYR1, "worker.reward.reward_function=/cluster/score.py:f data.format_prompt=gone.jinja")
    assert lowered.recipe["reward.function"] == "/cluster/score.py:f"
    assert lowered.recipe["data.prompt_template"] == "gone.jinja"


def test_a_folder_gives_only_the_files_of_its_split(inputs):
    (inputs / "rows").mkdir()
    for name in ("train-00000.jsonl", "test-00000.jsonl"):
        (inputs / "rows" / name).write_text("{}\n")
    assert Lowered(EASYR1, "data.train_files=rows").recipe["data.train"] == ["rows/train-00000.jsonl"]
    assert Lowered(EASYR1, "data.train_files=rows@test").recipe["data.train"] == ["rows/test-00000.jsonl"]


@pytest.mark.parametrize("profile", [VERL, EASYR1])
def test_images_in_the_data_are_carried_and_videos_are_not(profile, inputs):
    (inputs / "train.jsonl").write_text(json.dumps({"prompt": "<image>", "images": ["a.png"]}))
    assert Lowered(profile).status == "ready"
    (inputs / "train.jsonl").write_text(json.dumps({"prompt": "<video>", "videos": ["a.mp4"]}))
    assert Lowered(profile).keys_classed("unsupported") == {"data.video_key"}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize(
    ("column", "cells", "status", "agent"),
    [
        ("agent_name", ["single_turn_agent"], "ready", None),
        ("agent_name", ["single_turn_agent", "tool_agent"], "ready", "single_turn_agent"),
        ("agent_name", ["tool_agent", "mine"], "unsupported", None),
        ("tools", [[], [{"name": "add"}]], "unsupported", None),
    ],
)
def test_the_rows_choose_their_agents(inputs, name, column, cells, status, agent):
    write_rows(inputs / name, [{"prompt": "a", column: cell} for cell in cells])
    job = Lowered(VERL, f"data.train_files={name}")
    assert (job.status, job.recipe.get("episodes.default_agent")) == (status, agent)


def test_alpaca_s_input_is_not_left_out_as_upstream_does(inputs):
    (inputs / "train.jsonl").write_text(json.dumps({"instruction": "Add.", "input": "1 and 2", "answer": "3"}))
    assert Lowered(EASYR1, "data.prompt_key=instruction").verdict("data.prompt_key").kind == "approximate"


def test_videos_in_parquet_count_only_if_there_can_be_any(inputs):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for videos, status in (([], "ready"), ([b"mp4"], "unsupported")):
        parquet.write_table(arrow.table({"prompt": ["a"], "videos": [videos]}), inputs / "rows.parquet")
        assert Lowered(VERL, "data.train_files=rows.parquet").status == status
