"""Will vLLM sample from the same LoRA adapters that are trained?"""

import re

from verlc.assets.adapters import read_adapter_config
from verlc.assets.model_config import ModelConfig
from verlc.core.diagnostics import Fix, Rule, Severity
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.structured import WRONG_TYPE
from verlc.lint.rules.ignored.own_code import OwnCode
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.rules.local_files.model import actor_config

LORA_VISION_TOWER = Rule(
    "lora-vision-tower",
    "warning",
    """LoRA trains a vision tower, whose adapters vLLM leaves out.

    `all-linear` puts adapters on a vision-language model's image encoder too. vLLM applies only those of the
    language model, so samples come from one policy while another is trained, and the two drift apart (verl's
    `verl/workers/engine/fsdp/transformer_impl.py`, EasyR1's `verl/workers/fsdp_workers.py`).

    The model's `config.json` decides whether it has a tower; without one, a name such as `Qwen2.5-VL` does. A text
    in `exclude_modules` is a regular expression for a layer's whole path, so `visual` alone excludes nothing.""",
)
ADAPTER_RANK = Rule(
    "adapter-rank",
    "error",
    """A saved LoRA adapter has another rank than the job says.

    With `lora_adapter_path`, training takes the rank from the adapter, but verl sizes vLLM by `lora_rank`
    (`verl/workers/rollout/vllm_rollout/vllm_async_server.py`). An adapter of a higher rank is refused at the first
    weight update. Any other difference is a warning: the job does not train at the rank that it states.""",
)

_VISION_NAME = r"(?i)qwen[\d._]*-vl\b|internvl|kimi-vl\b|\bllava\b"
_MLP_NAMES = frozenset(("gate_proj", "up_proj", "down_proj"))


def check(job: LocalJob) -> None:
    facts, targets = job.overlay.get("lora"), job.key("model.lora.target_modules")
    if not facts or job.value(f"{job.overlay['models']['actor']['trainer']}.strategy") not in ("fsdp", "fsdp2"):
        return
    is_served = job.value(f"{job.rollout}.name") == "vllm" and not job.value(facts.get("merge", ""))
    if adapter := job.value(job.key("model.lora.adapter")):
        sizes_itself = facts.get("sync_reads_adapter_rank") and job.value(f"{job.rollout}.mode") == "sync"
        _check_adapter(job, adapter, is_served and not sizes_itself)
    elif facts.get("text_is_pattern") and (names := _names_as_text(job.value(targets))):
        if not OwnCode(job.config, plugins_for=targets).uses("target_modules.split"):
            _report_names_as_text(job, targets, names)
    elif is_served and not job.value(job.key("model.freeze_vision_tower")):
        _check_tower(job, targets)


def _names_as_text(targets: object) -> list[str]:
    """The layers' names, if they are given as one text. `lm_head` is the one name that is also a whole path."""
    is_plain = isinstance(targets, str) and targets != "lm_head" and re.fullmatch(r"\[?[\w ,'\"]+\]?", targets)
    return re.findall(r"\w+", str(targets)) if is_plain else []


def _report_names_as_text(job: LocalJob, key: str, names: list[str]) -> None:
    message = f"`{key}` is one text, which PEFT takes for a pattern of a layer's whole path, so it finds no layer"
    if job.overlay["lora"].get("refuses_lists"):
        fixed = f"'.*[.]({'|'.join(names)})'"
        remedy = f'this release takes no list, so write a pattern: `"{fixed}"` in a script'
    else:
        fixed = f"[{','.join(names)}]"
        remedy = f"write a list: `{fixed}`"
    severity: Severity = "error" if job.config.is_stock else "warning"
    job.report(WRONG_TYPE, message, [key], remedy, fix=Fix("set", key, fixed), severity=severity)


def _check_adapter(job: LocalJob, adapter: str, is_capped: bool) -> None:
    saved = ModelConfig(read_adapter_config(job.files.find(adapter))).size("r")
    key, adapter_key = job.key("model.lora"), job.key("model.lora.adapter")
    if (rank := job.number(key) or 0) == saved:
        return
    cap = next((limit for limit in job.overlay["lora"]["vllm_ranks"] if limit >= rank), rank)
    is_fatal = is_capped and rank > 0 and saved > cap
    if is_fatal:
        outcome = f"vLLM is started for ranks up to {cap} and refuses it"
    else:
        outcome = f"training goes on at rank {saved}" if rank else "the job does not run as a LoRA job throughout"
    message = f"`{key}` is {rank}, but the adapter in `{adapter_key}` has rank {saved}, so {outcome}"
    keys, fix = [key, adapter_key], Fix("set", key, str(saved))
    job.report(ADAPTER_RANK, message, keys, f"set `{key}={saved}`", fix=fix, severity=None if is_fatal else "warning")


def _check_tower(job: LocalJob, key: str) -> None:
    path_key, exclude_key = job.key("model.path"), job.key("model.lora.exclude_modules")
    name = str(job.written(path_key)).rstrip("/").rpartition("/")[2]
    model = None if is_unknown(job.written(path_key)) else actor_config(job)
    if not (model.vision is not None if model else re.search(_VISION_NAME, name)):
        return
    targets, excluded = job.value(key), job.value(exclude_key)
    if not _reaches_tower(targets, model) or _may_exclude_tower(excluded):
        return
    message = (
        f"`{key}` also puts adapters on the vision tower, which vLLM leaves out, "
        "so samples come from another policy than the one that is trained"
    )
    is_qwen = "qwen" in str(model.model_type if model else name).lower()
    pattern = "'.*visual.*'" if is_qwen else "'.*vision.*'"
    remedy = f"set `{exclude_key}={pattern}`" if exclude_key else "name only layers of the language model"
    fix = Fix("set", exclude_key, pattern) if exclude_key and is_qwen else None
    keys = filter(None, [key, exclude_key, job.key("model.lora")])
    job.report(LORA_VISION_TOWER, message, keys, remedy, fix=fix)


def _reaches_tower(targets: object, model: ModelConfig | None) -> bool:
    # This tower names its feed-forward layers as the language model does.
    shares_names = model is not None and model.model_type == "qwen2_5_vl"
    names = targets if isinstance(targets, list) else str(targets).split(",")
    return targets == "all-linear" or (shares_names and any(str(name).strip() in _MLP_NAMES for name in names))


def _may_exclude_tower(excluded: object) -> bool:
    """PEFT matches a text against a layer's whole path, so a bare word such as `visual` excludes nothing."""
    return bool(excluded) and not (isinstance(excluded, str) and re.fullmatch(r"\w+", excluded))
