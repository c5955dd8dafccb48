"""The reward of a translated job: its own file if the target can call it, and otherwise an adapter around it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.core.unknown import is_unknown
from verlc.frontend.project import text_of
from verlc.recipe.model.reward import BUILT_IN_MODULES
from verlc.upstream.lower.paths import reward_type_in
from verlc.upstream.raising.data import packs_rows
from verlc.upstream.raising.state import HERE, Raising

ADAPTER = "reward_adapter.py"
ADAPTER_TEMPLATE = Path(__file__).with_name("adapter.py")
BUILT_IN_PACKAGE = "verlc_runtime.rewards"
_MATHS_REWARDS = ("math", "by-data-source")
_SETTINGS_START = "SETTINGS: dict[str, Any] = {"


def importable(function: str) -> str:
    """A recipe's `reward.function`, with a built-in reward as `pkg://MODULE:NAME`."""
    module = BUILT_IN_MODULES.get(function)
    return f"pkg://{BUILT_IN_PACKAGE}.{module}:compute_score" if module else function


def needs_main_thread(function: str) -> bool:
    """Whether a reward limits its time with a signal, which the adapter must allow for when verl calls it."""
    return importable(function).rpartition(":")[0] in (importable(name).rpartition(":")[0] for name in _MATHS_REWARDS)


def with_settings(template: Path, settings: Mapping[str, Any]) -> str:
    """The text of a Python file, with its empty `SETTINGS` filled in."""
    lines = "".join(f"    {name!a}: {value!a},\n" for name, value in settings.items())
    return template.read_text(encoding="utf-8").replace(_SETTINGS_START, f"{_SETTINGS_START}\n{lines}", 1)


def reward_function(job: Raising) -> str:
    """`FILE:NAME` for the target."""
    function, signature = job.get("reward.function"), job.known("reward.signature")
    if function in BUILT_IN_MODULES:
        needs = "verlc[train]" if function in _MATHS_REWARDS else "verlc"
        job.notes.append(f"{ADAPTER} calls verlc's built-in reward, so install {needs} where the job runs")
    elif ":" not in function:
        job.known("reward.function")
    else:
        is_loadable = job.behaviour.loads_packages or not function.startswith("pkg://")
        if signature == job.behaviour.reward_signature and is_loadable and not _adapter_penalises(job):
            return str(function)
    job.adapter_settings = _settings(job, importable(function), signature)
    job.files[ADAPTER] = with_settings(ADAPTER_TEMPLATE, job.adapter_settings)
    job.stand_in(ADAPTER, "reward.function", "reward.signature")
    return f"{HERE}/{ADAPTER}:for_{job.behaviour.reward_signature}"


def _adapter_penalises(job: Raising) -> bool:
    return job.uses("reward.length_penalty") and "reward.length_penalty" not in job.rows


def _settings(job: Raising, function: str, signature: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"function": function, "signature": signature, "packed": packs_rows(job)}
    if job.behaviour.reward_signature == "verl" and needs_main_thread(function):
        settings["needs_main_thread"] = True
    if _adapter_penalises(job):
        names = ("buffer_tokens", "max_tokens", "factor")
        settings["length_penalty"] = {name: job.known(f"reward.length_penalty.{name}") for name in names}
        job.stand_in(ADAPTER, "reward.length_penalty")
    if (signature, job.behaviour.reward_signature) == ("easyr1", "verl"):
        file = function.rpartition(":")[0]
        if not (text := text_of(Path(file))) or "response_length" in text:
            reason = (
                "verl gives a reward no token count, so the adapter encodes the response again for `response_length`; "
                "that can be a few tokens off the number that was sampled"
            )
            job.approximate(reason, "reward.function")
        if reward_type_in(file) == "batch":
            job.notes.append("verl scores one response at a time, so the adapter calls the reward with batches of one")
        settings |= {
            "tokenizer": job.get("model.tokenizer") or job.get("model.path"),
            "trust_remote_code": job.get("model.trust_remote_code") is True,
            "max_response_tokens": job.known("sampling.max_response_tokens"),
        }
    job.adapter_variables = {
        f"VERLC_REWARD_{name.upper()}": settings.pop(name)
        for name in ("function", "tokenizer")
        if is_unknown(settings.get(name))
    }
    return settings
