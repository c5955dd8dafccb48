"""The list of a release's sites: how it is found, and how it is stored."""

import json
import runpy
from dataclasses import replace
from textwrap import dedent

import pytest

from tests import ROOT
from tests.checkouts import checkout
from verlc.upstream.extract.key_flow import KeySpace
from verlc.upstream.extract.package import Package
from verlc.upstream.extract.sites import find_functions
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.sites import FILE_NAME, function_at, functions_of, sites_json

SPACE = KeySpace(
    children={
        "": {"actor", "critic", "data"},
        "actor": {"lr", "mode", "size", "engine"},
        "actor.engine": {"budget"},
        "critic": {"lr", "size"},
        "data": {"batch", "name"},
    },
    of_class={"ActorConfig": {"actor"}},
    undeclared=frozenset(["actor.engine.budget"]),
)


def functions(code, folder):
    (folder / "verl").mkdir()
    (folder / "verl/code.py").write_text(dedent(code))
    return list(find_functions(Package(folder), ["verl/"], SPACE))


@pytest.mark.parametrize(
    ("code", "keys"),
    [
        ("def f(config):\n own = config.data\n assert own.batch > 0", "data.batch"),
        ("def f(config):\n assert config.data.get('added', 1)", "data.added"),
        ("def f(config):\n assert OmegaConf.select(config.data, 'name').lower()", "data.name"),
        ("def f(config):\n n = int(config.data.batch) * config.actor.size\n assert n % 8", "actor.size data.batch"),
        ("def f(config):\n assert config.lr and config.size", "actor.lr actor.size critic.lr critic.size"),
        ("def f(config):\n assert config.lr and config.mode", "actor.lr actor.mode"),
        ("def f(own: ActorConfig):\n assert own.lr", "actor.lr"),
        ("class ActorConfig:\n def __post_init__(self):\n  assert self.size", "actor.size"),
        ("def f(n):\n assert n\ndef g(config):\n f(n=config.data.batch)", "data.batch"),
        (
            "class Base:\n def __init__(self, role, cfg):\n  self.own = cfg\n"
            "class Worker(Base):\n def __init__(self, part):\n  Base.__init__(self, 'a', part)\n"
            " def step(self):\n  assert self.own.lr\n"
            "def main(config):\n Worker.remote(config.critic)",
            "critic.lr",
        ),
        (
            "def f(config):\n config.actor.engine.budget = config.data.batch\n"
            "def g(own: ActorConfig):\n assert own.engine.budget",
            "data.batch",
        ),
        (
            "def f(config, b):\n b.meta_info['n'] = config.data.batch\ndef g(b):\n assert b.meta_info['n']",
            "data.batch",
        ),
        ("def f(tensor, hf_config):\n assert tensor.size and hf_config.size", ""),
    ],
)
def test_a_condition_is_followed_back_to_its_keys(code, keys, tmp_path):
    (site,) = (site for function in functions(code, tmp_path) for site in function.sites if site.kind == "assert")
    assert " ".join(site.keys) == keys


def test_each_kind_of_site_with_its_message_and_branches(tmp_path):
    code = """
        def check(config):
            if config.data.name:
                assert config.data.batch, f"batch {config.data.batch} " + "is empty"
            if config.actor.mode == "a":
                logger.warning("mode %s is old", config.actor.mode)
                config.actor.size = 1
            elif config.actor.mode == "b":
                print("plain text")
            else:
                use_default()
            if config.critic.lr:
                return
            raise ValueError("no rate")
        """
    (function,) = functions(code, tmp_path)
    assert [site[2:] for site in function.sites] == [
        (4, 4, "assert", "AssertionError", "batch {} is empty", ("data.batch",), ("data.name",)),
        (6, 6, "warning", "", "mode {} is old", ("actor.mode",), ()),
        (7, 7, "fallback", "", "", ("actor.size",), ("actor.mode",)),
        (11, 11, "fallback", "", "", ("actor.mode",), ()),
        (14, 14, "raise", "ValueError", "no rate", ("critic.lr",), ()),
    ]
    assert function.keys == ("actor.mode", "critic.lr", "data.batch", "data.name")


def test_a_function_that_only_moved_is_stored_as_its_line(tmp_path):
    newer = load_profile("easyr1-b44b311")
    listed = [function for functions in functions_of(newer).values() for function in functions]
    text = sites_json(listed, newer.previous)
    assert any(len(entry) == 2 for entry in json.loads(text)["verl/protocol.py"])
    (tmp_path / FILE_NAME).write_text(text)
    assert functions_of(replace(newer, folder=tmp_path)) == functions_of(newer)


def test_a_frame_finds_its_function_though_the_lines_have_moved():
    profile, file = load_profile("verl-0.9.0"), "verl/workers/config/actor.py"
    for wanted in (each for each in functions_of(profile)[file] if each.name.endswith(".__post_init__")):
        assert function_at(profile, file, wanted.last + 1, "__post_init__") == wanted
    assert function_at(profile, file, 1, "absent") is None


@pytest.mark.slow
@pytest.mark.parametrize("name", profile_ids())
def test_the_stored_sites_are_those_of_the_source(name, verl_release):
    profile = load_profile(name)
    tree = checkout(name) if "commit" in profile.identity else verl_release(name.removeprefix("verl-"))
    sites_text = runpy.run_path(ROOT / "scripts/sites.py")["sites_text"]
    assert sites_text(profile, tree) == (profile.folder / FILE_NAME).read_text()
