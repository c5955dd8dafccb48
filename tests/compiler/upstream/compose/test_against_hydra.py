"""Whole launches, through verlc and through real Hydra on verl's own config folder."""

import pytest
import yaml
from hypothesis import strategies as st

from tests.compiler.sweeps import sweep
from tests.compiler.upstream.compose.launching import REFUSED, launch_of, real_hydra, typed, verl, write
from verlc.core.errors import VerlcError
from verlc.upstream.profiles import load_profile
from verlc.upstream.verl.compose import document_words

PROFILE = load_profile("verl-0.9.0")
ACTOR = "actor_rollout_ref.actor"


@pytest.fixture(scope="module")
def stock(verl_source):
    return verl_source / "verl/trainer/config"


@pytest.mark.parametrize(
    "words",
    [
        *(f"model_engine={engine}" for engine in ("dp", "megatron", "veomni", "torchtitan", "mindspeed", "fsdp")),
        f"actor@{ACTOR}=megatron_actor",
        "+optim@extra.optim=megatron +profiler=profiler",
        "~critic",
        "~reward=other",
        "~model_engine",
        "+model_engine=dp",
        "data@data=legacy_data",
        "data={train_batch_size:8} hydra.run.dir=. hydra/job_logging=disabled",
        "hydra.run.folder=.",
    ],
)
def test_groups_compose_as_in_hydra(stock, words):
    assert verl(*words.split()).verdict == real_hydra(stock, "ppo_trainer", words.split())


@pytest.mark.parametrize("name", ["ppo_megatron_trainer.yaml", "_generated_ppo_megatron_trainer", "sft_trainer_engine"])
def test_other_stock_primaries(stock, name):
    found = verl("--config-path=./config", "-cn", name).verdict
    if name.startswith("_generated"):
        assert found.pop("model_engine") == "'megatron'"  # Upstream's dump leaves this one key out.
    assert found == real_hydra(stock, name, []) != REFUSED


STOCK_KEYS = sorted(key for key in verl().config.values if not key.endswith("_target_"))
STOCK_WORDS = st.tuples(
    st.sampled_from(["", "", "", "++", "+"]),
    st.sampled_from(STOCK_KEYS),
    st.sampled_from(["1", "null", "[a]", "{a:1}", "x", "${trainer.nnodes}", "${oc.select:data.seed,2}"]),
).map(lambda parts: "{}{}={}".format(*parts))


def check_words(stock, words):
    assert verl(*words).verdict == real_hydra(stock, "ppo_trainer", words)


@sweep(48, st.lists(STOCK_WORDS, min_size=2, max_size=6))
def test_random_overrides_of_the_stock_config(stock, words):
    check_words(stock, words)


GROUPS = {
    "db/a.yaml": "name: a\nport: 1\n",
    "db/b.yaml": "defaults: [a, {engine: x}]\nname: b\n",
    "db/c.yaml": "# @package store\ndefaults: [_self_, {/log@_here_: loud}]\nlevel: 0\n",
    "db/engine/x.yaml": "kind: x\nsizes: [1]\n",
    "db/engine/y.yaml": "# @package _global_\nkind: y\n",
    "log/a.yaml": "level: 1\n",
    "log/b.yaml": "level: ${oc.select:db.port,2}\n",
    "log/loud.yaml": "level: 9\nname: ???\n",
    "exp/a.yaml": "# @package _global_\ndefaults:\n  - override /db: b\ndb: {port: 2}\n",
    "common.yaml": "defaults: [{log: a}]\nseed: 1\nother: ${log}\n",
}
ENTRIES = [
    *("_self_", "common", "common@here", "db/a", "/db/b@x.y", "nope", {"db": "a"}, {"db": "b"}, {"db": "c"}),
    *({"db@two": "b"}, {"db@_global_": "a"}, {"db": ["a", "c"]}, {"db": None}, {"db": "???"}, {"optional db": "z"}),
    *({"log": "${db}"}, {"log": "b"}, {"exp": "a"}, {"override db": "c"}, {"override db/engine": "y"}),
    {"override hydra/job_logging": "disabled"},
]
GROUP_WORDS = "db=b db=c db=[a,b] db=null +db=a +db@z=b db@two=a db/engine=y ~db ~db=b ~log +exp=a log=loud ++db=a"


@sweep(
    80,
    st.lists(st.sampled_from(ENTRIES), min_size=1, max_size=3, unique_by=repr),
    st.lists(st.sampled_from(GROUP_WORDS.split()), max_size=1),
)
def test_defaults_lists_expand_as_in_hydra(tmp_path_factory, entries, words):
    primary = yaml.safe_dump({"defaults": entries, "db": {"name": "mine"}, "other": {"more": 1}})
    folder = write(tmp_path_factory.getbasetemp() / "groups", {**GROUPS, "main.yaml": primary})
    assert verl(f"--config-path={folder}", "--config-name=main", *words).verdict == real_hydra(folder, "main", words)


OWN_PRIMARY = """\
hydra:
  searchpath: [{place}]
defaults:
  - ppo_trainer
  - override model_engine: megatron
  - _self_
data:
  train_batch_size: 8
  mine: {{a.b: 1, plain: "it's, [odd]"}}
trainer:
  experiment_name: run-${{data.train_batch_size}}
"""


@pytest.mark.parametrize("place", ["pkg://verl.trainer.config", "file://verl/trainer/config"])
def test_an_own_primary_config_reaches_the_stock_groups(stock, tmp_path, place):
    write(tmp_path, {"ours/my.yaml": OWN_PRIMARY.format(place=place)})
    write(tmp_path, {"theirs/my.yaml": OWN_PRIMARY.format(place=f"file://{stock}")})
    wanted = real_hydra(tmp_path / "theirs", "my", ["trainer.nnodes=2"])
    for flag in (f"--config-path={tmp_path}/ours", "--config-path=../../ours", "--config-dir=ours"):
        assert verl(flag, "--config-name=my", "trainer.nnodes=2", directory=tmp_path).verdict == wanted != REFUSED
    assert verl("trainer.nnodes=2", document=tmp_path / "ours/my.yaml").verdict == wanted


def dump(*words):
    return yaml.safe_dump(verl(*words).config.tree, sort_keys=False)


DOCUMENTS = {
    "own primary": OWN_PRIMARY.format(place="pkg://verl.trainer.config"),
    "partial": "trainer: {logger: [console], nnodes: 3}\nreward_model: {mine: {}}\ncritic: {enable: {a: 1}}",
    "without a group": "defaults: [ppo_trainer, {override transfer_queue: null}]",
    "dump": dump(f"{ACTOR}.use_dynamic_bsz=true", "critic.use_dynamic_bsz=false", "trainer.project_name=p"),
    "megatron dump": dump("model_engine=megatron", f"{ACTOR}.megatron.tensor_model_parallel_size=2"),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_documents_overrides_give_its_config_in_hydra(stock, tmp_path, name):
    file = write(tmp_path, {"job.yaml": DOCUMENTS[name]}) / "job.yaml"
    own = ["actor_rollout_ref.rollout.n=3"]
    words = document_words(launch_of(PROFILE, own, document=file), PROFILE)
    assert real_hydra(stock, "ppo_trainer", [*words, *own]) == typed(verl(*own, document=file).config.tree)


def overrides_of(tmp_path, text, *words):
    file = write(tmp_path, {"job.yaml": text}) / "job.yaml"
    return document_words(launch_of(PROFILE, words, document=file), PROFILE)


def test_only_what_differs_becomes_a_word(tmp_path):
    words = ["model_engine=megatron", f"{ACTOR}.use_dynamic_bsz=true", "trainer.project_name=p", "+trainer.mine=1"]
    assert overrides_of(tmp_path, dump(*words)) == words
    assert overrides_of(tmp_path, "data:\n  seed: ${trainer.nnodes}") == ["data.seed='${trainer.nnodes}'"]


def test_words_that_need_the_documents_own_groups_are_refused(tmp_path):
    write(tmp_path, {"exp/a.yaml": "x: 1"})
    with pytest.raises(VerlcError, match="cannot be written as overrides"):
        overrides_of(tmp_path, "defaults: [ppo_trainer]", "+exp=a")
