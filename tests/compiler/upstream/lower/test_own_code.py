"""Losses, estimators and keys that upstream lacks: `import`, `translate`, `plan` and `diff` agree with `lint`."""

import json
from pathlib import Path

import pytest

from counting.shapes import write_model
from tests.compiler.upstream.lower.jobs import VERL, script_for
from verlc.recipe.load import load_recipe

pytestmark = pytest.mark.usefixtures("inputs")

LOSS = "actor_rollout_ref.actor.policy_loss.loss_mode"
ENTRY = """from verl.trainer.main_ppo import main

def train(config):
    print(config.trainer.notes, config.trainer.wandb_entity)

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def run(verlc):
    Path("mine.py").write_text(ENTRY)

    def run(verb, changes, *options, module="mine", before=""):
        Path("run.sh").write_text(f"# verlc: profile={VERL}\n{before}\n{script_for(VERL, changes, module)}")
        usual = {"import": ["--overwrite"], "plan": ["--rows=640"]}.get(verb, [])
        result = verlc(verb, "run.sh", "--json", *usual, *options)
        document = json.loads(result.stdout)
        return result.exit_code, document | {each["key"]: each["class"] for each in document.get("fields", ())}

    return run


@pytest.mark.parametrize(
    ("key", "line"),
    [(LOSS, "loss"), ("algorithm.adv_estimator", "advantage")],
)
def test_a_registered_name_has_a_plan_and_a_diff_but_no_recipe(run, key, line):
    write_model("qwen2.5-7b")
    own = f"M.path=model {key}=mine"
    assert "unknown-choice" not in str(run("lint", own)[1])
    plan, stock = (run("plan", changes)[1] for changes in (own, "M.path=model"))
    assert plan["objective"][line] == "mine (the job's own)"
    assert (plan["step"], plan["memory"], plan["notes"]) == (stock["step"], stock["memory"], stock["notes"])

    def learned(*words):
        return [(each["a"], each["b"]) for each in run("diff", own, "run.sh", "--", *words)[1]["learned"]]

    assert learned("data.train_batch_size=32") == [(64, 32)]
    assert learned(f"{key}=yours") == [("mine (the job's own)", "yours (the job's own)")]
    assert learned(f"{key}=gpg") == [("mine (the job's own)", "gpg")]
    # The job's own code may read any setting.
    assert learned("actor_rollout_ref.actor.tau_pos=0.5" if key == LOSS else "algorithm.lam=0.5") == [(1, 0.5)]
    report = run("import", own)[1]
    assert (report["status"], report[key]) == ("unsupported", "unsupported")


def test_without_code_of_its_own_such_a_name_is_a_mistake(run):
    assert run("import", f"{LOSS}=mine", module=None)[1]["status"] == "invalid"


def test_an_estimator_of_its_own_has_a_critic_only_if_that_is_turned_on(run):
    assert run("plan", "algorithm.adv_estimator=mine")[1]["step"]["critic"] is None
    assert run("plan", "algorithm.adv_estimator=mine critic.enable=True")[1]["step"]["critic"]["updates"] == 4


@pytest.mark.parametrize("module", [None, "mine"])
@pytest.mark.parametrize("verb", [["import"], ["translate", "--to", "easyr1"]])
def test_a_key_that_nothing_reads_is_ignored(run, verb, module):
    status, report = run(verb[0], "+trainer.leftover=false +leftovers.depth=2", *verb[1:], module=module)
    assert (status, report["trainer.leftover"], report["leftovers.depth"]) == (
        0,
        "ignored-upstream",
        "ignored-upstream",
    )


@pytest.mark.parametrize("pattern", ["trainer.notes", "trainer.no*", "+trainer"])
@pytest.mark.parametrize("verb", [["import"], ["translate", "--to", "easyr1"], ["translate", "--to", "recipe"]])
def test_a_key_that_the_job_reads_blocks_until_it_is_declared_harmless(run, verb, pattern):
    assert run(verb[0], "+trainer.notes=x", *verb[1:])[0] == 1
    status, report = run(verb[0], "+trainer.notes=x", *verb[1:], "--harmless", pattern)
    assert (status, report["trainer.notes"]) == (0, "informational")


def test_the_settings_declare_it_too_and_diff_then_passes_over_it(run):
    words = ("diff", "+trainer.notes=x", "run.sh", "--strict")
    assert run(*words, "--", "trainer.notes=y")[0] == 1
    assert run(*words, "--harmless=trainer.notes", "--", "trainer.notes=y")[0] == 0
    Path("verlc.toml").write_text('harmless-keys = ["trainer.notes"]\n')
    assert run(*words, "--", "trainer.notes=y")[0] == 0


def test_only_the_user_s_own_code_can_be_declared_harmless(run):
    assert run("import", "data.custom_cls.path=other.py data.custom_cls.name=A", "--harmless=data.custom_cls")[0] == 0
    assert run("import", "R.agent.default_agent_loop=mine", "--harmless=*")[0] == 1


@pytest.mark.parametrize(
    ("changes", "before"),
    [
        ("+trainer.wandb_entity=lab", ""),
        ("+trainer.entity=lab", ""),
        ("+wandb.entity=lab", ""),
        ("+ray_kwargs.ray_init.runtime_env.env_vars.WANDB_ENTITY=lab", ""),
        ("", "export WANDB_ENTITY=lab"),
    ],
)
def test_a_wandb_entity_is_carried_over(run, changes, before):
    assert run("import", changes, before=before)[0] == 0
    assert load_recipe("recipe.yaml").logging.entity == "lab"
    status, report = run("translate", changes, "--to=easyr1", "--out=new", before=before)
    assert (status, "WANDB_ENTITY" in str(report["notes"])) == (0, False)
    assert "\nexport WANDB_ENTITY=lab\n" in Path("new/run.sh").read_text()
    assert "logging.entity" not in str(run("diff", changes, "new/run.sh", before=before)[1])


def test_an_unknown_entity_is_left_to_wandb(run):
    assert run("import", "+trainer.wandb_entity=$TEAM")[1]["status"] == "ready"
    assert load_recipe("recipe.yaml").logging.entity is None


def test_a_value_that_only_the_job_s_code_could_take_leaves_plan_and_diff_working(run):
    odd = "algorithm.adv_estimator=reinforce_plus_plus algorithm.gamma=7"
    assert [run(*words)[0] for words in (("plan", odd), ("diff", odd, "run.sh"))] == [0, 0]
    assert [run("import", odd, module=module)[1]["status"] for module in ("mine", None)] == ["unsupported", "invalid"]


@pytest.mark.parametrize("changes", [f"{LOSS}=mine", "algorithm.adv_estimator=mine", "A.clip_ratio_low=-1"])
def test_translate_refuses_it_by_name(run, changes):
    status, report = run("translate", changes, "--to=verl")
    assert (status, changes.partition("=")[0][2:] in report["error"]["message"]) == (1, True)


def test_a_tracker_s_setting_needs_no_declaration(run):
    Path("mine.py").write_text(ENTRY.replace("wandb_entity", "wandb_tags"))
    assert run("import", "+trainer.wandb_tags=[a]")[1]["trainer.wandb_tags"] == "informational"


@pytest.mark.parametrize(("path", "status"), [("$ROOT/rows.py", "unsupported"), ("$CLASS", "needs-input")])
def test_a_class_under_an_unknown_folder_is_still_a_class(run, path, status):
    assert run("import", f"trainer.v1.sampler.custom_sampler.path={path}", module=None)[1]["status"] == status
