"""Reading, writing and validating recipes."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from verlc.core.errors import InputError, VerlcError
from verlc.core.source import Source
from verlc.frontend.yaml import read_yaml
from verlc.recipe.dump import dump_recipe
from verlc.recipe.load import load_recipe
from verlc.recipe.model import Recipe

pytestmark = pytest.mark.usefixtures("inputs")

SOUND = """\
recipe_format: 1
model:
  path: org/model
data:
  train: [train.jsonl]
sampling:
  samples_per_prompt: 4
reward:
  function: reward.py:score
schedule:
  prompts_per_iteration: 8
  prompts_per_update: 4
"""


def saved(text=SOUND):
    Path("recipe.yaml").write_text(text)
    return "recipe.yaml"


TEXTS = st.text() | st.sampled_from(["1e-6", "007", "yes", "No", "${x}", "null", "a: b", "a:", "#", "~", ".inf", "<<"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6)


@settings(max_examples=150)
@given(name=TEXTS.filter(bool), kwargs=st.dictionaries(TEXTS, VALUES, max_size=3), full=st.booleans())
def test_what_is_written_reads_back_the_same(name, kwargs, full):
    tree = yaml.safe_load(SOUND) | {"name": name, "reward": {"function": "a.py:f", "kwargs": kwargs}}
    recipe = Recipe.model_validate(tree)
    text = dump_recipe(recipe, full=full)
    for data in (read_yaml(Source("recipe.yaml", text)).data, yaml.safe_load(text)):
        assert Recipe.model_validate(data).model_dump_json() == recipe.model_dump_json()


def test_a_section_with_only_defaults_stays_on():
    recipe = Recipe.model_validate(yaml.safe_load(SOUND) | {"episodes": {}})
    assert Recipe.model_validate(yaml.safe_load(dump_recipe(recipe))) == recipe


def test_defaults_are_left_out_unless_essential_or_asked_for():
    recipe = load_recipe(saved())
    assert "lr: 1.0e-6" in dump_recipe(recipe)
    assert "weight_decay" not in dump_recipe(recipe)
    assert yaml.safe_load(dump_recipe(recipe, full=True)) == recipe.model_dump()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("optimizer.lr=1e-5", 1e-5),
        ("model.path=007", "007"),
        ("name=yes: [no", "yes: [no"),
        ("data.chat_template={{ a }}={{ b }}", "{{ a }}={{ b }}"),
        ("model.tokenizer=null", None),
        ("data.train=a,b.jsonl", ["a,b.jsonl"]),
        ("data.train=[a, b]", ["a", "b"]),
        ("kl.in_loss={coef: 0.1, estimator: k3}", {"coef": 0.1, "estimator": "k3"}),
        ("reward.kwargs.target=20", 20),
        ("name=run___UNKNOWN_date__", "run___UNKNOWN_date__"),
    ],
)
def test_a_setting_is_yaml_unless_the_field_takes_text(setting, expected):
    value = load_recipe(saved(), [setting]).model_dump()
    for name in setting.partition("=")[0].split("."):
        value = value[name]
    assert value == expected


@pytest.mark.parametrize("setting", ["optimizer.lr", "=1", "optimizer..lr=1", "optimizer.betas=[1"])
def test_a_malformed_setting_is_wrong_usage(setting):
    with pytest.raises(InputError, match="--set"):
        load_recipe(saved(), [setting])


def test_every_problem_is_found_in_one_pass(verlc):
    text = SOUND.replace("org/model", '"???"').replace("samples_per_prompt", "sample_per_prompt")
    text = text.replace("[train.jsonl]", "[__UNKNOWN_HOME__/a]") + "loss:\n  aggregation: token_mean\n  clip_low: -1\n"
    result = verlc("validate", saved(text), "--json")
    found = [(d["line"], d["code"], *d["keys"], d["help"]) for d in json.loads(result.stdout)["diagnostics"]]
    assert result.exit_code == 1
    assert found == [
        (3, "recipe-needs-value", "model.path", "pass --set model.path=..., or write it in the recipe"),
        (5, "recipe-needs-value", "data.train", "pass --set data.train=..., or write it in the recipe"),
        (7, "recipe-unknown-key", "sampling.sample_per_prompt", "did you mean `sampling.samples_per_prompt`?"),
        (14, "recipe-bad-value", "loss.aggregation", "did you mean `token-mean`?"),
        (15, "recipe-bad-value", "loss.clip_low", None),
    ]
    with pytest.raises(VerlcError, match=r"(?s)5 problems.*recipe.yaml:3:3: `model.path` needs a value: pass --set"):
        load_recipe("recipe.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SOUND.replace("format: 1", "format: 2") + "future: 1\n", "upgrade verlc"),
        (SOUND.replace("format: 1", "format: true"), "is not a recipe format"),
        (SOUND.replace("recipe_format: 1\n", ""), "recipe_format: 1"),
        ("actor_rollout_ref:\n  model: {path: a}\n", "verlc import"),
        ("#!/bin/bash\npython3 -m verl.trainer.main_ppo\n", "verlc import"),
        ("", "empty"),
        (SOUND + "model: {}\n", "set twice"),
        (SOUND + "optimizer: [\n", "yaml-syntax"),
        (SOUND + "optimizer: 3\n", "section"),
        (SOUND + "7: 3\n", "no key `7`"),
        (SOUND + "optimizer.lr: 1e-5\n", "nested"),
        (SOUND + "optimizer: {lr: .nan}\n", "finite"),
        (SOUND + "  epochs: null\n", "never ends"),
    ],
)
def test_one_mistake_gives_one_error(verlc, text, cause):
    result = verlc("validate", saved(text))
    assert result.exit_code == 1
    assert cause in result.stdout
    assert result.stdout.endswith("has 1 error\n")


def test_a_file_that_is_not_here_is_only_a_warning(verlc):
    assert verlc("validate", saved()).stdout == "recipe.yaml is valid\n"
    result = verlc("validate", "recipe.yaml", "--set", "data.train=/cluster/a.parquet")
    assert result.exit_code == 0
    assert "warning[recipe-absent-file]" in result.stdout


def test_a_missing_recipe_is_unreadable_input(verlc):
    assert verlc("validate", "gone.yaml").exit_code == 2
