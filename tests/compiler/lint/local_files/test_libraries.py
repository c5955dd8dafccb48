import pytest

from tests.compiler.lint.local_files.jobs import only, verdict, write
from verlc.lint.fault_table import fault_table
from verlc.upstream.profiles import load_profile, profile_ids

VL = "@model.path=Qwen/Qwen2.5-VL-3B-Instruct"
MEGATRON = "--config-name=ppo_megatron_trainer"
REPLAY = f"@model.path=Qwen/Qwen3-30B-A3B @actor.router_replay.mode=R2 {MEGATRON}"
# The limit, a release that has it, the job, and a version on each side of it.
LIMITS = [
    ("vision-class", "verl-0.7.0", "", "4.57.1", "5.0.0"),
    ("new-vllm", "verl-0.5.0", "", "0.10.0", "0.11.2"),
    ("new-vllm", "verl-0.6.1", "", "0.11.0", "0.13.0"),
    ("new-vllm", "easyr1-b44b311", "", "0.11.0", "0.13.0"),
    ("old-vllm", "verl-0.5.0", "", "0.8.5", "0.6.3"),
    ("old-vllm", "verl-0.9.0", "", "0.18.0", "0.17.1"),
    ("new-sglang", "verl-0.4.1", "@rollout.name=sglang", "0.4.6.post5", "0.5.2"),
    ("vision-attention", "verl-0.5.0", VL, "4.52.4", "4.54.0"),
    ("vision-attention", "verl-0.6.1", VL, "4.54.0", "4.53.2"),
    ("vllm-server", "verl-0.6.1", "@rollout.mode=async", "0.11.0", "0.11.1"),
    ("vllm-server", "verl-0.7.1", "", "0.17.0", "0.8.5"),
    ("nested-tensors", "verl-0.8.0", "", "0.10.0", "0.9.1"),
    ("sglang-fp8", "verl-0.7.0", "@rollout.name=sglang @rollout.quantization=fp8", "0.5.5", "0.5.4"),
    ("routing-replay", "verl-0.9.0", "@rollout.enable_rollout_routing_replay=true", "0.22.0", "0.20.2"),
    ("old-sglang", "verl-0.7.1", "@rollout.name=sglang", "0.5.6", "0.5.5"),
    ("event-loop", "verl-0.5.0", "@rollout.name=sglang", "0.21.0", "0.22.1"),
    ("value-head", "verl-0.7.1", "", "0.28.0", "0.29.0"),
    ("old-megatron", "verl-0.6.1", MEGATRON, "0.12.1", "0.11.0"),
    ("new-megatron", "verl-0.6.1", MEGATRON, "0.15.0", "0.16.0"),
    ("replay-layers", "verl-0.7.1", REPLAY, "0.15.0", "0.14.0"),
    ("new-transformers", "easyr1-0.3.2", "", "4.56.2", "5.1.0"),
]


def limits_of(profile):
    return fault_table(load_profile(profile))["files"]["libraries"]["limits"]


@pytest.mark.parametrize(("name", "profile", "words", "good", "bad"), LIMITS)
def test_a_known_limit(name, profile, words, good, bad):
    limit = limits_of(profile)[name]
    assert verdict(profile, words, f"pip install {limit['library']}=={good}") == []
    found = only(profile, words, f"pip install {limit['library']}=={bad}")
    assert limit["because"] in found.message
    assert found.position.line == 1


@pytest.mark.parametrize("profile", ["verl-0.5.0", "easyr1-0.3.2"])
def test_two_libraries_that_clash(profile):
    assert verdict(profile, before="pip install vllm==0.10.0 transformers==4.54.1") == []
    assert "aimv2" in only(profile, before="pip install vllm==0.9.2 transformers==4.54.1").message


def test_every_limit_has_a_case():
    names = {name for profile in profile_ids() for name in limits_of(profile)}
    assert names == {"config-clash", *(case[0] for case in LIMITS)}


def test_the_severity_follows_the_evidence():
    assert verdict("verl-0.7.0", before="pip install transformers==5.1.0") == ["error library-version"]
    assert verdict("verl-0.7.0", before="pip install ray==2.10.0") == ["warning library-version"]
    assert verdict("verl-0.7.0", before="pip install sglang==0.4.0") == []
    write("requirements.txt", "transformers>=5\nray==2.10.0\n")
    assert "(requirements.txt:1)" in only("verl-0.7.0").message
    assert verdict("verl-0.7.0") == ["warning library-version"]


def test_a_model_needs_the_version_that_brought_it():
    found = only("verl-0.7.0", "@model.path=Qwen/Qwen3-VL-2B-Instruct", "pip install transformers==4.56.2")
    assert found.help == "use `transformers>=4.57`"
