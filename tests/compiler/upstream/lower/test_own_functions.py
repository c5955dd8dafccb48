"""A project's own loss, estimator and dataset class, from a job to a recipe and back. None of their files can run."""

import json
import shutil
from pathlib import Path

import pytest

from counting.shapes import write_model
from tests.compiler.upstream.lower.jobs import VERL, script_for
from verlc.recipe.load import load_recipe

pytestmark = pytest.mark.usefixtures("inputs")

LOSS, ESTIMATOR = "actor_rollout_ref.actor.policy_loss.loss_mode", "algorithm.adv_estimator"
IDEA = """
from verl.trainer.ppo import core_algos
from verl.trainer.ppo.core_algos import register_adv_est
from helpers import scaled

NAME = "soft"

@core_algos.register_policy_loss(NAME)
def soft_loss(old_log_prob, log_prob, advantages, response_mask, loss_agg_mode, config, rollout_is_weights=None):
    return config.clip_ratio * config.clip_ratio_high * config.entropy_checkpointing / config.global_batch_info, {}

def ranked(token_level_rewards, response_mask, config, turns=None, **others):
    return scaled(token_level_rewards, config), others.get("teacher")

register_adv_est("ranked")(ranked)

@register_adv_est("screened")
def screened(token_level_rewards, response_mask, responses):
    pass

class Rows:
    def __init__(self, data_files, tokenizer, config, processor):
        self.level = config.get("level")
"""
IMPORTS = "export VERL_USE_EXTERNAL_MODULES=idea"
OWN = f"{LOSS}=soft {ESTIMATOR}=ranked +algorithm.shape.power=2 A.clip_ratio=0.3"
CLASS = "data.custom_cls.path=idea.py data.custom_cls.name=Rows +data.level=3 data.train_files=org/tasks"


@pytest.fixture
def run(verlc):
    Path("idea.py").write_text(IDEA)
    Path("helpers.py").write_text("def scaled(values, config):\n    return values ** config.shape.power\n")

    def run(verb, changes, *options, module=None, before=IMPORTS, profile=VERL):
        Path("run.sh").write_text(f"{before}\n{script_for(VERL, changes, module)}")
        usual = {"import": ["--overwrite"], "plan": ["--rows=640"]}.get(verb, [])
        document = json.loads(verlc(verb, "run.sh", "--json", f"--profile={profile}", *usual, *options).stdout)
        return document | {each["key"]: f"{each['class']}: {each['reason']}" for each in document.get("fields", ())}

    return run


def test_the_recipe_names_the_functions_and_has_the_keys_that_they_read(run):
    assert run("import", f"{OWN} +algorithm.unread=1")["status"] == "ready"
    recipe = load_recipe("recipe.yaml")
    assert (recipe.loss.policy, recipe.advantage.estimator) == ("idea.py:soft_loss", "idea.py:ranked")
    assert recipe.loss.config == {"clip_ratio": 0.3, "entropy_checkpointing": False}
    assert recipe.advantage.config == {"shape": {"power": 2}}


def test_a_function_may_take_the_place_of_verls(run):
    Path("idea.py").write_text(IDEA.replace('"soft"', '"vanilla"').replace("global_batch_info", "other"))
    report = run("import", f"{LOSS}=vanilla")
    assert load_recipe("recipe.yaml").loss.policy == "idea.py:soft_loss"
    assert "in verl a micro-batch" in report[LOSS]
    run("import", "", before="export VERL_USE_EXTERNAL_MODULES=helpers")
    assert load_recipe("recipe.yaml").loss.policy == "clipped"


def test_external_lib_may_register_functions_but_not_patch(run):
    job = f"{LOSS}=soft M.external_lib=idea"
    assert run("import", job, before="")["status"] == "ready"
    Path("idea.py").write_text(IDEA + "core_algos.agg_loss = None\n")
    assert run("import", job, before="")["actor_rollout_ref.model.external_lib"].startswith("unsupported")


@pytest.mark.parametrize(
    ("trainer", "key", "reason"),
    [
        ("print(config.algorithm.shape.power)", "algorithm.shape.power", "trainer reads it too, at mine.py:4"),
        ("get_adv_estimator_fn(name)(turns=3)", ESTIMATOR, "gets `turns` from the job's own trainer, at mine.py:4"),
        ("get_adv_estimator_fn(name)(**{'teacher': 1})", ESTIMATOR, "gets `teacher`"),
        ("if mode == idea.NAME: rescale()", LOSS, "has code for `soft`, at mine.py:4"),
        ("if name in ('grpo', 'ranked'): self.use_critic = False", ESTIMATOR, "conformant: the job's own `ranked`"),
    ],
)
def test_a_function_that_is_only_a_part_of_the_idea_is_refused(run, trainer, key, reason):
    entry = f"import idea\nfrom verl.trainer.main_ppo import main\ndef fit(config):\n    {trainer}\nmain()\n"
    Path("mine.py").write_text(entry)
    report = run("import", OWN, module="mine", before="")
    assert reason in report[key]
    assert (report["status"] == "ready") == reason.startswith("conformant")


def test_a_function_that_needs_more_than_verl_passes_is_refused(run):
    assert "`screened` (idea.py:18) needs `responses`" in run("import", f"{ESTIMATOR}=screened")[ESTIMATOR]


def test_a_forks_function_imports_and_a_key_that_its_trainer_reads_is_never_harmless(run, verl_source):
    for pattern in ("__init__.py", "trainer/*ppo.py", "trainer/ppo/core_algos.py", "**/config/**/*.*"):
        for file in (verl_source / "verl").glob(pattern):
            (copy := file.relative_to(verl_source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    algorithms = Path("verl/trainer/ppo/core_algos.py")
    text = algorithms.read_text().replace('    GAE = "gae"', '    GAE = "gae"\n    MINE = "my-estimator"')
    own = "@register_adv_est(AdvantageEstimator.MINE)\ndef mine(token_level_rewards, config):\n    config.my_weight\n"
    algorithms.write_text(text + own)
    with Path("verl/trainer/config/ppo_trainer.yaml").open("a") as file:
        file.write("my_bonus: 0\n")
    Path("verl/trainer/ppo/bonus.py").write_text("def add(config):\n    # .my_bonus\n    return config.my_bonus\n")
    job = f"{ESTIMATOR}=my-estimator +algorithm.my_weight=2"
    assert run("import", job, before="", profile=".")["status"] == "ready"
    advantage = load_recipe("recipe.yaml").advantage
    assert (advantage.estimator, advantage.config) == (f"{algorithms}:mine", {"my_weight": 2})
    report = run("import", "+algorithm.my_weight=2", before="", profile=".")
    assert report["algorithm.my_weight"].startswith("ignored-upstream: only `mine` reads it")
    report = run("import", "my_bonus=1", "--harmless=my_bonus", before="", profile=".")
    assert report["my_bonus"].startswith("unsupported: the fork's trainer reads it, at verl/trainer/ppo/bonus.py:3")
    with Path("verl/trainer/config/actor/actor.yaml").open("a") as file:
        file.write("\nmy_bonus: true\n")
    assert run("import", "", before="", profile=".")["actor_rollout_ref.actor.my_bonus"].startswith("unsupported")


def test_a_dataset_class_comes_with_its_keys_and_entries(run):
    assert run("import", f"{CLASS} data.reward_fn_key=task")["status"] == "ready"
    data = load_recipe("recipe.yaml").data
    assert (data.custom_cls, data.train) == ("idea.py:Rows", ["org/tasks"])
    assert data.config == {"level": 3, "reward_fn_key": "task"}
    assert run("import", CLASS.replace("idea.py", "absent.py"))["status"] == "needs-input"
    Path("idea.py").write_text(IDEA + "    def on_batch_end(self, batch): ...\n")
    assert "changes its rows during the run" in run("import", CLASS)["data.custom_cls.path"]


def test_plan_names_the_functions_and_diff_compares_their_keys(run):
    write_model("qwen2.5-7b")
    objective = run("plan", f"{OWN} M.path=model")["objective"]
    assert (objective["advantage"], objective["loss"]) == ("idea.py:ranked", "idea.py:soft_loss, token-mean")
    [difference] = run("diff", OWN, "run.sh", "--", "algorithm.shape.power=3")["learned"]
    assert (difference["key"], difference["b"]) == ("advantage.config", {"shape": {"power": 3}})


@pytest.mark.parametrize("target", ["verl", "verl-0.6.1"])
def test_a_translation_comes_back_as_the_same_recipe(run, verlc, target):
    run("import", f"{OWN} {CLASS}")
    Path("recipe.yaml").write_text(
        Path("recipe.yaml").read_text().replace("{power: 2}", "{power: 2, unit: '$HOME, \"'}")
    )
    result = verlc("translate", "recipe.yaml", f"--to={target}", "--out=new")
    assert result.exit_code == 0, result.output
    assert Path("new/verlc_own_code.py").is_file()
    assert str(Path.cwd()) not in Path("new/run.sh").read_text()
    assert verlc("import", "new/run.sh", "--out=again.yaml").exit_code == 0
    differences = json.loads(verlc("diff", "recipe.yaml", "again.yaml", "--json").stdout)["learned"]
    assert {each["key"] for each in differences} <= {"sampling.seed"}


@pytest.mark.parametrize(
    ("setting", "target", "reason"),
    [
        ("loss.policy=idea.py:soft_loss", "verl-0.5.0", "it lacks VERL_USE_EXTERNAL_MODULES"),
        ("loss.policy=idea.py:soft_loss", "easyr1", "cannot express `loss.policy"),
        ("data.custom_cls=idea.py:Rows", "easyr1", "cannot express `data.custom_cls"),
        ("loss.policy=extra.py:loss", "verl", "it does not pass `entropy`"),
        ("filter.keep=extra.py:loss", "verl", "it calls no function of a project"),
    ],
)
def test_translate_refuses_what_the_target_would_not_call(run, verlc, setting, target, reason):
    run("import", "")
    Path("extra.py").write_text("def loss(log_prob, entropy): ...\n")
    result = verlc("translate", "recipe.yaml", f"--to={target}", "--", setting)
    assert (result.exit_code, reason in " ".join(result.output.split())) == (1, True), result.output
