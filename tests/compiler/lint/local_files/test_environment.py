import pytest

from tests.compiler.lint.local_files.jobs import EASYR1, VERL, findings, verdict

FOUR = "export CUDA_VISIBLE_DEVICES=4,5,6,7"
SEGMENTS = "export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64,expandable_segments:True"
RAY = "+ray_kwargs.ray_init.runtime_env.env_vars."
XFORMERS = "export VLLM_ATTENTION_BACKEND=XFORMERS"


@pytest.mark.parametrize("profile", VERL + EASYR1)
def test_visible_devices(profile):
    (found,) = findings(profile, "trainer.n_gpus_per_node=8", FOUR)
    assert (found.code, found.severity, found.fix.to) == ("visible-devices", "error", "4")
    assert verdict(profile, "trainer.n_gpus_per_node=4", FOUR) == []


@pytest.mark.parametrize(
    ("profile", "before", "words", "expected"),
    [
        ("verl-0.9.0", "CUDA_VISIBLE_DEVICES=0", "", []),
        ("verl-0.9.0", "export CUDA_VISIBLE_DEVICES=$GPUS", "", []),
        ("verl-0.9.0", FOUR, "trainer.nnodes=2", []),
        ("verl-0.9.0", f"{FOUR} RAY_ADDRESS=auto", "", []),
        ("verl-0.9.0", f"{FOUR}\nray start --head", "", ["warning visible-devices"]),
        ("verl-0.9.0", "export ASCEND_RT_VISIBLE_DEVICES=0", "trainer.device=npu", ["error visible-devices"]),
        ("verl-0.4.1", f"{FOUR} ROCR_VISIBLE_DEVICES=0", "trainer.n_gpus_per_node=4", ["error device-variables"]),
        ("verl-0.9.1", f"{FOUR} HIP_VISIBLE_DEVICES=0", "trainer.n_gpus_per_node=4", ["error device-variables"]),
        ("verl-0.9.1", f"{FOUR} HIP_VISIBLE_DEVICES=4,5,6,7", "trainer.n_gpus_per_node=4", []),
        ("verl-0.4.1", SEGMENTS, "@rollout.free_cache_engine=false", ["error expandable-segments"]),
        ("verl-0.5.0", SEGMENTS, "@rollout.free_cache_engine=false", []),
        ("verl-0.6.1", SEGMENTS, "@rollout.free_cache_engine=false", []),
        ("verl-0.6.1", SEGMENTS, "@rollout.free_cache_engine=false @rollout.mode=async", ["error expandable-segments"]),
        ("verl-0.6.1", SEGMENTS, "@rollout.name=sglang", []),
        ("verl-0.7.0", SEGMENTS, "", ["error expandable-segments"]),
        ("verl-0.7.0", SEGMENTS, "+@rollout.enable_sleep_mode=false", []),
        ("verl-0.7.0", SEGMENTS, f"{RAY}PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False", []),
        ("verl-0.7.0", "", f"{RAY}PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", ["error expandable-segments"]),
        ("verl-0.9.0", SEGMENTS, "", ["info expandable-segments"]),
        ("verl-0.9.1", SEGMENTS, "", []),
        ("easyr1-0.3.2", SEGMENTS, "", ["warning overridden-variable"]),
        ("verl-0.4.1", "export NCCL_DEBUG=INFO", "", ["warning overridden-variable"]),
        ("verl-0.4.1", "export NCCL_DEBUG=WARN", "", []),
        ("verl-0.5.0", "export NCCL_DEBUG=INFO", "", []),
        ("verl-0.6.1", "export VLLM_USE_V1=0", "", []),
        ("verl-0.6.1", "export VLLM_USE_V1=0", "@rollout.mode=async", ["error vllm-variable"]),
        ("verl-0.8.0", "export VLLM_USE_V1=0", "", ["warning vllm-variable"]),
        ("verl-0.9.0", "export VLLM_USE_V1=0", "", []),
        ("verl-0.5.0", XFORMERS, "", []),
        ("verl-0.5.0", f"{XFORMERS} VLLM_USE_V1=1", "", ["error vllm-variable"]),
        ("verl-0.9.0", "export VERL_LOGGING_LEVEL=debug", "", ["error variable-value"]),
        ("verl-0.9.0", "export VERL_LOGGING_LEVEL=DEBUG", "", []),
        ("verl-0.9.0", "", f'{RAY}A="1"', ["error variable-value"]),
        ("verl-0.9.0", "", f"{RAY}A=\"'1'\"", []),
        ("verl-0.9.0", "", f"{RAY}TRANSFER_QUEUE_ENABLE=1", []),
        ("verl-0.9.1", "", f"{RAY}TRANSFER_QUEUE_ENABLE=1", ["error variable-value"]),
    ],
)
def test_variables(profile, before, words, expected):
    assert verdict(profile, words, before) == expected


def test_a_variables_fault_is_shown_where_it_is_set():
    (found,) = findings("verl-0.6.1", before=f"# {SEGMENTS}\n{SEGMENTS}")
    assert (found.position.line, found.position.column) == (2, 8)
