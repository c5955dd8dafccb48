"""Calls a reward function that was written for the other system. `verlc translate` fills in SETTINGS.

verl calls `for_verl`, and EasyR1 calls `for_easyr1`. Keyword arguments from the job's config go on to the function.
"""

import asyncio
import importlib
import importlib.util
import inspect
import json
import multiprocessing
import os
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any

SETTINGS: dict[str, Any] = {}
REWARD_NAME = "translated"
REWARD_TYPE = "batch"
# verl scores in several threads.
_LOADING = threading.Lock()


def for_verl(data_source: Any, solution_str: str, ground_truth: Any, extra_info: Any = None, **kwargs: Any) -> Any:
    if SETTINGS["signature"] == "verl":
        keywords = {"data_source": data_source, "ground_truth": ground_truth, "extra_info": extra_info}
        call = partial(_function(), solution_str=solution_str, **keywords, **kwargs)
        return _once(_workers).submit(call).result() if SETTINGS.get("needs_main_thread") else _settled([call()])[0]
    [result] = _call_as_easyr1([_Response(response=solution_str, ground_truth=ground_truth)], kwargs)
    return {**result, "score": result["overall"]}


def for_easyr1(reward_inputs: list[dict[str, Any]], **kwargs: Any) -> list[dict[str, float]]:
    if SETTINGS["signature"] == "verl":
        results = _settled([_function()(**_verl_keywords(each), **kwargs) for each in reward_inputs])
        scores = list(map(_easyr1_score, results))
    else:
        scores = _call_as_easyr1(reward_inputs, kwargs)
    if penalty := SETTINGS.get("length_penalty"):
        for score, each in zip(scores, reward_inputs, strict=True):
            excess = each["response_length"] - (penalty["max_tokens"] - penalty["buffer_tokens"])
            score["overall"] -= max(excess, 0) / penalty["buffer_tokens"] * penalty["factor"]
    return scores


def _call_as_easyr1(inputs: list[Any], kwargs: dict[str, Any]) -> list[dict[str, Any]]:
    function = _function()
    if getattr(_module(), "REWARD_TYPE", "batch") == "batch":
        return [dict(result) for result in function(inputs, **kwargs)]
    return [dict(function(each, **kwargs)) for each in inputs]


def _verl_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    truth = given["ground_truth"]
    row = json.loads(truth) if SETTINGS["packed"] else {"data_source": None, "ground_truth": truth, "extra_info": {}}
    single_turn = {"num_turns": 2, "rollout_reward_scores": {}}
    return {**row, "solution_str": given["response"], "extra_info": {**row["extra_info"], **single_turn}}


def _easyr1_score(result: Any) -> dict[str, float]:
    """EasyR1 averages every entry, so only numbers stay. verl calls a bare score `acc`."""
    entries = result if isinstance(result, Mapping) else {"score": result, "acc": result}
    numbers = {name: float(value) for name, value in entries.items() if isinstance(value, Real) or _is_scalar(value)}
    numbers["overall"] = float(entries["score"])
    numbers.pop("score", None)
    return numbers


def _is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0 and not isinstance(value, str)


def _settled(results: list[Any]) -> list[Any]:
    async def settle(result: Any) -> Any:
        return await result if inspect.isawaitable(result) else result

    async def settle_all() -> list[Any]:
        return await asyncio.gather(*map(settle, results))

    if not any(map(inspect.isawaitable, results)):
        return results
    return asyncio.run_coroutine_threadsafe(settle_all(), _once(_event_loop)).result()


class _Response(dict[str, Any]):
    """Counts its tokens only if the function asks, since that takes the model's tokenizer."""

    def __missing__(self, key: str) -> int:
        if key != "response_length":
            raise KeyError(key)
        # A response that ended by itself also holds the EOS token, which verl strips from the text.
        length = len(_once(_tokenizer).encode(self["response"], add_special_tokens=False)) + 1
        return int(min(length, SETTINGS["max_response_tokens"]))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "response_length" else super().get(key, default)


def _setting(name: str) -> str:
    """What depends on the shell comes from a variable that the launch script exports. `$here` is this folder."""
    text = str(SETTINGS[name]) if name in SETTINGS else os.environ[f"VERLC_REWARD_{name.upper()}"]
    if text.startswith("$here/"):
        return str(Path(__file__).resolve().parent) + text.removeprefix("$here")
    return os.path.expanduser(text)


def _once(load: Any) -> Any:
    with _LOADING:
        return load()


def _function() -> Any:
    return getattr(_once(_module), _setting("function").rpartition(":")[2])


@cache
def _module() -> Any:
    place = _setting("function").rpartition(":")[0]
    if place.startswith("pkg://"):
        return importlib.import_module(place.removeprefix("pkg://"))
    # A fixed name, so that a file called math.py does not replace the standard module.
    spec = importlib.util.spec_from_file_location("_original_reward", place)
    if spec is None or spec.loader is None:
        raise ImportError(f"{place} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _tokenizer() -> Any:
    auto = importlib.import_module("transformers").AutoTokenizer
    return auto.from_pretrained(_setting("tokenizer"), trust_remote_code=SETTINGS["trust_remote_code"])


@cache
def _workers() -> ProcessPoolExecutor:
    """The maths rewards limit their time with a signal, which only a process's main thread can take."""
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the whole run, as async clients stay bound to the loop that they first ran on."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
