"""Loading the config, the tokenizer, the weights and the adapter that a recipe names."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from verlc.errors import InputError, VerlcError
from verlc.recipe.model import Lora, Model, Recipe
from verlc_runtime.failures import explained
from verlc_runtime.identity import derive_seed, file_digest
from verlc_runtime.models.policy import Policy

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
CHECK_THE_NAME = "check the name, the network and your Hugging Face login, or give a local folder with --model"


def load_config(model: Model, warn: Callable[[str], None]) -> Any:
    source = _locate(model.path)
    if Path(source).is_dir() and not Path(source, "config.json").is_file():
        raise InputError(
            f"{model.path} holds no config.json",
            "give a Hugging Face model's folder; a LoRA adapter goes in `model.lora.adapter`",
        )
    with _fetching("the model", model.path):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=model.trust_remote_code)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not getattr(config, "auto_map", None):
        raise VerlcError(
            f"{model.path} is a `{config.model_type}` model, not a causal language model",
            "choose a text model with --model",
        )
    if not model.config_overrides:
        return config
    with explained(f"`model.config_overrides` do not fit {model.path}", "compare them with its config.json"):
        stored, _ = config.get_config_dict(source)
        known = {key: value for key, value in model.config_overrides.items() if key in stored or hasattr(config, key)}
        for key in sorted(model.config_overrides.keys() - known.keys()):
            warn(f"`model.config_overrides.{key}` has no effect: {model.path} has no such setting")
        return type(config).from_dict(_merge(stored, known))


def _merge(base: Any, changes: Any) -> Any:
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping):
        return changes
    return {**base, **{key: _merge(base.get(key), value) for key, value in changes.items()}}


def load_tokenizer(model: Model, chat_template: str | None) -> Any:
    name = model.tokenizer or model.path
    with _fetching("the tokenizer of", name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(_locate(name), trust_remote_code=model.trust_remote_code)
    # Without its files, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(f"{name} holds no tokenizer", "set `model.tokenizer` to where it is")
    tokenizer.chat_template = chat_template or tokenizer.chat_template
    if not tokenizer.chat_template:
        raise VerlcError(f"{name} has no chat template", "use an instruction-tuned model, or set `data.chat_template`")
    return tokenizer


def load_policy(recipe: Recipe, config: Any) -> Policy:
    """`recipe.placement` must be resolved."""
    spec, precision = recipe.model, PRECISIONS[recipe.placement.precision]
    with _fetching("the weights of", spec.path):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            _locate(spec.path),
            config=config,
            dtype=precision if spec.lora else torch.float32,
            trust_remote_code=spec.trust_remote_code,
            output_loading_info=True,
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise VerlcError(
            f"{spec.path} lacks {len(missing)} of the model's weights, such as `{missing[0]}`",
            "use a whole causal language model, and check `model.config_overrides`",
        )
    _make_savable(model)
    if spec.lora:
        model = _add_adapter(model, spec.lora, recipe.sampling.seed)
    return Policy(model.to(recipe.placement.device), precision, recipe.sampling.temperature)


def _make_savable(model: Any) -> None:
    """transformers loads contradictory generation settings but refuses to save them, which would lose the run."""
    try:
        model.generation_config.validate(strict=True)
    except ValueError:
        kept = {key: getattr(model.generation_config, key) for key in ("bos_token_id", "eos_token_id")}
        model.generation_config = transformers.GenerationConfig.from_dict(kept)


def _add_adapter(model: Any, lora: Lora, seed: int) -> Any:
    if lora.adapter:
        return _load_adapter(model, lora.adapter)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=int(lora.alpha) if lora.alpha % 1 == 0 else lora.alpha,  # type: ignore[arg-type]
        target_modules=lora.target_modules,
        exclude_modules=lora.exclude_modules,
    )
    remedy = "check `model.lora.target_modules` and `exclude_modules` against the model's module names"
    with explained("cannot add LoRA to the model", remedy), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "lora"))
        return peft.get_peft_model(model, config)


def _load_adapter(model: Any, adapter: str) -> Any:
    remedy = "`model.lora.adapter` must be a PEFT LoRA folder that was made for this model"
    with explained(f"cannot load the adapter {adapter}", remedy), warnings.catch_warnings():
        # PEFT only warns, and trains on from fresh weights.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        adapted = peft.PeftModel.from_pretrained(model, _locate(adapter), is_trainable=True)
    if adapted.active_peft_config.peft_type != peft.PeftType.LORA:
        raise VerlcError(f"{adapter} is not a LoRA adapter", remedy)
    return adapted


def stop_tokens(policy: Policy, tokenizer: Any) -> set[int]:
    declared = policy.model.generation_config.eos_token_id
    tokens = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    return {token for token in tokens if token is not None}


def describe_model(spec: Model, policy: Policy) -> dict[str, Any]:
    parameters = list(policy.model.parameters())
    adapter = spec.lora.adapter if spec.lora else None
    return {
        **_identify(spec.path, "config.json"),
        "type": policy.model.config.model_type,
        "parameters": sum(parameter.numel() for parameter in parameters),
        "trained_parameters": sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
        "tokenizer": _identify(spec.tokenizer, "tokenizer_config.json") if spec.tokenizer else None,
        "adapter": _identify(adapter, "adapter_config.json") if adapter else None,
    }


def _identify(name: str, marker: str) -> dict[str, Any]:
    """A hub repository by its commit, which names its folder in the cache. A local folder by its files' digests."""
    folder = Path(_locate(name))
    if folder.is_dir():
        files = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".jinja", ".safetensors", ".bin"))
        return {"path": str(folder), "sha256": {file.name: file_digest(file) for file in files if file.is_file()}}
    cached = try_to_load_from_cache(name, marker)
    return {"path": name, "revision": Path(cached).parent.name if isinstance(cached, str) else None}


def _locate(name: str) -> str:
    """A folder's absolute path, which stays valid inside a saved adapter; or else a hub id."""
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"{name} is neither a folder nor a hub id", "give a Hugging Face folder, or OWNER/NAME")
    return name


def _fetching(what: str, name: str) -> AbstractContextManager[None]:
    is_local = Path(name).expanduser().is_dir()
    remedy = "check that the folder is a whole Hugging Face model" if is_local else CHECK_THE_NAME
    return explained(f"cannot load {what} {name}", f"{remedy}; one with its own code needs `model.trust_remote_code`")
