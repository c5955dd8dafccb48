"""Edited copies of a release, and the cache of what was read from them."""

import os

import pytest

from tests.compiler.upstream.compose.launching import launch_of, real_hydra, typed
from tests.compiler.upstream.profiles.trees import add_key, copy_of, edit, tree
from verlc.core.caching import start_run
from verlc.core.errors import InputError
from verlc.frontend.launch import Analysis
from verlc.upstream.catalog import defaults
from verlc.upstream.compose import compose
from verlc.upstream.profiles import cache, load_profile
from verlc.upstream.profiles.forks import profile_of_tree
from verlc.upstream.profiles.functions import changed_files

ESTIMATORS = "verl.trainer.ppo.core_algos.register_adv_est"
SMALL = {"trainer/main_ppo.py": "", "trainer/config/ppo_trainer.yaml": "\ntrainer:\n  nnodes: 1\n"}


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VERLC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fork(verl_release, tmp_path):
    return copy_of(verl_release("0.5.0"), tmp_path / "fork")


def read(root):
    """As a new process would."""
    start_run()
    return profile_of_tree(root)


def test_a_forks_keys_come_from_its_source_yaml(fork):
    add_key(fork)
    tree(fork, {"version/version": "0.9.0", "trainer/config/_generated_ppo_trainer.yaml": "stale: 1"})
    tree(fork, {"__init__.py": "raise SystemExit('imported')"})
    profile = read(fork)
    assert (profile.id, profile.base, profile.root) == ("verl-0.5.0+fork", load_profile("verl-0.5.0"), fork)
    assert (profile.unread, changed_files(profile)) == ((), [])
    assert profile.identity["digest"] != profile.base.identity["digest"]
    found = compose(launch_of(profile, ["trainer.mine=2"]), profile, Analysis())
    assert typed(found.tree) == real_hydra(fork / "verl/trainer/config", "ppo_trainer", ["trainer.mine=2"])


def test_only_an_edit_to_code_makes_a_cited_file_changed(fork):
    edit(fork, "trainer/main_ppo.py", "import hydra\n", "import hydra  # a remark\n\n")
    assert read(fork) is load_profile("verl-0.5.0")
    edit(fork, "trainer/main_ppo.py", "import hydra", "import mine, hydra")
    assert changed_files(read(fork)) == ["verl/trainer/main_ppo.py"]


def test_a_fork_may_register_names_and_add_entry_points(fork):
    code = "from verl.trainer.ppo.core_algos import register_adv_est\n@register_adv_est('mine')\ndef f(): ..."
    main = "@hydra.main(config_path='config', config_name='ppo_trainer')\ndef main(): ..."
    profile = read(tree(fork, {"mine.py": code, "trainer/main_mine.py": main}))
    assert {"mine", "grpo"} <= set(profile.facts("choices")[ESTIMATORS]["values"])
    assert "verl.trainer.main_mine" in profile.facts("entries")


def test_the_base_stands_in_for_files_that_do_not_parse(fork):
    add_key(fork)
    broken = ["trainer/config/algorithm.py", "trainer/config/rollout/rollout.yaml", "trainer/main_ppo.py"]
    text = "<<<<<<< HEAD\n@hydra.main(: [\n"
    profile = read(tree(fork, dict.fromkeys([*broken, "trainer/ppo/core_algos.py"], text)))
    assert [gap.split("`")[1] for gap in profile.unread] == [
        f"verl/{n}" for n in [*broken, "trainer/ppo/core_algos.py"]
    ]
    assert defaults(profile, profile.module) == {**defaults(profile.base, profile.module), "trainer.mine": 1}
    assert profile.facts("choices") == profile.base.facts("choices")
    assert profile.facts("dataclasses")["classes"].items() >= profile.base.facts("dataclasses")["classes"].items()


def test_a_config_that_is_no_map_is_a_gap_only_where_the_base_has_one(fork):
    profile = read(tree(fork, {"trainer/config/actor/actor.yaml": "[1]", "trainer/config/tools.yaml": "[1]"}))
    assert profile.unread == ("`verl/trainer/config/actor/actor.yaml` holds no map of keys",)
    assert profile.facts("configs") == profile.base.facts("configs")


def test_a_tree_unlike_every_profile_keeps_its_own_keys_and_names(tmp_path):
    chain = "def compute_advantage(name):\n  if name in ('gae', 'mine'):\n    pass\n  else:\n    raise ValueError"
    profile = read(tree(tmp_path, {**SMALL, "trainer/ppo/ray_trainer.py": chain}))
    assert defaults(profile, profile.module) == {"trainer.nnodes": 1}
    assert "mine" in profile.facts("choices")[ESTIMATORS]["values"]


@pytest.mark.parametrize(("config", "keys"), [("@dataclass\nclass PPOConfig:\n  mine: int = 1", 1), ("class :", 0)])
def test_an_easyr1_fork_needs_no_readable_entry_point(tmp_path, config, keys):
    profile = read(tree(tmp_path, {"trainer/main.py": "def (", "trainer/config.py": config}))
    root = profile.facts("dataclasses")["classes"][profile.facts("dataclasses")["root"]]
    assert profile.system == "easyr1"
    assert list(root["fields"]) == (["mine"] if keys else ["data", "worker", "algorithm", "trainer"])
    assert len(profile.unread) == 2 - keys


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no `verl` package"):
        profile_of_tree(tmp_path)


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLING_NANOSECONDS", -(10**12))
    return tree(tmp_path / "small", SMALL)


def keys_of(root):
    return list(read(root).facts("configs")["ppo_trainer"]["document"]["trainer"])


def test_a_warm_cache_reads_no_source_and_a_copy_is_not_parsed_again(small, tmp_path, monkeypatch):
    first = read(small)
    assert profile_of_tree(small) is first
    monkeypatch.setattr("verlc.upstream.profiles.nearest.match_release", None)
    assert read(copy_of(small, tmp_path / "copy")).identity == first.identity
    monkeypatch.setattr(cache, "_file_hash", None)
    assert read(small).identity == first.identity


def test_an_edit_that_keeps_size_and_time_is_noticed(small, cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "SETTLING_NANOSECONDS", 10**12)
    file = small / "verl/trainer/config/ppo_trainer.yaml"
    before = file.stat()
    assert keys_of(small) == ["nnodes"]
    edit(small, "trainer/config/ppo_trainer.yaml", "nnodes", "mnodes")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert keys_of(small) == ["mnodes"]
    assert len(list(cache_folder.glob("forks/*"))) == 1


def test_edited_added_and_deleted_files_are_noticed(small):
    read(small)
    add_key(small)
    assert keys_of(small) == ["mine", "nnodes"]
    assert "verl.mine" in read(tree(small, {"mine.py": ""})).facts("modules")
    (small / "verl/mine.py").unlink()
    assert "verl.mine" not in read(small).facts("modules")


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-9], lambda text: "[]", lambda text: text.replace("nnodes", "x")]
)
def test_a_damaged_cache_is_harmless(small, cache_folder, damage):
    read(small)
    files = list(cache_folder.rglob("*.json"))
    for file in files:
        file.write_text(damage(file.read_text()))
    assert (len(files), keys_of(small)) == (2, ["nnodes"])


def test_an_unwritable_cache_is_harmless(small, cache_folder):
    cache_folder.write_text("a file, where a folder is needed")
    assert keys_of(small) == ["nnodes"]


def test_another_version_of_verlc_reads_the_tree_again(small, cache_folder, monkeypatch):
    read(small)
    before = set(cache_folder.glob("forks/*"))
    monkeypatch.setattr(cache, "__version__", "99")
    read(small)
    assert set(cache_folder.glob("forks/*")) - before


def test_the_cache_follows_xdg(small, tmp_path, monkeypatch):
    monkeypatch.delenv("VERLC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    read(small)
    assert list(tmp_path.glob("xdg/verlc/forks/*.json"))
