import ast
import json

import pytest

from tests.compiler.lint.local_files.jobs import (
    EASYR1,
    EASYR1_ROW,
    QWEN,
    VERL,
    VERL_ROW,
    findings,
    verdict,
    write,
    write_rows,
)
from verlc.upstream.profiles import load_profile


def without(row, column):
    return {name: value for name, value in row.items() if name != column}


@pytest.mark.parametrize("profile", VERL)
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (VERL_ROW, []),
        (VERL_ROW | {"data_source": "aime2024"}, []),
        (without(VERL_ROW, "prompt"), ["error dataset-column"]),
        (without(VERL_ROW, "data_source"), ["error dataset-column"]),
        (without(VERL_ROW, "reward_model"), ["error dataset-column"]),
        (VERL_ROW | {"reward_model": {"answer": "5"}}, ["error dataset-layout"]),
        (VERL_ROW | {"reward_model": "5"}, ["error dataset-layout"]),
        (VERL_ROW | {"prompt": "2 + 3?"}, ["warning dataset-layout"]),
        (VERL_ROW | {"data_source": "sums"}, ["error no-scorer"]),
    ],
)
def test_verls_columns(profile, row, expected):
    write_rows("a.parquet", [row] * 4)
    write_rows("b.parquet", [row])
    assert verdict(profile, "data.train_files=[a.parquet] data.val_files=b.parquet data.train_batch_size=4") == expected


@pytest.mark.parametrize(
    "words",
    [
        "reward.custom_reward_function.path=/cluster/rl/reward.py",
        "custom_reward_function.path=/cluster/rl/reward.py",
        "reward.reward_model.enable=true",
        "reward.reward_manager.source=importlib",
        "reward.reward_manager.name=mine",
        "data.custom_cls.path=mine.py",
        "trainer.val_before_train=false",
        "$MORE",
    ],
)
def test_no_scorer_is_needed(words):
    write_rows("a.jsonl", [VERL_ROW | {"data_source": "sums"}])
    assert verdict("verl-0.9.0", "data.val_files=a.jsonl") == ["error no-scorer"]
    assert verdict("verl-0.9.0", f"data.val_files=a.jsonl {words}") == []


def test_a_scorer_added_to_the_checkout_counts():
    write_rows("a.jsonl", [VERL_ROW | {"data_source": "my/sums"}])
    write("verl/utils/reward_score/__init__.py", "if data_source == 'my/sums': ...")
    assert verdict("verl-0.9.0", "data.val_files=a.jsonl") == []


@pytest.mark.parametrize(
    "profile", [one if one == "verl-0.9.0" else pytest.param(one, marks=pytest.mark.slow) for one in VERL]
)
def test_the_scorers_are_the_releases_own(profile, verl_release):
    facts = load_profile(profile).overlay("faults")["files"]["scoring"]
    tree = ast.parse((verl_release(profile.removeprefix("verl-")) / facts["scorer_source"]).read_text())
    function = next(node for node in tree.body if getattr(node, "name", "") == "default_compute_score")
    tests = [node.test for node in ast.walk(function) if isinstance(node, ast.If)]
    names = {node.value for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant)}
    assert names == set(facts["scorer_prefixes"]).union(*facts["scorers"].values())


@pytest.mark.parametrize("profile", EASYR1)
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '\ufeff{"problem": "p", "answer": "a"}\r\n\r\n{"problem": "q", "answer": "b"}\r\n'),
        ("a.json", json.dumps([{"problem": "p", "answer": "a"}] * 2, indent=2)),
        ("a.csv", '\ufeffproblem,answer\r\n"two\r\nlines",a\r\nq,b\r\n'),
    ],
)
def test_easyr1s_files(profile, name, content):
    write(name, content)
    words = f"data.train_files={name} data.val_files={name} data.rollout_batch_size=2"
    (found,) = findings(profile, words)
    assert (found.code, found.fix.key, found.fix.to) == ("dataset-column", "data.prompt_key", "problem")
    words += " data.prompt_key=problem"
    assert verdict(profile, words) == verdict(profile, f"{words} data.val_files={name}@train") == []
    assert verdict(profile, f"{words} data.answer_key=label") == ["error dataset-column"]
    assert verdict(profile, f"{words} data.rollout_batch_size=3") == ["error dataset-size"]
    assert verdict(profile, f"{words} data.rollout_batch_size=4 data.mini_rollout_batch_size=2") == []
    assert verdict(profile, f"{words} data.val_files={name}@test") == ["error dataset-format"]


def test_easyr1_wants_plain_prompts():
    write_rows("a.parquet", [EASYR1_ROW | {"prompt": VERL_ROW["prompt"]}])
    assert verdict("easyr1-0.3.2", "data.val_files=a.parquet") == ["warning dataset-layout"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("data.train_batch_size=10", []),
        ("data.train_batch_size=11", ["error dataset-size"]),
        ("data.train_batch_size=10 data.train_max_samples=9", ["error dataset-size"]),
        ("data.train_batch_size=11 data.train_files=[a.parquet,/cluster/rl/b.parquet]", []),
        ("data.train_batch_size=3 trainer.total_epochs=2 trainer.total_training_steps=6", []),
        (
            "data.train_batch_size=3 trainer.total_epochs=2 trainer.total_training_steps=7",
            ["warning steps-beyond-epochs"],
        ),
    ],
)
def test_rows(words, expected):
    write_rows("a.parquet", [VERL_ROW] * 6)
    write_rows("b.jsonl", [VERL_ROW] * 4)
    assert verdict("verl-0.9.0", f"data.train_files=[a.parquet,b.jsonl] {words}") == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", "\n", "no rows"),
        ("a.json", "[]", "no rows"),
        ("a.jsonl", '{"a": 1}\n{"a": ', "line 2"),
        ("a.jsonl", '{"a": 1}'.encode("utf-16"), "UTF-16"),
        ("a.parquet", '{"a": 1}', "not a Parquet file"),
        ("a.parquet", "PAR1 and then nothing more", "cut short"),
    ],
)
def test_damaged_files(name, content, cause):
    write(name, content)
    (found,) = findings("verl-0.9.0", f"data.train_files={name} data.val_files={name}")
    assert found.code == "dataset-file"
    assert cause in found.message


@pytest.mark.parametrize(
    ("profile", "suffix", "loads"),
    [
        ("verl-0.6.1", "json", False),
        ("verl-0.7.0", "json", True),
        ("verl-0.7.0", "jsonl", False),
        ("verl-0.7.1", "jsonl", True),
        ("verl-0.9.1", "csv", False),
    ],
)
def test_formats(profile, suffix, loads):
    assert verdict(profile, f"data.train_files=$DATA/a.{suffix}") == ([] if loads else ["error dataset-format"])


def test_a_path_is_missing_only_beside_its_like():
    assert verdict("verl-0.9.0", "data.train_files=data/trian.parquet") == []
    write("data/README.md", "")
    assert verdict("verl-0.9.0", "data.train_files=data/trian.parquet") == []
    write_rows("data/train.parquet", [VERL_ROW])
    (found,) = findings("verl-0.9.0", "data.train_files=data/trian.parquet")
    assert (found.code, found.help) == ("missing-path", "did you mean `train.parquet`?")
    assert verdict("verl-0.9.0", "data.train_files=data/new.parquet", "python3 prepare.py") == []
    write("qwen-7b/config.json", QWEN)
    assert verdict("verl-0.9.0", "@model.path=./qwen_7b") == ["warning missing-path"]
    assert verdict("verl-0.9.0", "@model.path=./qwen-3b") == []


@pytest.mark.parametrize("profile", VERL)
def test_trailing_slash(profile):
    (found,) = findings(profile, "@model.path=/cluster/models/qwen/")
    assert (found.code, found.fix.to, found.fix.safe) == ("trailing-slash", "/cluster/models/qwen", True)
    (found,) = findings(profile, "@model.path=$MODEL/")
    assert found.fix is None


@pytest.mark.parametrize("key", ["worker.actor.model.model_path", "worker.reward.reward_function"])
def test_unset_inputs(key):
    (found,) = findings("easyr1-0.3.2", f"{key}=null")
    assert (found.code, found.keys) == ("unset-input", (key,))
