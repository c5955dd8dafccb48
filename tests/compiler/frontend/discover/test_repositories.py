"""`verlc lint .` in repositories laid out as researchers lay them out."""

import textwrap
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer, write_script

BASE = "hydra:\n  searchpath: [pkg://verl.trainer.config]\ndefaults: [ppo_trainer, _self_]\n"
ENTRY = """
import hydra
from verl.trainer.main_ppo import run_ppo

@hydra.main(config_path="config", config_name="mine", version_base=None)
def main(config):
    {}
    run_ppo(config)

main()
"""


@pytest.fixture(autouse=True)
def repository(verlc):
    Path(".git").mkdir()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))


def lint(verlc, *words):
    return answer(verlc("lint", "--json", "--ignore", "unread-key,known-bug", *(words or ["."])))


def faults(verlc, *words):
    found = lint(verlc, *words)["diagnostics"]
    return [(each["code"], each["severity"]) for each in found if each["severity"] != "info"]


def profiles(verlc):
    return [profile["id"] for each in lint(verlc)["inputs"] for profile in each["profiles"]]


def own_entry(folder, config, statement="pass"):
    write(f"{folder}/main.py", ENTRY.format(statement))
    write(f"{folder}/config/mine.yaml", config)


@pytest.mark.parametrize("name", ["lab_env.yml", "REQUIRED_VERL.txt"])
def test_a_pin_is_found_under_the_names_that_people_use(verlc, name):
    write(name, "pip:\n- verl==0.5.0\n")
    write_script()
    assert profiles(verlc) == ["verl-0.5.0"]


def test_a_repository_of_recipes_stands_for_the_recipe_folder(verlc):
    own_entry("dapo", BASE + "bonus: {weight: 0}\n")
    flag = '--config-path="$PWD/recipe/dapo/config"'
    write_script("bonus.weight=1", "trainer.use_v1=True", name="dapo/run.sh", module=f"recipe.dapo.main {flag}")
    assert faults(verlc) == []
    write_script("bonus.wieght=1", name="dapo/typo.sh", module="recipe.dapo.main")
    assert faults(verlc) == [("unknown-key", "error")]


def test_a_recipe_on_disk_is_not_tied_to_the_releases_that_ship_it(verlc):
    own_entry("recipe/dapo", BASE)
    Path("recipe/dapo/main.py").rename("recipe/dapo/main_dapo.py")
    write_script("reward.num_workers=2", module="recipe.dapo.main_dapo")
    assert faults(verlc) == []


def test_a_link_into_an_unfetched_submodule_leads_to_the_stock_config(verlc):
    own_entry("lab", "defaults: [ppo_trainer, _self_]\n")
    Path("lab/config/ppo_trainer.yaml").symlink_to("../../verl/verl/trainer/config/ppo_trainer.yaml")
    write_script("trainer.nnode=2", module="lab.main")
    assert (profiles(verlc), faults(verlc)) == (["verl-0.4.1"], [("unknown-key", "error")])


def test_any_other_broken_link_leaves_the_config_unseen(verlc):
    own_entry("lab", "defaults: [shared, _self_]\n")
    Path("lab/config/shared.yaml").symlink_to("../../other/shared.yaml")
    write_script(module="lab.main")
    assert faults(verlc) == [("config-unseen", "warning")]


def test_the_keys_that_own_files_add_steer_the_guess(verlc):
    write("lab/mine.yaml", BASE + "actor_rollout_ref:\n  rollout: {curiosity: 1, boredom: 2}\n")
    write_script(module="verl.trainer.main_ppo --config-path $PWD/lab --config-name mine")
    assert (profiles(verlc), faults(verlc)) == (["verl-0.5.0"], [])


def test_one_stray_key_does_not_steer_it_and_is_no_error(verlc):
    write("lab/mine.yaml", BASE + "actor_rollout_ref:\n  rollout: {curiosity: 1}\n")
    write_script(module="verl.trainer.main_ppo --config-path $PWD/lab --config-name mine")
    assert faults(verlc) == [("unknown-field", "warning")]


def test_a_key_that_own_files_define_says_nothing_of_the_release(verlc):
    own_entry("lab", BASE + "trainer: {use_v1: true}\n")
    write_script("trainer.use_v1=False", "actor_rollout_ref.rollout.mode=sync", module="lab.main")
    assert (profiles(verlc), faults(verlc)) == (["verl-0.6.1"], [])


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("= 'async'", []), ("== 'async'", [("conflicting-settings", "error")])],
)
def test_a_value_that_the_entry_module_sets_is_not_judged(verlc, statement, expected):
    own_entry("lab", BASE, f"config.actor_rollout_ref.rollout.mode {statement}")
    write_script("actor_rollout_ref.rollout.mode=sync", module="lab.main")
    assert faults(verlc, ".", "--profile", "verl-0.7.1") == expected


def test_a_script_that_goes_to_its_authors_folder_finds_its_config(verlc):
    write("jobs/config.yaml", "worker:\n  rollout:\n    nn: 4\n")
    write_script(name="jobs/run.sh", before="cd ~/lab", module="verl.trainer.main", base=["config=jobs/config.yaml"])
    assert faults(verlc, "jobs/run.sh", "--select", "unknown-key,config-unseen") == [("unknown-key", "error")]


def test_a_subprojects_script_is_read_from_the_subproject(verlc):
    write("rl/jobs/tools.yaml", "tools: []\n")
    write_script("actor_rollout_ref.rollout.multi_turn.tool_config_path=$(pwd)/jobs/tools.yaml", name="rl/jobs/run.sh")
    config = answer(verlc("resolve", "--json", "rl/jobs/run.sh"))["launches"][0]["config"]
    assert Path(config["actor_rollout_ref.rollout.multi_turn.tool_config_path"]).is_file()
    write("rl/jobs/all.sh", "bash jobs/run.sh\n")
    assert faults(verlc, "rl/jobs/all.sh") == []


def test_a_base_config_is_not_blamed_for_what_scripts_fill_in(verlc):
    base = BASE + "actor_rollout_ref:\n  rollout:\n    name: ???\n"
    write("base.yaml", base)
    assert faults(verlc, "base.yaml", "--profile", "verl-0.9.0") == []
    assert ("missing-value", "error") in faults(verlc, "base.yaml", "--profile", "verl-0.9.0", "--", "trainer.nnodes=1")
    write("job.yaml", base + "  model: {path: my/model}\ndata: {train_files: a.parquet}\n")
    assert ("missing-value", "error") in faults(verlc, "job.yaml", "--profile", "verl-0.9.0")


def test_flattened_copies_of_the_config_are_passed_over(verlc):
    for name in ("_generated_ppo_trainer.yaml", "mine.yaml"):
        write(name, "actor_rollout_ref:\n  rollout: {n: 2}\n")
    assert [each["file"] for each in lint(verlc)["inputs"]] == ["mine.yaml"]


def test_a_found_config_with_a_section_of_its_own_is_another_programs(verlc):
    config = "actor_rollout_ref:\n  rollout: {name: vllm, wanted: false}\n"
    write("serve.yaml", config)
    assert faults(verlc, ".", "--profile", "verl-0.9.0") == [("unknown-field", "error")]
    write("serve.yaml", config + "gateway: {port: 80}\n")
    assert faults(verlc, ".", "--profile", "verl-0.9.0") == []
    write("serve.yaml", config.replace("wanted: false", "temprature: 0.5") + "gateway: {port: 80}\n")
    found = answer(verlc("lint", "--json", ".", "--profile", "verl-0.9.0"))["diagnostics"]
    assert any("rollout.temperature" in each["help"] for each in found if each["severity"] == "warning")


def test_a_found_config_that_composes_onto_the_trainers_is_a_job(verlc):
    rollout = "  rollout: {name: vllm, temprature: 1, tensor_model_parallel_size: 3}\n"
    model = "actor_rollout_ref:\n  model: {path: my/model}\n  actor: {use_dynamic_bsz: true}\n"
    write(
        "job.yaml",
        f"# verlc: profile=verl-0.9.0\n{BASE}my_env: {{size: 1}}\ndata: {{train_files: a.parquet}}\n{model}{rollout}",
    )
    assert {"unknown-field", "parallel-size"} <= {code for code, _ in faults(verlc)}
    assert faults(verlc) == faults(verlc, "job.yaml") == faults(verlc, "--only-jobs", "job.yaml")


def test_a_section_under_a_name_of_ones_own_is_no_misspelling(verlc):
    write("job.yaml", "distillation:\n  teacher_models:\n    algebra_teacher: {key: a}\n")
    assert faults(verlc, "job.yaml", "--profile", "verl-0.9.0") == []
    write("job.yaml", "trainr: {nnodes: 2}\nactor_rollout_ref: {}\n")
    assert faults(verlc, ".", "--profile", "verl-0.9.0") == [("misspelt-file-key", "warning")]


def test_a_launch_that_is_switched_off_gives_no_clean_bill(verlc):
    words = " \\\n".join(VERL_WORDS)
    write("run.sh", f'if [ "${{TRAIN:-0}}" = 1 ]; then\npython -m verl.trainer.main_ppo \\\n{words}\nfi\n')
    write("notes.sh", "# python -m verl.trainer.main_ppo actor_rollout_ref.rollout.n=2\necho hello\n")
    assert faults(verlc, ".", "--env", "TRAIN=0") == [("no-launch", "warning")]
    assert faults(verlc) == []


def test_a_comment_after_a_backslash_is_one_fault(verlc):
    write("run.sh", f"python -m verl.trainer.main_ppo {' '.join(VERL_WORDS)} \\\n  data.seed=1 \\  # why\n  a.b=2\n")
    assert faults(verlc) == [("broken-continuation", "error")]


def test_a_fault_in_a_shared_config_names_the_script_that_has_it(verlc):
    own_entry("lab", BASE + "actor_rollout_ref:\n  rollout: {mode: sync}\n")
    write_script("actor_rollout_ref.rollout.mode=async", name="good.sh", module="lab.main")
    write_script(name="bad.sh", module="lab.main")
    (found,) = lint(verlc, ".", "--profile", "verl-0.7.1")["diagnostics"]
    assert (found["file"], "`bad.sh`" in found["message"]) == ("lab/config/mine.yaml", True)


OWN_POOL = "pools = [config.trainer.n_gpus_per_node] * config.trainer.nnodes; MyTrainer(pools).fit()"


@pytest.mark.parametrize(
    ("start", "is_checked"),
    [
        ("run_ppo(config)", True),
        (OWN_POOL, True),
        ("run_ppo(config, task_runner_class=MyRunner)", False),
        (f"{OWN_POOL}; rollout_pool = [1]", False),
        (f"from mine.workers import ActorWorker; {OWN_POOL}", False),
    ],
)
def test_sizes_are_checked_behind_an_entry_point_with_upstreams_placement(verlc, start, is_checked):
    own_entry("mine", BASE)
    write("mine/main.py", ENTRY.format("pass").replace("run_ppo(config)", start))
    write_script("actor_rollout_ref.rollout.tensor_model_parallel_size=3", module="mine.main")
    assert faults(verlc, ".", "--profile", "verl-0.8.0") == [("parallel-size", "error")] * is_checked


@pytest.mark.parametrize("release", ["0.4.1", "0.5.0", "0.6.1"])
def test_sizes_are_checked_for_the_dapo_recipe(verlc, release):
    write_script("actor_rollout_ref.rollout.tensor_model_parallel_size=3", module="recipe.dapo.main_dapo")
    assert ("parallel-size", "error") in faults(verlc, ".", "--profile", f"verl-{release}")


@pytest.mark.parametrize(("code", "count"), [("config.algorithm.bonus", 0), ("pass", 1)])
def test_code_beside_a_loose_entry_module_may_read_a_key(verlc, code, count):
    own_entry(".", BASE)
    write("loop.py", code)
    write_script("+algorithm.bonus=1", module="main")
    found = answer(verlc("lint", "--json", "--select", "unread-key", "--profile", "verl-0.9.0", "."))
    assert len(found["diagnostics"]) == count


def test_a_config_beside_own_trainer_code_may_use_its_names(verlc):
    write("lab/config/mine.yaml", BASE + "algorithm: {adv_estimator: curious}\n")
    assert faults(verlc, ".", "--profile", "verl-0.9.0") == [("unknown-choice", "error")]
    write("lab/train.py", "from verl.trainer.ppo.core_algos import register_adv_est\n")
    assert faults(verlc, ".", "--profile", "verl-0.9.0") == []


def test_a_key_that_the_release_reads_without_listing_it_is_no_mistake(verlc):
    write("job.yaml", "actor_rollout_ref:\n  actor:\n    optim: {betas: [0.9, 0.95]}\n")
    assert faults(verlc, ".", "--profile", "verl-0.4.1") == []


@pytest.mark.parametrize(("code", "count"), [("from verl.workers.rollout import base", 1), ("import diffusers", 0)])
def test_a_worker_of_another_kind_need_not_build_upstreams_classes(verlc, code, count):
    own_entry("lab", BASE, "from lab.workers import MyActorWorker")
    write("lab/workers.py", code)
    write_script("+actor_rollout_ref.rollout.latent_size=8", module="lab.main")
    assert faults(verlc, ".", "--profile", "verl-0.7.1").count(("unknown-field", "error")) == count


def test_a_section_that_an_old_one_replaces_is_not_judged(verlc):
    kwargs = "{overlong_buffer_cfg: {enable: false, len: 0}, max_resp_len: null}"
    write("lab/mine.yaml", f"{BASE}reward:\n  reward_manager: {{name: dapo}}\n  reward_kwargs: {kwargs}\n")
    for words, count in (([], 1), (["+reward_model.reward_kwargs.max_resp_len=512"], 0)):
        write_script(*words, module="verl.trainer.main_ppo --config-path $PWD/lab --config-name mine")
        assert len(faults(verlc, ".", "--profile", "verl-0.8.0", "--select", "length-penalty")) == count


@pytest.mark.parametrize(("value", "count"), [('""', 1), ('${MODEL:-""}', 0)])
def test_an_empty_default_is_the_callers_to_fill_in(verlc, value, count):
    write_script("actor_rollout_ref.model.path=$MODEL", before=f"MODEL={value}")
    assert faults(verlc) == [("unset-input", "error")] * count
    assert faults(verlc, ".", "--inherit-env") == [("unset-input", "error")]


@pytest.mark.parametrize(("first", "count"), [("true", 1), ("source ~/env_vars", 0)])
def test_an_unread_file_may_set_a_variable_in_time(verlc, first, count):
    write_script("trainer.experiment_name=$NAME", before=f"{first}\nNAME=grpo-$SIZE\nSIZE=${{SIZE:-7b}}")
    assert faults(verlc) == [("used-before-set", "warning")] * count


def test_a_note_to_fill_in_a_key_is_no_secret(verlc):
    write_script(before="export WANDB_API_KEY=TO_BE_FILLED")
    assert faults(verlc) == []
