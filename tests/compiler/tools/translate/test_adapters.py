"""Generated reward adapters, called as each system calls them, give the originals' scores."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

from tests.compiler.tools.translate.recipes import recipe_with
from verlc.recipe.model import BUILT_IN_REWARDS
from verlc.tools.translate import translate_recipe, write_translation
from verlc.upstream.raising.rewards import importable
from verlc_runtime.data.convert import Conversion, convert_files
from verlc_runtime.data.files import read_rows

EASYR1_REWARDS = """
REWARD_TYPE = {kind!r}

def one(given, weight):
    hit = float(given["ground_truth"] in given["response"])
    return {{"overall": weight * hit + len(given["response"]) / 100, "hit": hit}}

def batch(inputs, weight):
    return [one(each, weight) for each in inputs]

def by_length(inputs):
    return [{{"overall": each["response_length"], "again": each.get("response_length")}} for each in inputs]
"""
VERL_REWARDS = """
import asyncio

def plain(data_source, solution_str, ground_truth, extra_info, weight=1):
    return weight * (ground_truth["answer"] in solution_str) + extra_info["bonus"] + len(data_source)

async def awaited(**keywords):
    await asyncio.sleep(0)
    return {"score": plain(**keywords), "turns": keywords["extra_info"]["num_turns"], "label": "text"}
"""
PLAIN_ROWS = {"data": {"train": ["train.jsonl"], "layout": "easyr1"}}
RESPONSES = ["it is 42", "no idea", "", "#### 42", "so \\boxed{\\frac{84}{2}}", "42"]


def adapter_for(changes, profile):
    """The function that the translated job names, loaded from the file that it names."""
    translation = translate_recipe(recipe_with(changes), profile)
    write_translation(translation, Path("out"), overwrite=True)
    words = dict(word.lstrip("+").split("=", 1) for word in translation.words("out"))
    if profile == "easyr1":
        file, name = words["worker.reward.reward_function"].split(":")
    else:
        file, name = (words[f"reward.custom_reward_function.{part}"] for part in ("path", "name"))
    return runpy.run_path(file)[name]


def as_verl(function, truth, source="a/b", **kwargs):
    def call(text):
        return function(data_source=source, solution_str=text, ground_truth=truth, extra_info={}, **kwargs)

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(call, RESPONSES))


def easyr1_inputs(truth):
    return [{"response": text, "response_length": 10 * len(text), "ground_truth": truth} for text in RESPONSES]


@pytest.mark.parametrize(("kind", "name"), [("batch", "batch"), ("sequential", "one")])
def test_verl_gets_the_scores_of_an_easyr1_reward(kind, name):
    Path("math.py").write_text(EASYR1_REWARDS.format(kind=kind))
    adapter = adapter_for({**PLAIN_ROWS, "reward": {"function": f"math.py:{name}", "signature": "easyr1"}}, "verl")
    expected = runpy.run_path("math.py")["batch"](easyr1_inputs("42"), weight=3)
    assert as_verl(adapter, "42", weight=3) == [{**each, "score": each["overall"]} for each in expected]


def test_a_reward_that_reads_the_length_gets_it_from_the_tokenizer_and_is_reported():
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("words")
    Path("length.py").write_text(EASYR1_REWARDS.format(kind="batch"))
    changes = {**PLAIN_ROWS, "reward": {"function": "length.py:by_length", "signature": "easyr1"}}
    changes |= {"model.path": "words", "sampling.max_response_tokens": 3}
    scores = as_verl(adapter_for(changes, "verl"), "42")
    assert [(each["score"], each["again"]) for each in scores] == [(count, count) for count in (3, 3, 1, 3, 3, 2)]

    def kind_of(function):
        entries = translate_recipe(
            recipe_with(changes | {"reward": {"function": function, "signature": "easyr1"}}), "verl"
        ).entries
        return next(entry.kind for entry in entries if entry.key == "reward.function")

    Path("text.py").write_text("def score(inputs): return [{'overall': 1.0} for _ in inputs]\n")
    assert (kind_of("length.py:by_length"), kind_of("text.py:score")) == ("approximate", "conformant")


def packed(source, truth, extra):
    Path("rows.jsonl").write_text(
        f'{{"data_source": "{source}", "prompt": [{{"role": "user", "content": "?"}}], '
        f'"reward_model": {{"ground_truth": {truth}}}, "extra_info": {extra}}}\n'
    )
    convert_files(["rows.jsonl"], Path("packed.jsonl"), Conversion("easyr1", "unused", pack=True))
    return next(read_rows(Path("packed.jsonl"))).columns["answer"]


@pytest.mark.parametrize(("name", "details"), [("plain", "acc"), ("awaited", "turns")])
def test_easyr1_gets_the_scores_of_a_verl_reward_through_packed_rows(name, details):
    Path("mine.py").write_text(VERL_REWARDS)
    adapter = adapter_for({"reward.function": f"mine.py:{name}"}, "easyr1")
    assert "--pack" in Path("out/convert_data.sh").read_text()
    scores = adapter(easyr1_inputs(packed("abc", '{"answer": "42"}', '{"bonus": 0.5}')), weight=2)
    original = runpy.run_path("mine.py")["plain"]
    expected = [original("abc", text, {"answer": "42"}, {"bonus": 0.5}, weight=2) for text in RESPONSES]
    assert [each["overall"] for each in scores] == expected
    assert {key for each in scores for key in each} == {"overall", details}


def test_easyr1_s_adapter_applies_the_length_penalty():
    Path("mine.py").write_text(EASYR1_REWARDS.format(kind="batch"))
    penalty = {"buffer_tokens": 20, "max_tokens": 80, "factor": 0.5}
    reward = {"function": "mine.py:batch", "signature": "easyr1", "length_penalty": penalty}
    scores = adapter_for({**PLAIN_ROWS, "reward": reward}, "easyr1")(easyr1_inputs("42"), weight=1)
    unpenalised = runpy.run_path("mine.py")["batch"](easyr1_inputs("42"), weight=1)
    losses = [before["overall"] - after["overall"] for before, after in zip(unpenalised, scores, strict=True)]
    assert losses[:4] == pytest.approx([0.5, 0.25, 0, 0.25])


@pytest.mark.parametrize("name", BUILT_IN_REWARDS)
def test_a_built_in_reward_scores_upstream_as_it_does_here(name):
    pytest.importorskip("math_verify")
    module, _, function = importable(name).removeprefix("pkg://").partition(":")
    results = [getattr(import_module(module), function)("openai/gsm8k", text, "42", {}) for text in RESPONSES]
    expected = [each["score"] if isinstance(each, dict) else each for each in results]
    assert len(set(expected)) > 1
    scores = adapter_for({"reward.function": name}, "easyr1")(easyr1_inputs(packed("openai/gsm8k", '"42"', "{}")))
    assert [each["overall"] for each in scores] == expected
    if name != "by-data-source":
        assert as_verl(adapter_for({"reward.function": name}, "verl"), "42", "openai/gsm8k") == results


def test_a_path_from_the_shell_reaches_the_adapter_through_its_variable(verlc, monkeypatch):
    Path("mine.py").write_text(EASYR1_REWARDS.format(kind="batch"))
    words = "data.train_files=a/b worker.actor.model.model_path=a/b worker.rollout.n=2"
    Path("job.sh").write_text(f"python3 -m verl.trainer.main {words} worker.reward.reward_function=$DIR/mine.py:batch")
    assert verlc("translate", "job.sh", "--to", "verl", "--out", "out").exit_code == 0
    monkeypatch.setenv("VERLC_REWARD_FUNCTION", "./mine.py:batch")
    assert as_verl(runpy.run_path("out/reward_adapter.py")["for_verl"], "42", weight=1)[0]["score"] == 1.08
