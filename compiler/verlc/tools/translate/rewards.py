"""The reward of a translated job: its own file if the target can call it, and otherwise an adapter around it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.unknown import is_unknown
from verlc.tools.diff.stand_ins import HERE
from verlc.tools.translate.data import packs_rows
from verlc.tools.translate.state import Raising
from verlc.upstream.easyr1.lower import reward_type_in

ADAPTER = "reward_adapter.py"
SETTINGS_LINE = "SETTINGS: dict[str, Any] = {}\n"
BUILT_IN_MODULES = {
    "by-data-source": "by_data_source",
    "gsm8k": "gsm8k",
    "math": "maths",
    "addition": "addition",
    "target-length": "target_length",
}
_TEMPLATE = Path(__file__).with_name("adapter.py")


def reward_file(job: Raising) -> str | None:
    """`FILE:NAME` for the target; None if it has the scorer itself."""
    function, signature, system = job.get("reward.function"), job.known("reward.signature"), job.profile.system
    if function == "by-data-source" and system == "verl":
        if (job.get("reward.kwargs") or {}) != job.overlay.dialect.scorer_options:
            reason = f"{job.profile.id} looks for a GSM8K or DAPO answer in other parts of a response"
            job.approximate(reason, "reward.kwargs")
        return None
    if function in BUILT_IN_MODULES:
        function = f"pkg://verlc_runtime.rewards.{BUILT_IN_MODULES[function]}:compute_score"
        needs = "verlc[train]" if job.get("reward.function") in ("math", "by-data-source") else "verlc"
        job.notes.append(f"{ADAPTER} calls verlc's built-in reward, so install {needs} where the job runs")
    elif ":" not in function:
        job.known("reward.function")
    else:
        is_loadable = job.facts["loads_packages"] or not function.startswith("pkg://")
        if signature == system and is_loadable and not _adapter_penalises(job):
            return str(function)
    job.files[ADAPTER] = _adapter_text(_settings(job, function, signature))
    job.stand_in(ADAPTER, "reward.function", "reward.signature")
    return f"{HERE}/{ADAPTER}:for_{system}"


def declared_type(function: str) -> str:
    return reward_type_in(_text_of(function) or "")


def _adapter_penalises(job: Raising) -> bool:
    return job.profile.system == "easyr1" and job.uses("reward.length_penalty")


def _settings(job: Raising, function: str, signature: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"function": function, "signature": signature, "packed": packs_rows(job)}
    if job.get("reward.function") == "math":
        settings["needs_main_thread"] = True
    if _adapter_penalises(job):
        names = ("buffer_tokens", "max_tokens", "factor")
        settings["length_penalty"] = {name: job.known(f"reward.length_penalty.{name}") for name in names}
        job.stand_in(ADAPTER, "reward.length_penalty")
    if (signature, job.profile.system) == ("easyr1", "verl"):
        text = _text_of(function)
        if text is None or "response_length" in text:
            reason = (
                "verl gives a reward no token count, so the adapter encodes the response again for `response_length`; "
                "that can be a few tokens off the number that was sampled"
            )
            job.approximate(reason, "reward.function")
        if text is None or reward_type_in(text) == "batch":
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


def _adapter_text(settings: dict[str, Any]) -> str:
    lines = "".join(f"    {name!a}: {value!a},\n" for name, value in settings.items())
    head, _, tail = _TEMPLATE.read_text(encoding="utf-8").partition(SETTINGS_LINE)
    return f"{head}{SETTINGS_LINE[:-2]}\n{lines}}}\n{tail}"


def _text_of(function: str) -> str | None:
    file = function.rpartition(":")[0]
    try:
        return Source.read(file).text if os.path.isfile(file) else None
    except InputError:
        return None
