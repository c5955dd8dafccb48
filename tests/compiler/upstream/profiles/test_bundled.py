"""The bundled facts are what the extractor gives."""

import json
import re

import pytest
from omegaconf import OmegaConf

from tests import ROOT
from tests.compiler.upstream.compose.launching import REFUSED, launch_of, real_hydra, typed
from verlc.frontend.launch import Analysis
from verlc.upstream.compose import compose
from verlc.upstream.extract.facts import digest, extract, write_facts
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.forks import profile_of_tree

PINNED = json.loads((ROOT / "tests/releases.json").read_bytes())
VERL = profile_ids("verl")
# One release from each side of the move to config groups and engines stays in the quick suite.
SWEEP = [pytest.param(name, marks=[] if name in ("verl-0.4.1", "verl-0.9.0") else pytest.mark.slow) for name in VERL]


@pytest.mark.parametrize("name", profile_ids())
def test_identity_is_fixed_and_covers_the_facts(name):
    profile = load_profile(name)
    parts = [path.stem for path in (profile.folder / "generated").iterdir() if path.stem != "identity"]
    assert digest({part: profile.facts(part) for part in parts}) == profile.identity["digest"] == PINNED[name]["digest"]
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
    assert typed(compose(launch_of(profile, words), profile, Analysis()).tree) == wanted


def test_documents_are_what_omegaconf_reads(verl_source):
    configs = load_profile("verl-0.9.0").facts("configs")
    assert configs["model_engine/dp"]["package"] == "_global_"
    for name, config in configs.items():
        loaded = OmegaConf.load(verl_source / f"verl/trainer/config/{name}.yaml")
        assert repr(config["document"]) == repr(OmegaConf.to_container(loaded)), name
