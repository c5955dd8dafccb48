"""The overlays and the recorded reads, held against each release's wheel."""

import re
import runpy
from fnmatch import fnmatchcase

import pytest

from tests import ROOT
from tests.compiler.lint.ignored.jobs import VERL
from verlc.core.trees import flatten, key_and_sections
from verlc.lint.rules.ignored.known_keys import ignored_keys
from verlc.upstream.profiles import load_profile
from verlc.upstream.verl.compose.engines import engines, stock_for_engine

RELEASES = [pytest.param(name, marks=() if name == "verl-0.9.0" else pytest.mark.slow) for name in VERL]
# A config group, keys that go to another library with their section, and keys of no bearing on what is trained.
UNCLAIMED = [
    "model_engine",
    "*.lora.*",
    "*.router_replay.*_file",
    "*.dist_checkpointing_prefix",
    "*reward_model.rollout.*",
]


@pytest.mark.parametrize("name", RELEASES)
def test_the_recorded_reads_are_current(name, verl_release):
    reads_json = runpy.run_path(ROOT / "scripts/key_reads.py")["reads_json"]
    assert reads_json(verl_release(name[5:])) == (load_profile(name).folder / "reads.json").read_text()


@pytest.mark.parametrize("name", RELEASES)
def test_each_default_that_no_code_names_has_an_entry(name, verl_release):
    profile = load_profile(name)
    code = "\n".join(file.read_text() for file in verl_release(name[5:]).rglob("*.py"))
    named = set(re.findall(r"""(?<=[."'])\w+""", code))
    stock = flatten(stock_for_engine(profile, engines(profile)[0]).tree)
    named |= {word for value in stock.values() if "${" in str(value) for word in re.findall(r"\w+", str(value))}
    exempt = [*profile.overlay("faults")["open"]["keys"], *UNCLAIMED]
    unread = [key for key in stock if key.rpartition(".")[2] not in named]
    dead = {
        key for key, entries in ignored_keys(profile).items() if any(each.rule.code == "dead-key" for each in entries)
    }
    assert unread
    assert [
        k for k in unread if dead.isdisjoint(key_and_sections(k)) and not any(fnmatchcase(k, p) for p in exempt)
    ] == []
