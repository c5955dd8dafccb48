"""verl's own verdict on override lists. Run as `python upstream_oracle.py VERL_SOURCE`, it answers a line at a time.

Each input line is a JSON list of words. Each answer is `{"stage": ..., "error": ...}`, where the stage is `compose`,
`start-up` or `ok`. verl's modules are the real ones; the packages that need a GPU, a cluster or a model are stubs.
"""

import contextlib
import functools
import importlib.abc
import importlib.machinery
import io
import json
import logging
import pickle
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
}
STUBBED_IN_VERL = (
    *("verl.protocol", "verl.checkpoint_engine", "verl.experimental", "verl.models", "verl.single_controller"),
    *("verl.plugin", "verl.utils.device", "verl.utils.model", "verl.utils.tokenizer", "verl.utils.torch_functional"),
    *("verl.utils.qat.vllm_patch", "verl.utils.vllm", "verl.utils.transferqueue_utils", "verl.utils.dataset"),
    *("verl.workers.engine", "verl.workers.engine_workers", "verl.workers.rollout.llm_server", "verl.workers.utils"),
    *("verl.utils.tensordict_utils", "verl.workers.rollout.vllm_rollout.weight_update_utils", "vllm.outputs"),
)
# Their `__init__` imports whole engines, while single modules in them are wanted.
BARE_PACKAGES = ("verl", "vllm", "verl.trainer.ppo.v1", "verl.workers.rollout", "verl.workers.rollout.vllm_rollout")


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
    sys.modules["verl"].DataProto = Stub
    import verl.trainer.main_ppo
    import verl.workers.config.model as model

    sys.modules["verl.trainer.main_ppo_v0"] = Stub
    verl.trainer.main_ppo.TaskRunnerV1 = Stub
    verl.trainer.main_ppo.is_cuda_available = True
    verl.trainer.main_ppo.get_ppo_ray_runtime_env = lambda config: {"env_vars": {}}
    model.AutoConfig = mock.Mock(**{"from_pretrained.return_value.architectures": ["Model"]})
    model.hf_tokenizer = model.hf_processor = mock.Mock()
    model.copy_to_local = local_copy
    # Like the real one, it takes only text.
    verl.utils.import_utils.importlib = types.SimpleNamespace(import_module=lambda name: name + "")
    return verl


def remembering(build):
    """Building is the slow part, and most cases leave most sections as they were."""
    built = {}

    def remembered(config, *arguments, **options):
        content = repr(OmegaConf.to_container(config, resolve=True) if OmegaConf.is_config(config) else config)
        if content not in built:
            built[content] = build(config, *arguments, **options)
        return built[content]

    return remembered


def start_up(verl, config):
    """`main_ppo` up to the hand-over to Ray, and then the sections that the trainer and its workers build."""
    from verl.trainer.ppo.utils import Role, need_teacher_policy
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer
    from verl.utils.config import omega_conf_to_dataclass as build
    from verl.utils.skip.config import SkipManagerConfig

    with mock.patch.dict("os.environ"):
        verl.trainer.main_ppo.main.__wrapped__(config)
    trainer = types.SimpleNamespace(config=config)
    PPOTrainer._init_resource_pool_mgr(trainer)
    assert min(config.trainer.n_gpus_per_node, config.trainer.nnodes) >= 1
    sections = config.actor_rollout_ref
    assert build(sections.model).path
    assert build(sections.rollout).name != "???"
    if Role.ActorRolloutRef in trainer.role_worker_mapping:
        with open_dict(sections.ref) as ref:
            ref.ppo_micro_batch_size = ref.pop("log_prob_micro_batch_size", None)
            ref.ppo_micro_batch_size_per_gpu = ref.pop("log_prob_micro_batch_size_per_gpu", None)
            ref.use_dynamic_bsz = ref.pop("log_prob_use_dynamic_bsz", False)
            ref.ppo_max_token_len_per_gpu = ref.pop("log_prob_max_token_len_per_gpu", None)
        build(ref)
    if config.reward.reward_model.enable:
        assert build(config.reward.reward_model.rollout).name != "???"
    if need_teacher_policy(config):
        build(config.distillation)
    assert build(config.skip, dataclass_type=SkipManagerConfig).rollout


@functools.cache
def composed(source, groups):
    with hydra.initialize_config_dir(str(source / "verl/trainer/config"), version_base=None):
        return pickle.dumps(hydra.compose("ppo_trainer", list(groups)))


@functools.cache
def parsed(word):
    return OverridesParser.create().parse_override(word)


def judge(verl, source, words):
    groups = tuple(word for word in words if word.startswith("model_engine="))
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
