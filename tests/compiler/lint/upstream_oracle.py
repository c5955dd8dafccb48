"""verl's own verdict on override lists. Run as `python upstream_oracle.py VERL_SOURCE`, it answers a line at a time.

Each input line is a JSON list of words. Each answer is `{"stage": ..., "error": ...}`, where the stage is `compose`,
`start-up`, `workers` or `ok`. verl's modules are the real ones; the packages that need a GPU, a cluster or a model are
stubs. Any release will do.
"""

import contextlib
import functools
import importlib.abc
import importlib.machinery
import io
import json
import logging
import pickle
import runpy
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import hydra
import hydra.utils
import omegaconf.base
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf, open_dict

STUBBED = {
    *("accelerate", "aiohttp", "cachetools", "codetiming", "datasets", "fastapi", "numpy", "orjson", "pandas", "peft"),
    *("PIL", "psutil", "pydantic", "ray", "regex", "requests", "safetensors", "tensordict", "torch", "torchdata"),
    *("tqdm", "transfer_queue", "transformers", "uvicorn", "zmq"),
    *("pkg_resources", "filelock"),
}
STUBBED_IN_VERL = (
    *("verl.protocol", "verl.checkpoint_engine", "verl.experimental", "verl.models", "verl.single_controller"),
    *("verl.plugin", "verl.utils.device", "verl.utils.model", "verl.utils.tokenizer", "verl.utils.torch_functional"),
    *("verl.utils.vllm", "verl.utils.transferqueue_utils", "verl.utils.dataset"),
    *("verl.workers.engine", "verl.workers.engine_workers", "verl.workers.rollout.llm_server", "verl.workers.utils"),
    *("verl.utils.tensordict_utils", "verl.workers.rollout.vllm_rollout.weight_update_utils", "vllm.outputs"),
    *("verl.workers.megatron_workers", "verl.workers.roles", "verl.workers.reward_manager", "verl.third_party"),
    *("verl.trainer.ppo.reward", "verl.workers.sharding_manager", "verl.utils.vllm_utils", "verl.utils.fsdp_utils"),
    *("verl.utils.checkpoint", "verl.utils.activation_offload", "verl.utils.flops_counter", "verl.utils.qat"),
)
# Their `__init__` imports whole engines, while single modules in them are wanted.
BARE_PACKAGES = ("verl", "vllm", "verl.trainer.ppo.v1", "verl.workers.rollout", "verl.workers.rollout.vllm_rollout")
MEGATRON_TREE = "--config-name=ppo_megatron_trainer"
REWARD_LOOP = "verl.experimental.reward_loop.reward_loop"


class Anything(type):
    """A stand-in that can be subclassed, subscripted, called and used as a decorator."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Stub

    def __call__(cls, *arguments, **options):
        is_decorating = len(arguments) == 1 and callable(arguments[0]) and not options
        return arguments[0] if is_decorating else Stub

    def __getitem__(cls, item):
        return cls

    def __bool__(cls):
        return False

    def __iter__(cls):
        return iter((0, 0))


class Stub(metaclass=Anything):
    pass


class Stubs(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in STUBBED or any(f"{name}.".startswith(f"{inner}.") for inner in STUBBED_IN_VERL):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        module.__all__ = []
        module.__getattr__ = lambda name: getattr(Stub, name)


def local_copy(path, use_shm):
    """Any path holds a model, except the one that stands in for a deleted key."""
    assert isinstance(path, str)
    assert path != "???"
    return path


def load_verl(source):
    sys.meta_path.insert(0, Stubs())
    for name in BARE_PACKAGES:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(source.joinpath(*name.split(".")))]
    sys.modules["verl"].DataProto = sys.modules["verl.workers.rollout"].get_rollout_class = Stub
    import verl.trainer.main_ppo

    verl.trainer.main_ppo.is_cuda_available = True
    verl.trainer.main_ppo.get_ppo_ray_runtime_env = lambda *config: {"env_vars": {}}
    if has("verl.trainer.main_ppo_v0"):
        sys.modules["verl.trainer.main_ppo_v0"] = verl.trainer.main_ppo.TaskRunnerV1 = Stub
    else:
        run_in_process(verl.trainer.main_ppo, source)
    if has("verl.workers.config"):
        stub_models()
    return verl


@functools.cache
def has(module):
    path = Path(sys.argv[1], *module.split("."))
    return path.is_dir() or path.with_suffix(".py").is_file()


def run_in_process(main_ppo, source):
    """Up to 0.8, the checks are made inside Ray's task runner. It runs here, without data, models or workers."""
    import verl.utils.fs

    runner, trainer = main_ppo.TaskRunner, main_ppo.RayPPOTrainer
    runner.remote = lambda: types.SimpleNamespace(run=types.SimpleNamespace(remote=runner().run))
    runner.options = lambda **_: runner
    trainer.init_workers = trainer.fit = trainer._create_dataloader = trainer._init_dump_executor = lambda *_: None
    main_ppo.create_rl_dataset = main_ppo.create_rl_sampler = lambda *_, **__: None
    verl.utils.fs.copy_to_local = local_copy
    sys.modules["verl.utils.vllm_utils"] = types.SimpleNamespace(is_version_ge=lambda **_: True)
    if hasattr(main_ppo, "migrate_legacy_reward_impl"):
        module = runpy.run_path(str(source / "verl/experimental/reward_loop/reward_loop.py"), run_name=REWARD_LOOP)
        main_ppo.migrate_legacy_reward_impl = module["migrate_legacy_reward_impl"]


def stub_models():
    import verl.workers.config.model as model

    model.AutoConfig = mock.Mock(**{"from_pretrained.return_value.architectures": ["Model"]})
    model.hf_tokenizer = model.hf_processor = mock.Mock()
    model.copy_to_local = local_copy
    # Like the real one, it takes only text.
    model.import_external_libs = mock.patch("importlib.import_module", lambda name: name + "")(
        model.import_external_libs
    )


def remembering(build):
    """Building is the slow part, and most cases leave most sections as they were."""
    built = {}

    def remembered(config, *arguments, **options):
        content = repr(OmegaConf.to_container(config, resolve=True) if OmegaConf.is_config(config) else config)
        if content not in built:
            built[content] = build(config, *arguments, **options)
        return built[content]

    return remembered


def build(*arguments, **options):
    return sys.modules["verl.utils.config"].omega_conf_to_dataclass(*arguments, **options)


def start_up(verl, config):
    """`main_ppo` up to the hand-over to the workers, and then the sections that they and the trainer build."""
    import verl.utils.config

    with mock.patch.dict("os.environ"):
        verl.trainer.main_ppo.main.__wrapped__(config)
    assert min(config.trainer.n_gpus_per_node, config.trainer.nnodes) >= 1
    if has("verl.trainer.ppo.v1"):
        start_v1_trainer(config)
    if has("verl.workers.config"):
        build_workers_sections(config)
    elif has("verl.utils.profiler"):
        in_use = {"critic": config.algorithm.adv_estimator == "gae", "reward_model": config.reward_model.enable}
        for name in ["actor_rollout_ref", *filter(in_use.get, in_use)]:
            assert not config[name].get("profiler") or build(config[name].profiler).ranks is not None


def start_v1_trainer(config):
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.utils.skip.config import SkipManagerConfig

    PPOTrainer._init_resource_pool_mgr(types.SimpleNamespace(config=config))
    assert build(config.skip, dataclass_type=SkipManagerConfig).rollout
    is_separate = config.trainer.use_v1 and OmegaConf.select(config, "trainer.v1.trainer_mode") == "separate_async"
    if is_separate and hasattr(sys.modules["verl.trainer.config"], "HybridRolloutSwitchConfig"):
        assert build(config.trainer.v1.separate_async.hybrid_rollout).switch_threshold_ratio


def uses_engine_workers(config):
    is_chosen = config.trainer.get("use_legacy_worker_impl") == "disable"
    return has("verl.workers.engine_workers") and (is_chosen or not has("verl.workers.fsdp_workers"))


def build_workers_sections(config):
    from verl.workers.config import HFModelConfig

    sections, has_reward_loop = config.actor_rollout_ref, has("verl.workers.config.reward")
    model = sections.model
    ranks = [model.get("lora_rank", 0), model.get("lora", {}).get("rank", 0) if has_reward_loop else 0]
    uses_lora = any(rank > 0 for rank in ranks[::-1]) or model.get("lora_adapter_path") is not None
    uses_kl = config.algorithm.get("use_kl_in_reward") or sections.actor.use_kl_loss
    assert build(sections.rollout).name != "???"
    if has_reward_loop or uses_engine_workers(config):
        assert build(model).path
    if not uses_engine_workers(config):
        on_fsdp = sections.actor.strategy != "megatron"
        if on_fsdp or not has_reward_loop:
            assert build(model, dataclass_type=HFModelConfig).path
        if on_fsdp:
            assert build(sections.actor.fsdp_config).strategy
            assert uses_lora or not uses_kl or build(sections.ref.fsdp_config).strategy
        else:
            assert sections.actor.megatron
    elif uses_kl and not (uses_lora and has_reward_loop):
        build_reference(sections.ref)
    reward_model = config.reward.reward_model if has_reward_loop else config.reward_model
    if reward_model.enable and (has_reward_loop or reward_model.get("use_reward_loop")):
        assert build(reward_model.rollout).name != "???"
    if has("verl.trainer.distillation") and sys.modules["verl.trainer.ppo.utils"].need_teacher_policy(config):
        build(config.distillation)


def build_reference(section):
    with open_dict(section) as ref:
        ref.ppo_micro_batch_size = ref.pop("log_prob_micro_batch_size", None)
        ref.ppo_micro_batch_size_per_gpu = ref.pop("log_prob_micro_batch_size_per_gpu", None)
        ref.use_dynamic_bsz = ref.pop("log_prob_use_dynamic_bsz", False)
        ref.ppo_max_token_len_per_gpu = ref.pop("log_prob_max_token_len_per_gpu", None)
    build(ref)


def start_fsdp_workers(config):
    """The constructors that share each batch out over the GPUs."""
    import verl.workers.fsdp_workers as workers

    gpus = config.trainer.n_gpus_per_node * config.trainer.nnodes
    sys.modules["torch.distributed"].get_world_size = lambda: gpus
    workers.create_device_mesh = lambda **_: types.SimpleNamespace(size=lambda: gpus)
    workers.init_device_mesh = workers.DistProfiler = mock.MagicMock()
    workers.Worker = workers.DistProfilerExtension = types.SimpleNamespace(__init__=lambda *_: None)
    workers.ActorRolloutRefWorker.__init__(mock.Mock(), config.actor_rollout_ref, "actor_rollout")
    if config.algorithm.adv_estimator == "gae":
        workers.CriticWorker.__init__(mock.Mock(), config.critic)


@functools.cache
def composed(source, groups):
    with hydra.initialize_config_dir(str(source / "verl/trainer/config"), version_base=None):
        if MEGATRON_TREE in groups:
            return pickle.dumps(hydra.compose("ppo_megatron_trainer"))
        return pickle.dumps(hydra.compose("ppo_trainer", list(groups)))


@functools.cache
def parsed(word):
    return OverridesParser.create().parse_override(word)


def judge(verl, source, words):
    groups = tuple(word for word in words if word.startswith("model_engine=") or word == MEGATRON_TREE)
    try:
        config = pickle.loads(composed(source, groups))
        ConfigLoaderImpl._apply_overrides_to_config([parsed(word) for word in words if word not in groups], config)
        OmegaConf.to_container(config, resolve=True)  # Unlike `resolve`, it fails on a reference to `???`.
        OmegaConf.resolve(config)
    except Exception as error:
        return {"stage": "compose", "error": repr(error)[:300]}
    try:
        start_up(verl, config)
    except Exception as error:
        return {"stage": "start-up", "error": repr(error.__cause__ or error)[:300]}
    try:
        if has("verl.workers.fsdp_workers") and not uses_engine_workers(config) and not groups:
            start_fsdp_workers(config)
    except Exception as error:
        return {"stage": "workers", "error": repr(error)[:300]}
    return {"stage": "ok", "error": None}


def main():
    source = Path(sys.argv[1])
    warnings.simplefilter("ignore")
    logging.disable()
    verl = load_verl(source)
    hydra.utils.instantiate = remembering(hydra.utils.instantiate)
    omegaconf.base.parse = functools.cache(omegaconf.base.parse)
    for line in sys.stdin:
        with contextlib.redirect_stdout(io.StringIO()):
            answer = judge(verl, source, json.loads(line))
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
