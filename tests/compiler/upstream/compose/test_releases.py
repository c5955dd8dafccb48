"""Every release, its other entry points and its forks."""

import shutil

import pytest
import yaml

from tests.compiler.upstream.compose.launching import REFUSED, launch_of, launched, real_hydra, write
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.forks import profile_of_tree
from verlc.upstream.verl.compose import document_words

TRAINER, EASYR1 = "verl.trainer.main_ppo", "verl.trainer.main"
MEGATRON_KEY = "actor_rollout_ref.actor.megatron.seed"
RELEASES = profile_ids("verl")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("release", [RELEASES[-1], *(pytest.param(r, marks=pytest.mark.slow) for r in RELEASES[:-1])])
def test_each_entry_points_defaults_are_hydras(release, verl_release):
    root, entries = verl_release(release.removeprefix("verl-")), load_profile(release).facts("entries")
    found = {module: launched(release, module).verdict for module in entries if module.startswith("verl.")}
    # Upstream's own search paths need verl installed, or its root as the working directory.
    search_path = f"hydra.searchpath=['file://{root}/verl/trainer/config']"
    compared = 0
    for module, verdict in found.items():
        folder, name = root / entries[module]["config_folder"], entries[module]["config_name"]
        if (folder / f"{name}.yaml").exists():  # Some wheels leave out the experimental trainers' YAML.
            assert verdict == real_hydra(folder, name, [search_path]) != REFUSED, module
            compared += 1
    assert compared >= 4


@pytest.mark.parametrize("release", RELEASES)
def test_the_advice_for_another_engines_key_works(release, verl_release):
    switch = launched(release, TRAINER, f"{MEGATRON_KEY}=1").only.help.split("`")[1]
    switched = launched(release, TRAINER, switch, f"{MEGATRON_KEY}=1")
    flag, _, name = switch.partition("=")
    name, words = (name, []) if flag == "--config-name" else ("ppo_trainer", [switch])
    folder = verl_release(release.removeprefix("verl-")) / "verl/trainer/config"
    assert switched.verdict == real_hydra(folder, name, [*words, f"{MEGATRON_KEY}=1"]) != REFUSED


@pytest.mark.parametrize("release", ["verl-0.4.1", "verl-0.7.1"])
def test_a_files_keys_pick_the_megatron_tree(release, tmp_path):
    file = write(tmp_path, {"job.yaml": "actor_rollout_ref: {actor: {megatron: {seed: 7}}}"}) / "job.yaml"
    wanted = ["--config-name=ppo_megatron_trainer", f"{MEGATRON_KEY}=7"]
    assert launched(release, TRAINER, document=file).verdict == launched(release, TRAINER, *wanted).verdict
    profile = load_profile(release)
    assert document_words(launch_of(profile, [], document=file), profile) == wanted


@pytest.mark.parametrize(
    ("module", "role"),
    [
        (TRAINER, "trainer"),
        ("recipe.dapo.main_dapo", "derived"),
        ("/opt/verl/recipe/dapo/main_dapo.py", "derived"),
        ("verl.trainer.fsdp_sft_trainer", "other"),
        ("verl.trainer.main_generation_server", "other"),
    ],
)
def test_roles(module, role):
    assert launched("verl-0.6.1", module).config.role == role


def test_another_entry_point_has_its_own_keys():
    assert launched("verl-0.5.0", "recipe.dapo.main_dapo", "algorithm.filter_groups.enable=true").codes == []
    found = launched("verl-0.5.0", "verl.trainer.fsdp_sft_trainer", "algorithm.gamma=1").only
    assert found.message == "the config `sft_trainer` of verl-0.5.0 has no key `algorithm.gamma`"


def test_a_recipe_on_disk_beats_the_stock_one(tmp_path):
    source = "import hydra\n@hydra.main('config', 'dapo_trainer')\ndef main(config): ...\nmain()"
    write(tmp_path, {"recipe/dapo/main_dapo.py": source, "recipe/dapo/config/dapo_trainer.yaml": "mine: 1"})
    assert launched("verl-0.5.0", "recipe.dapo.main_dapo", "mine=2").config.values == {"mine": 2}


@pytest.mark.parametrize(
    ("release", "module", "code", "advice"),
    [
        ("verl-0.9.0", "verl.trainer.fsdp_sft_trainer", "missing-module", "`verl.trainer.sft_trainer`"),
        ("verl-0.9.0", "verl.trainer.main_generation", "missing-module", "verl-0.4.1 to verl-0.7.0"),
        ("verl-0.9.0", "verl.trainer.main_ppo_sync", "missing-module", "verl-0.8.0 only"),
        ("verl-0.9.0", "verl.trainer.main_pop", "missing-module", f"did you mean `{TRAINER}`?"),
        ("verl-0.9.0", "recipe.dapo.main_dapo", "unchecked-module", "submodule"),
        ("verl-0.9.0", "mine.train", "unchecked-module", "project"),
        ("verl-0.9.0", "verl.trainer.__UNKNOWN_X__", "unchecked-module", "--env"),
        ("easyr1-0.3.2", "mine/train.py", "unchecked-module", "project"),
    ],
)
def test_a_module_that_is_not_there(release, module, code, advice):
    outcome = launched(release, module, "any.key=1")
    assert (outcome.only.code, outcome.config) == (code, None)
    assert advice in outcome.only.help


def test_a_renamed_key_is_explained_before_any_guess():
    outcome = launched("verl-0.9.0", TRAINER, "trainer.profile_steps=[1]")
    assert "`global_profiler.steps`" in outcome.only.help
    assert "global_profiler.steps" in outcome.config.doubtful


def test_the_older_easyr1_takes_a_chat_template_as_text():
    word = "data.override_chat_template=some text"
    assert launched("easyr1-0.3.2", EASYR1, word).config.values["data.override_chat_template"] == "some text"
    assert launched("easyr1-b44b311", EASYR1, word).codes == ["path-dropped"]


def as_input(tmp_path, text, *words, release="verl-0.9.0"):
    return launched(release, None, *words, document=write(tmp_path, {"conf/job.yaml": text}) / "conf/job.yaml")


@pytest.mark.parametrize("release", ["verl-0.4.1", "verl-0.9.0", "easyr1-b44b311"])
def test_a_fragment_is_told_from_a_whole_file(tmp_path, release):
    dump = yaml.safe_dump(launched(release, None).config.tree)
    assert not as_input(tmp_path, dump, release=release).config.fragment
    assert as_input(tmp_path, "trainer: {nnodes: 2}", release=release).config.fragment
    assert not as_input(tmp_path, "trainer: {nnodes: 2}", "data.shuffle=false", release=release).config.fragment


def test_a_file_with_a_defaults_list_is_a_base_and_goes_by_its_shape(tmp_path):
    configs = [as_input(tmp_path, f"defaults: [{name}]").config for name in ("ppo_trainer", "sft_trainer_engine")]
    assert [(config.fragment, config.role) for config in configs] == [(True, "trainer"), (True, "other")]


def test_a_fragment_may_refer_to_the_rest_of_its_job(tmp_path):
    assert as_input(tmp_path, "trainer:\n  project_name: ${paths.root}").codes == []
    assert as_input(tmp_path, "data:\n  seed: ${trainer.nnode}").codes == ["interpolation-key"]


def test_a_fragment_lands_where_its_header_says(tmp_path):
    assert as_input(tmp_path, "# @package trainer\nnnodes: 3").config.values["trainer.nnodes"] == 3


def test_a_files_key_of_another_release_is_a_warning_unless_code_nearby_reads_it(tmp_path):
    found = as_input(tmp_path / "a", "trainer: {profile_steps: [1]}").only
    assert (found.code, found.severity) == ("foreign-file-key", "warning")
    assert "`global_profiler.steps`" in found.help
    write(tmp_path, {"b/train.py": "steps = config.trainer.profile_steps"})
    assert as_input(tmp_path / "b", "trainer: {profile_steps: [1]}").codes == []


@pytest.mark.parametrize(
    ("keys", "codes"), [("ray_kwargs: {ray_init: {num_cpus: 1}}", 1), ("data: {val_max_samples: 1}", 0)]
)
def test_a_scripts_own_config_is_warned_of_renames_only(tmp_path, keys, codes):
    write(tmp_path, {"conf/job.yaml": f"defaults: [ppo_trainer, _self_]\n{keys}"})
    assert launched("verl-0.5.0", TRAINER, "-cd", "conf", "-cn", "job").codes == ["foreign-file-key"] * codes
    assert launched("verl-0.5.0", TRAINER, document=tmp_path / "conf/job.yaml").codes == ["foreign-file-key"]


@pytest.fixture
def fork(tmp_path, verl_release):
    shutil.copytree(verl_release("0.4.1") / "verl/trainer", tmp_path / "third/verl/trainer")
    return write(tmp_path / "third", {"verl/__init__.py": ""})


def test_a_fork_that_lacks_what_the_overlay_names(fork):
    (fork / "verl/trainer/config/ppo_megatron_trainer.yaml").unlink()
    files = {
        "verl/trainer/config/ppo_trainer.yaml": "trainer: {mine: '${twice:1}'}\nactor_rollout_ref: {hybrid_engine: 1}",
        "verl/tools.py": "OmegaConf.register_new_resolver('twice', lambda x: 2 * x)",
    }
    profile = profile_of_tree(write(fork, files))
    assert launched(profile, TRAINER).codes == []
    assert launched(profile, TRAINER, f"{MEGATRON_KEY}=1").only.message.startswith("the fork at `third` has no key")
    assert launched(profile, TRAINER, "-cn", "ppo_megatron_trainer").codes == ["config-not-found"]


def test_a_fork_whose_trainer_names_another_config(fork):
    (fork / "verl/trainer/config/ppo_trainer.yaml").rename(fork / "verl/trainer/config/ours.yaml")
    main = fork / "verl/trainer/main_ppo.py"
    main.write_text(main.read_text().replace('"ppo_trainer"', '"ours"'))
    outcome = launched(profile_of_tree(fork), TRAINER, "trainer.nnodes=2", "trainer.nnode=2")
    assert (outcome.codes, outcome.config.values["trainer.nnodes"]) == (["unknown-key"], 2)
