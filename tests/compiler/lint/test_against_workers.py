"""Lint errs exactly when one of verl's own constructors or checks raises, on random configs.

Each function is taken from the release's wheel and run as it is. All that it would import is a stand-in.
"""

import ast
import builtins
import random
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import MagicMock

import pytest

from tests.compiler.lint.refusals import VERSIONS, job
from verlc.lint.checks import check
from verlc.upstream.extract.syntax import definitions
from verlc.upstream.profiles import Profile

REFUSALS = (AssertionError, ValueError, NotImplementedError, TypeError, ZeroDivisionError)
ROLLOUT, MEGATRON = "verl/workers/rollout", "verl/workers/engine/megatron/transformer_impl.py"


class Section(dict):
    """A config that is read by attribute. OmegaConf would take most of the time to build one."""

    def __init__(self, tree):
        super().__init__({key: Section(own) if isinstance(own, dict) else own for key, own in tree.items()})
        vars(self).update(self)


class Globals(dict):
    """Python's own names, the other functions of the file, and a stand-in for everything else."""

    def __init__(self, file):
        self.file, self.nodes = file, definitions(ast.parse(file.read_text()))
        super().__init__(super=MagicMock(), print=lambda *_: None, omega_conf_to_dataclass=lambda config: config)
        self["__builtins__"] = {"__import__": MagicMock()}

    def __missing__(self, name):
        node = self.nodes.get(name)
        if isinstance(node, ast.FunctionDef):
            return self.function(name)
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Set):
            return ast.literal_eval(node.value)
        return getattr(builtins, name, None) or MagicMock()

    def function(self, name):
        node, own = self.nodes[name], {}
        node.decorator_list = []
        future = ast.parse("from __future__ import annotations").body
        exec(compile(ast.Module([*future, node], []), self.file, "exec"), self, own)
        return own[node.name]


def fully_async(code, config):
    file = code("verl/experimental/fully_async_policy/fully_async_rollouter.py")
    file["need_reward_model"] = lambda config: config.reward.reward_model.enable
    rollouter = MagicMock()
    rollouter._validate_config = lambda: file.function("FullyAsyncRollouter._validate_config")(rollouter)
    unused = [None] * (file.function("FullyAsyncRollouter.__init__").__code__.co_argcount - 2)
    file.function("FullyAsyncRollouter.__init__")(rollouter, config, *unused)


def separate_async(code, config):
    file = code("verl/trainer/ppo/v1/trainer_separate_async.py")
    file["need_reward_model"] = lambda config: config.reward.reward_model.enable
    file.function("PPOTrainerSeparateAsync.__init__")(MagicMock(config=config), config)


def replica(code, config):
    rollout, own = config.actor_rollout_ref.rollout, SimpleNamespace()
    arguments = own, 0, rollout, None, config.trainer.n_gpus_per_node
    code(f"{ROLLOUT}/replica.py").function("RolloutReplica.__init__")(*arguments)
    return arguments


def disaggregated(code, config):
    name = config.actor_rollout_ref.rollout.name
    file = code(f"{ROLLOUT}/{name}_rollout/{name}_pd_replica.py")
    file.function({"vllm": "vLLM", "sglang": "SGLang"}[name] + "PDReplica.__init__")(*replica(code, config))


def dynamic_context(code, config):
    sections, file = config.actor_rollout_ref, code(MEGATRON)
    engine = sections.actor.megatron
    engine.use_remove_padding = sections.model.use_remove_padding  # As `TrainingWorker` does.
    model = SimpleNamespace(model_type="language_model", hf_config=None)
    file["_check_dcp_unsupported_features"](engine, model, SimpleNamespace(**engine.override_transformer_config))
    gpus = config.trainer.n_gpus_per_node * config.trainer.nnodes
    file["_validate_dcp_world_size"](gpus // (engine.tensor_model_parallel_size * engine.pipeline_model_parallel_size))


def rejection(code, config):
    settings, file = config.algorithm.rollout_correction, code("verl/trainer/ppo/rollout_corr_helper.py")
    file["_parse_rollout_rs_thresholds"]([settings.rollout_rs], settings.rollout_rs_threshold)


def weights(code, config):
    file = code("verl/trainer/ppo/rollout_corr_helper.py")
    file["_parse_rollout_is_threshold"](config.algorithm.rollout_correction.rollout_is_threshold)


def resume(code, config):
    file = code("verl/trainer/ppo/ray_trainer.py")
    file["find_latest_ckpt_path"] = lambda _: None
    file.function("RayPPOTrainer._load_checkpoint")(MagicMock(config=config))


def fsdp_sft(code, config):
    file, trainer = code("verl/trainer/fsdp_sft_trainer.py"), MagicMock(config=config)
    trainer.ulysses_device_mesh.size.return_value = 8 // config.ulysses_sequence_parallel_size
    file.function("FSDPSFTTrainer._normalize_config_bsz")(trainer)


def sft_profile(code, config):
    trainer = SimpleNamespace(profiler_interval=config.trainer.profile_interval)
    code("verl/trainer/sft_trainer.py").function("SFTTrainer._validate_profiler_interval")(trainer)


class Case(NamedTuple):
    releases: str
    """The first and the last."""
    groups: str
    base: str
    choices: str
    """`KEY=VALUE|VALUE`. The first value is sound, and the likeliest."""


POOLED = "RM.enable=false|true RM.enable_resource_pool=true|false"
CASES = {
    fully_async: Case(
        "0.8.0 0.9.1",
        "fully-async separate",
        "ASYNC RM.rollout.name=vllm",
        "actor_rollout_ref.hybrid_engine=false|true data.train_batch_size=0|64 data.gen_batch_size=1|0|4 "
        "async_training.staleness_threshold=0.5|0|-0.1 async_training.trigger_parameter_sync_step=4|1|0 "
        f"R.calculate_log_probs=true|false {POOLED}",
    ),
    separate_async: Case(
        "0.9.0 0.9.1",
        "separate-async",
        "SEPARATE RM.rollout.name=vllm",
        "data.train_batch_size=64|96 trainer.v1.separate_async.parameter_sync_step=2|3 R.nnodes=1|2|0 "
        f"R.n_gpus_per_node=8|0 R.checkpoint_engine.backend=nccl|nixl|naive {POOLED}",
    ),
    replica: Case(
        "0.6.1 0.9.1",
        "servers",
        "R.mode=async",
        "trainer.n_gpus_per_node=8|6|4 R.tensor_model_parallel_size=12|2|6|10|16",
    ),
    disaggregated: Case(
        "0.9.0 0.9.1",
        "disaggregated",
        "SPLIT",
        "R.name=sglang|vllm R.tensor_model_parallel_size=2|1|4|8 R.data_parallel_size=1|2 "
        "R.disaggregation.prefill_replicas=1|2 R.disaggregation.decode_replicas=1|3|4 "
        "R.disaggregation.decode_tensor_model_parallel_size=null|1|4 R.disaggregation.transfer_backend=nixl|mori",
    ),
    dynamic_context: Case(
        "0.9.0 0.9.1",
        "dynamic-context",
        "DYNAMIC",
        "M.use_remove_padding=true|false A.megatron.pad_to_length=false|true A.megatron.router_replay.mode=disabled|R2 "
        "A.megatron.virtual_pipeline_model_parallel_size=null|1|2 A.megatron.tensor_model_parallel_size=1|4|8 "
        "+A.megatron.override_transformer_config.fp8=null|e4m3 trainer.nnodes=1|3 "
        "+A.megatron.override_transformer_config.moe_router_fusion=false|true",
    ),
    rejection: Case(
        "0.7.1 0.9.1",
        "correction correction-bounds",
        "CORRECTED",
        "C.rollout_rs=token_k1|seq_mean_k1|token_k2|seq_max_k3 "
        "C.rollout_rs_threshold=2|1|0.5|0|-1|0.5_2.0|2.0_0.5|0.0_2.0|'1,2'|null|high",
    ),
    weights: Case(
        "0.8.0 0.9.1",
        "correction-bounds",
        "CORRECTED C.rollout_is=token",
        "C.rollout_is_threshold=2|0.5|0|-1|0.5_2.0|2.0_0.5|0.0_2.0|1.0_1.0|high|true",
    ),
    resume: Case(
        "0.4.1 0.9.1",
        "trainer-options resume",
        "V0",
        "trainer.resume_mode=resume_path|auto|disable trainer.default_hdfs_dir=null|hdfs://runs "
        "trainer.resume_from_path=/runs/global_step_3|/runs/last|null|/runs/global_step_3/actor",
    ),
    fsdp_sft: Case(
        "0.4.1 0.7.0",
        "fsdp-sft",
        "FSDP_SFT use_remove_padding=true",
        "data.train_batch_size=96|100|24|16 data.micro_batch_size_per_gpu=4|3|24 ulysses_sequence_parallel_size=1|2|4",
    ),
    sft_profile: Case(
        "0.7.0 0.9.1", "sft", "SFT", "trainer.profile_interval=[1,2]|[2,2]|[2,1]|[-1,-1]|[-1,3]|[1]|[1,2,3]"
    ),
}


class SomeGroups(Profile):
    """With only the groups of checks that one function makes."""

    groups = ()

    def overlay(self, name):
        overlay = super().overlay(name)
        if name != "faults":
            return overlay
        kept = {id: group for id, group in overlay["training"].items() if id in self.groups}
        return {**overlay, "checks": {}, "sections": {}, "training": kept}


def runs():
    for run, case in CASES.items():
        first, last = map(VERSIONS.index, case.releases.split())
        if "0.9.0" in VERSIONS[first : last + 1]:
            yield pytest.param(run, "0.9.0", 12, id=f"{run.__name__}-quick")
        for version in VERSIONS[first : last + 1]:
            yield pytest.param(run, version, 40, id=f"{run.__name__}-{version}", marks=pytest.mark.slow)


@pytest.mark.parametrize(("run", "version", "count"), runs())
def test_lint_errs_when_upstream_refuses(run, version, count, verl_release):
    case, generator, code = CASES[run], random.Random(1), cache(lambda file: Globals(verl_release(version) / file))
    profile = SomeGroups(f"verl-{version}", job("", version).profile.folder, {})
    profile.groups = case.groups.split()
    choices = [(key, values.split("|")) for key, values in (word.split("=") for word in case.choices.split())]
    sound, verdicts = 1 - 2.5 / max(len(choices), 2.5), set()
    for _ in range(count):
        words = [f"{key}={each[0] if generator.random() < sound else generator.choice(each)}" for key, each in choices]
        config = job(" ".join([case.base, *words]), version)
        try:
            run(code, Section(config.tree))
            refusal = None
        except REFUSALS as error:
            refusal = error
        errors = [found.message for found in check(replace(config, profile=profile)) if found.severity == "error"]
        assert bool(errors) == bool(refusal), (words, refusal, errors)
        verdicts.add(bool(refusal))
    assert verdicts == {True, False}
