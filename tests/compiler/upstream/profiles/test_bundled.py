"""The bundled facts are what the extractor gives, and the overlay refers only to things that exist."""

import re

import pytest
from omegaconf import OmegaConf

from tests.compiler.upstream.compose.launching import REFUSED, launch_of, real_hydra, typed
from verlc.frontend.launch import Reading
from verlc.lint.expression import Expressions
from verlc.upstream.compose import compose
from verlc.upstream.extract.facts import digest, extract, write_facts
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.forks import profile_of_tree

DIGESTS = {
    "easyr1-0.3.2": "sha256:2e6b91aa092e806f9482f194658b4d573bca75b577b7240d921608a892ca9986",
    "easyr1-b44b311": "sha256:65c4e85135a2b879e3e6bd93ee912ffbced4d86faf70e080b0cd06443d2dc379",
    "verl-0.4.1": "sha256:d43aedab18e81bb594f72fa3d8f253a0a60e0e82cff382a4f84027e870da5f90",
    "verl-0.5.0": "sha256:7fa8650f9d7b97f16f03e0fee2be67b23ac980d56a06ed36bd0480cd08d0a748",
    "verl-0.6.1": "sha256:c80344d5d8708056a309fd77aded3d6aa834a0938a29322697582db7f815f186",
    "verl-0.7.0": "sha256:80ce8b72cdeb89c46ecd4f7a3c2a32b8d6357e4931d8c101842765604b264d78",
    "verl-0.7.1": "sha256:d25b2d87215e830c6ddb1046753c7669c24513ddbf957700ddf78fbfa51d867d",
    "verl-0.8.0": "sha256:4269c473a08b8a6741bfc0fc1afd6eb35b19fecae04c75fcb752c86afea0dd17",
    "verl-0.9.0": "sha256:105de39769cbe3016bf850d8d3117fde28b1f314f17820352f8e5531824b7448",
    "verl-0.9.1": "sha256:b5a385e2adbffba5a18acf2f9d4c9b01cca1f799d8c06596db2b940d3cc72dff",
}
VERL = profile_ids("verl")
# One release from each side of the move to config groups and engines stays in the quick suite.
SWEEP = [pytest.param(name, marks=[] if name in ("verl-0.4.1", "verl-0.9.0") else pytest.mark.slow) for name in VERL]


@pytest.mark.parametrize("name", profile_ids())
def test_identity_is_fixed_and_covers_the_facts(name):
    profile = load_profile(name)
    parts = [path.stem for path in (profile.folder / "generated").iterdir() if path.stem != "identity"]
    assert digest({part: profile.facts(part) for part in parts}) == profile.identity["digest"] == DIGESTS[name]
    assert re.fullmatch("[0-9a-f]{40}|sha256:[0-9a-f]{64}", profile.identity.get("commit") or profile.identity["wheel"])


def test_the_wheel_gives_the_bundled_files(verl_source, tmp_path):
    profile = load_profile("verl-0.9.0")
    origin = {name: profile.identity[name] for name in ("repository", "commit")}
    write_facts(extract(verl_source).all_facts(), tmp_path, **origin)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_text() for path in (profile.folder / "generated").iterdir()}


@pytest.mark.parametrize("name", SWEEP)
def test_a_wheel_is_recognised_as_its_release(verl_release, name):
    assert profile_of_tree(verl_release(name.removeprefix("verl-"))) is load_profile(name)


@pytest.mark.parametrize("primary", ["ppo_trainer", "ppo_megatron_trainer"])
@pytest.mark.parametrize("name", VERL)
def test_defaults_are_real_hydras_on_the_wheel(verl_release, name, primary):
    profile, words = load_profile(name), [f"--config-name={primary}"]
    wanted = real_hydra(verl_release(name.removeprefix("verl-")) / "verl/trainer/config", primary, [])
    assert wanted != REFUSED
    assert typed(compose(launch_of(profile, words), profile, Reading()).tree) == wanted


def test_documents_are_what_omegaconf_reads(verl_source):
    configs = load_profile("verl-0.9.0").facts("configs")
    assert configs["model_engine/dp"]["package"] == "_global_"
    for name, config in configs.items():
        loaded = OmegaConf.load(verl_source / f"verl/trainer/config/{name}.yaml")
        assert repr(config["document"]) == repr(OmegaConf.to_container(loaded)), name


def test_cited_files_exist(verl_source):
    overlay = load_profile("verl-0.9.0").overlay("checks")
    claims = [*overlay["sections"], *overlay["conversions"], *overlay["checks"]]
    cited = {file for claim in claims for file in claim["source"].split(", ")}
    assert [file for file in cited if not (verl_source / file).is_file()] == []


@pytest.mark.parametrize("name", profile_ids())
def test_checks_name_real_classes_fields_and_choices(name):
    profile = load_profile(name)
    overlay, classes = profile.overlay("checks"), profile.facts("dataclasses")["classes"]
    fields = {path.rpartition(".")[2]: facts["fields"] for path, facts in classes.items()}
    expressions = Expressions(overlay["names"])
    for group in overlay["checks"]:
        entries = [entry for family in group.values() if isinstance(family, list) for entry in family]
        entries = [group, *(entry for entry in entries if isinstance(entry, dict))]
        texts = [entry[part] for entry in entries for part in ("when", "must", "key") if part in entry]
        own = {path.split(".")[1] for text in texts for path in expressions[text].paths() if path.startswith("self.")}
        assert group["source"]
        assert "teacher_routes" in group or all(own <= set(fields[each]) for each in group.get("classes", ()))
        assert "classes" in group or not own
        assert all(entry["from"] in profile.facts("choices") for entry in entries if "from" in entry)
