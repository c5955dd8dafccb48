"""The schemas of upstream's YAML: silent on what upstream takes, and loud on mistakes."""

import json
from functools import cache
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.compiler.tools.schemas.test_documents import ROOT, check_jsonschema, stored
from tests.compiler.upstream.profiles.trees import add_key, copy_of
from verlc.core.trees import nest
from verlc.tools.explain.glossary import entry_for
from verlc.tools.explain.stock import trainer_configs
from verlc.tools.schemas import schema_path
from verlc.upstream.profiles import load_profile, profile_ids

VERL, EASYR1 = "verl-0.9.0", "easyr1-b44b311"


@cache
def validator(profile):
    return Draft202012Validator(stored(schema_path(f"profiles/{profile}")))


def complaints(profile, document):
    return [error.message for error in validator(profile).iter_errors(document)]


def setting(text):
    """`KEY: VALUE` as a nested config."""
    return nest(yaml.safe_load(text))


@pytest.mark.parametrize("name", profile_ids())
def test_upstreams_own_configs_pass(name):
    profile = load_profile(name)
    documents = [config.tree for _, config in trainer_configs(profile)]
    if profile.system == "verl":
        folders = [profile.facts("configs"), *profile.facts("entry_configs").values()]
        files = [(file, entry) for folder in folders for file, entry in folder.items() if "/" not in file]
        documents += [entry["document"] for file, entry in files if "trainer" in file or "generation" in file]
        assert any("defaults" in document for document in documents) or name == "verl-0.4.1"
    assert [found for document in documents for found in complaints(name, document)] == []


def test_check_jsonschema_on_a_releases_files(verlc, verl_source):
    Path("verl.json").symlink_to(schema_path(f"profiles/{VERL}"))
    files = [verl_source / f"verl/trainer/config/{name}.yaml" for name in ("ppo_trainer", "_generated_ppo_trainer")]
    files += ROOT.glob("examples/*.verl.yaml")
    Path("bad.yaml").write_text(
        "trainer:\n  nnode: 2\n  total_epochs: many\n  resume_mode: never\ncritic: {enable: off}"
    )
    done = check_jsonschema("--output-format", "json", "--schemafile", "verl.json", "bad.yaml", *files)
    assert sorted((error["filename"], error["message"]) for error in json.loads(done.stdout)["errors"]) == [
        ("bad.yaml", "'many' is not of type 'number', 'null'"),
        ("bad.yaml", "'never' is not one of ['auto', 'disable', 'resume_path', None]"),
        ("bad.yaml", "Additional properties are not allowed ('nnode' was unexpected)"),
    ]


@pytest.mark.parametrize(
    ("profile", "text"),
    [
        (VERL, "trainer.nnodes: ${oc.env:NODES,1}"),
        (VERL, "algorithm.adv_estimator: ???"),
        (VERL, "critic.optim: ${actor_rollout_ref.actor.optim}"),
        (VERL, "actor_rollout_ref.actor.optim.lr: 1e-6"),
        (VERL, "data.max_prompt_length: '1_024'"),
        (VERL, "data.shuffle: 'no'"),
        (VERL, "data.shuffle: 0"),
        (VERL, "data.train_files: [a, b]"),
        (VERL, "trainer.logger: console"),
        (VERL, "actor_rollout_ref.actor.kl_loss_type: k3+"),
        (VERL, "actor_rollout_ref.actor.strategy: megatron"),
        (VERL, "actor_rollout_ref.actor.megatron.override_transformer_config.any: 1"),
        (VERL, "actor_rollout_ref.rollout.engine_kwargs.vllm.any: 1"),
        (VERL, "ray_kwargs.ray_init.runtime_env.env_vars.ANY: x"),
        (VERL, "algorithm.filter_groups.metric: my_score"),
        (VERL, "algorithm.rollout_correction.rollout_rs: token_k1,seq_max_k2"),
        (VERL, "optim.lr_warmup_init: 0"),
        (VERL, "x-anchors.any: 1"),
        ("verl-0.5.0", "actor_rollout_ref.actor.fsdp_config.model_dtype: bf16"),
        (EASYR1, "worker.rollout.n: '5'"),
        (EASYR1, "trainer.experiment_name: 7"),
        (EASYR1, "worker.rollout.val_override_config.any: 1"),
        (EASYR1, "trainer.max_steps: null"),
    ],
)
def test_what_upstream_takes_passes(profile, text):
    assert complaints(profile, setting(text)) == []


@pytest.mark.parametrize(
    ("profile", "text", "message"),
    [
        (VERL, "traner.nnodes: 1", "'traner'"),
        (VERL, "actor_rollout_ref.actor.optim.learning_rate: 1", "'learning_rate' was unexpected"),
        (VERL, "actor_rollout_ref.rollout.val_kwargs.temp: 1", "'temp' was unexpected"),
        (VERL, "actor_rollout_ref.rollout.n: 2.5", "not of type 'integer'"),
        (VERL, "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu: None", "not of type 'integer'"),
        (VERL, "data.shuffle: flase", "not of type 'boolean'"),
        (VERL, "trainer: 1", "not of type 'object'"),
        (VERL, "algorithm.adv_estimator: GRPO", "'GRPO' is not one of"),
        (VERL, "trainer.logger: [console, wanbd]", "'wanbd' is not one of"),
        ("verl-0.4.1", "ray_kwargs.ray_init.num_cpus: 1", "'ray_kwargs'"),
        (EASYR1, "defaults: [base]", "'defaults' was unexpected"),
        (EASYR1, "worker.rollout.n: null", "not of type 'integer'"),
        (EASYR1, "data.train_files: [a]", "not of type 'string'"),
        (EASYR1, "algorithm.adv_estimator: dapo", "'dapo' is not one of"),
    ],
)
def test_a_mistake_is_caught(profile, text, message):
    (found,) = complaints(profile, setting(text))
    assert message in found


@pytest.mark.parametrize(("system", "key"), [("verl", "train_batch_size"), ("easyr1", "rollout_batch_size")])
def test_a_key_has_its_meaning_and_default(system, key):
    profile = load_profile(system)
    described = validator(profile.id).schema["properties"]["data"]["properties"][key]
    entry = entry_for(f"data.{key}", system)
    assert described["description"] == f"{entry.meaning} Unit: {entry.unit}."
    assert described["default"] == next(trainer_configs(profile))[1].values[f"data.{key}"]


def test_the_verb_makes_what_the_repository_holds(verlc):
    assert verlc("schema", "easyr1").stdout == schema_path(f"profiles/{EASYR1}").read_text()


def test_choices_are_offered_to_an_editor():
    sections = validator(VERL).schema["properties"]
    assert sections["trainer"]["properties"]["resume_mode"]["examples"] == ["auto", "disable", "resume_path"]
    assert "wandb" in sections["trainer"]["properties"]["logger"]["items"]["examples"]


def test_a_fork_has_its_own_keys_and_any_choice(verlc, verl_source, tmp_path):
    add_key(copy_of(verl_source, tmp_path / "fork"))
    own = setting("{trainer.mine: 2, algorithm.adv_estimator: mine}")
    assert len(complaints(VERL, own)) == 2
    of_the_fork = Draft202012Validator(json.loads(verlc("schema", "fork").stdout))
    assert of_the_fork.is_valid(own)
    assert not of_the_fork.is_valid(setting("trainer.mine: text"))
