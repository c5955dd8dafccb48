"""Memory and micro-batches under Megatron and VeOmni."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counting.shapes import MODELS, write_model
from verlc.assets.model_shape import shapes_from
from verlc.lint.job import load_job
from verlc.tools.plan.layout import SettingGroup
from verlc.tools.plan.megatron_memory import MegatronModel, Parallelism
from verlc.tools.plan.planned_job import planned_upstream_job
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import load_profile, profile_ids

SHORT = {
    "MG.": "actor_rollout_ref.actor.megatron.",
    "TF.": "++actor_rollout_ref.actor.megatron.override_transformer_config.",
    "OV.": "+actor_rollout_ref.actor.optim.override_optimizer_config.",
    "VO.": "actor_rollout_ref.actor.veomni.",
    "A.": "actor_rollout_ref.actor.",
    "M.": "actor_rollout_ref.model.",
    "R.": "actor_rollout_ref.rollout.",
}
TP, PP, EP, CP = (f"MG.{name}_parallel_size" for name in ("tensor_model", "pipeline_model", "expert_model", "context"))
FULL = "TF.recompute_granularity=full TF.recompute_method=uniform TF.recompute_num_layers=1"
SELECTIVE, AWARE = (
    "TF.recompute_granularity=selective TF.recompute_modules",
    "A.optim.use_precision_aware_optimizer=true",
)
UPDATE, SEVEN_B = "actor update", 7_615_616_512


def words(text):
    return [next((full + w[len(s) :] for s, full in SHORT.items() if w.startswith(s)), w) for w in text.split()]


def test_the_bytes_of_a_weight_are_those_in_megatron_s_manual(phases):
    """6 + 12 / replicas with the distributed optimiser, and 18 without."""

    def per_weight(text):
        update = phases("run.sh", "--", "model_engine=megatron", *words(text))[UPDATE]
        return sum(update[part] for part in ("weights", "gradients", "optimizer")) / SEVEN_B

    assert per_weight("") == pytest.approx(6 + 12 / 8, rel=1e-3)
    assert per_weight(f"{TP}=2 {CP}=2") == pytest.approx((6 + 12 / 4) / 2, rel=1e-3)
    assert per_weight("MG.use_distributed_optimizer=false") == pytest.approx(18, rel=1e-3)


@pytest.mark.parametrize(
    ("engine", "before", "setting", "phase", "part", "ratio"),
    [
        ("megatron", "", f"{TP}=4", UPDATE, "activations", (0.25, 0.25)),
        ("megatron", "", f"{TP}=4", "old log-probs", "logits", (0.25, 0.25)),
        ("megatron", f"{TP}=4", "MG.sequence_parallel=false", UPDATE, "activations", (1.5, 1.6)),
        ("megatron", "", f"{CP}=2", UPDATE, "activations", (0.5, 0.5)),
        ("megatron", "", f"{CP}=2", UPDATE, "optimizer", (1, 1)),
        ("megatron", "", f"{PP}=2", UPDATE, "weights", (0.5, 0.5)),
        # The first stage has half the layers, and two micro-batches in flight.
        ("megatron", "", f"{PP}=2", UPDATE, "activations", (1, 1.02)),
        ("megatron", f"{PP}=2", "MG.virtual_pipeline_model_parallel_size=2", UPDATE, "activations", (1.24, 1.25)),
        ("megatron", f"{PP}=2", "TF.num_layers_in_first_pipeline_stage=21", UPDATE, "activations", (1.49, 1.5)),
        ("megatron", f"{PP}=2", "TF.account_for_loss_in_pipeline_split=true", UPDATE, "activations", (1.03, 1.04)),
        ("megatron", "", FULL, UPDATE, "activations", (0.04, 0.05)),
        ("megatron", FULL, "TF.recompute_num_layers=2", UPDATE, "activations", (0.5, 0.5)),
        (
            "megatron",
            "",
            f"{FULL} TF.recompute_method=block TF.recompute_num_layers=14",
            UPDATE,
            "activations",
            (0.5, 0.55),
        ),
        ("megatron", "", f"{SELECTIVE}=[core_attn]", UPDATE, "activations", (1, 1)),
        ("megatron", "", f"{SELECTIVE}=[mlp,layernorm]", UPDATE, "activations", (0.19, 0.2)),
        ("megatron", "", "MG.param_offload=true", "sampling", "gradients", (0, 0)),
        ("megatron", "", "MG.param_offload=true", UPDATE, "gradients", (1, 1)),
        ("megatron", "", "MG.optimizer_offload=true", "sampling", "optimizer", (0, 0)),
        (
            "megatron",
            "",
            "OV.optimizer_cpu_offload=true OV.optimizer_offload_fraction=0.75",
            UPDATE,
            "optimizer",
            (0.25, 0.25),
        ),
        (
            "megatron",
            AWARE,
            "A.optim.exp_avg_dtype=bf16 A.optim.exp_avg_sq_dtype=bf16",
            UPDATE,
            "optimizer",
            (0.6, 0.6),
        ),
        ("megatron", AWARE, "A.optim.main_grads_dtype=bf16", UPDATE, "gradients", (0.5, 0.5)),
        ("megatron", "", "M.lora.rank=32", UPDATE, "gradients", (0.01, 0.011)),
        ("megatron", "", "A.entropy_coeff=0.01", UPDATE, "logits", (1.5, 1.5)),
        ("megatron", "", "MG.entropy_from_logits_with_chunking=true", "old log-probs", "logits", (0.68, 0.69)),
        ("megatron", "", "algorithm.adv_estimator=gae critic.model.path=model", UPDATE, "gradients", (1.9, 2)),
        ("megatron moe", "", f"{EP}=8", UPDATE, "weights", (0.16, 0.18)),
        ("megatron moe", "", f"{EP}=8", UPDATE, "optimizer", (1, 1)),
        ("megatron moe", f"{TP}=2 {EP}=4", "MG.expert_tensor_parallel_size=1", UPDATE, "weights", (1.8, 1.9)),
        ("megatron moe", "", f"{SELECTIVE}=[moe]", UPDATE, "activations", (0.29, 0.31)),
        ("megatron moe", "MG.param_offload=true", "R.expert_parallel_size=8", "sampling", "weights", (0.28, 0.3)),
        ("veomni", "", "VO.fsdp_size=4", UPDATE, "optimizer", (2, 2)),
        ("veomni", "VO.fsdp_size=4", "VO.ulysses_parallel_size=2", UPDATE, "optimizer", (0.5, 0.5)),
        ("veomni", "", "VO.ulysses_parallel_size=2", "old log-probs", "logits", (0.5, 0.5)),
        ("veomni", "", "VO.mixed_precision=false", UPDATE, "optimizer", (0.5, 0.5)),
        ("veomni", "", "VO.optimizer_offload=true", "sampling", "optimizer", (0, 0)),
        ("veomni", "", "VO.enable_fsdp_offload=true", UPDATE, "optimizer", (0, 0)),
        ("veomni moe", "", "VO.expert_parallel_size=8", UPDATE, "weights", (0.88, 0.9)),
    ],
)
def test_a_setting_has_its_effect(phases, engine, before, setting, phase, part, ratio):
    write_model("qwen3-30b-a3b" if "moe" in engine else "qwen2.5-7b")
    job = ["run.sh", "--", f"model_engine={engine.split()[0]}"]
    old, new = (phases(*job, *words(text))[phase][part] for text in (before, f"{before} {setting}"))
    assert ratio[0] <= round(new / old, 3) <= ratio[1]


def test_the_gpus_of_one_model_take_the_same_sequences(plan, verlc):
    job = ["run.sh", "--", "model_engine=megatron", *words(f"{TP}=2 {PP}=2")]
    actor = plan(*job)["step"]["actor"]
    assert (actor["model_parallel"], actor["sequences_per_gpu"], actor["micro_batches_per_gpu"]) == (4, 128, 16)
    assert "a group of 4 GPUs takes 128 sequences" in verlc("plan", *job).stdout
    assert "split over 16 GPUs" in plan(*job, *words(f"{PP}=8"))["memory_notes"][-1]


def test_the_oldest_release_recomputes_only_with_its_switch(phases):
    options = "M.gradient_checkpointing_kwargs.activations_checkpoint_granularity=full"
    options += " M.path=model A.use_dynamic_bsz=true algorithm.adv_estimator=grpo"
    job = ["--profile=verl-0.4.1", "--", "--config-name=ppo_megatron_trainer", *words(options)]
    off, on = (phases(*job, *words(f"M.enable_gradient_checkpointing={each}"))[UPDATE] for each in (False, True))
    assert on["activations"] < off["activations"] / 10


@pytest.mark.parametrize("profile", profile_ids("verl"))
def test_the_main_settings_are_keys_of_each_release(profile):
    release = load_profile(profile)
    engines = dialect_of(release).composer.engine_words(release)
    names = {"megatron": ["tensor_parallel", "virtual_pipeline", "splits_hidden"], "veomni": ["shards_times"]}
    for engine in engines.keys() & names.keys():
        layout = planned_upstream_job(load_job(None, engines[engine], profile=profile)).layout
        groups = [(worker, [*names[engine], "offload_parameters"]) for worker in layout.workers.values()]
        groups += [(each, ["sequence_parallel"]) for each in layout.passes.values()]
        keys = [group.key(name) for group, wanted in groups for name in wanted]
        assert [key for key in keys if engine not in key or key not in layout.config.values] == []


@settings(max_examples=40)
@given(
    st.sampled_from(["qwen2.5-7b", "qwen3-30b-a3b"]), st.integers(1, 4), st.integers(1, 4), st.integers(1, 8), st.data()
)
def test_the_stages_together_hold_the_whole_model(model, tensor, pipeline, expert, data):
    names = ("first_stage_layers", "last_stage_layers", "embedding_is_a_layer", "loss_is_a_layer")
    chosen = data.draw(st.sets(st.sampled_from(names), max_size=2 if pipeline > 2 else 1))
    shape, split = shapes_from(MODELS[model]).actor, Parallelism(64, tensor, pipeline, 1, expert, 2)
    group = SettingGroup(dict.fromkeys(chosen, 3), None)
    held = [MegatronModel("actor", shape, None, False, group, split, stage).held for stage in range(pipeline)]
    assert sum(dense * tensor + own * expert * 2 for dense, own in held) == pytest.approx(shape.parameters())
