from pathlib import Path

from tests.compiler.cli.jobs import VERL_WORDS, answer, write_script


def test_each_value_names_its_origin(verlc):
    script = write_script("data.max_prompt_length=$length", before="length=1024")
    (launch,) = answer(verlc("resolve", "--json", script, "--", "data.seed=7"))["launches"]
    config, origins = launch["config"], launch["origins"]
    assert launch["argv"] == [*VERL_WORDS, "data.max_prompt_length=1024", "data.seed=7"]
    assert config.keys() == origins.keys()
    assert origins["data.shuffle"] == {"kind": "default"}
    assert origins["data.seed"]["file"] == "<command line>"
    assert origins["data.max_prompt_length"]["line"] == 7
    assert origins["data.max_prompt_length"]["assigned_at"]["line"] == 1
    assert config["actor_rollout_ref.rollout.prompt_length"] == 1024
    assert origins["actor_rollout_ref.rollout.prompt_length"]["follows"] == ["data.max_prompt_length"]


def test_changed_leaves_out_the_defaults(verlc):
    script = write_script("data.max_prompt_length=$length", before="length=1024")
    assert "data.shuffle = true" in verlc("resolve", script).stdout
    changed = verlc("resolve", "--changed", script).stdout
    assert "data.shuffle" not in changed
    assert "# run.sh:7, value from line 1" in changed
    assert "actor_rollout_ref.rollout.prompt_length = 1024" in changed


def test_unknowns_and_assumptions_are_listed(verlc):
    report = answer(verlc("resolve", "--json", write_script("trainer.project_name=$TEAM-${KIND:-rl}")))
    ((placeholder, expression),) = report["unknowns"].items()
    assert report["launches"][0]["config"]["trainer.project_name"] == f"{placeholder}-rl"
    assert expression == "${TEAM}"
    assert any("KIND" in assumption["message"] for assumption in report["assumptions"])


def test_json_stays_strict_for_an_infinite_value(verlc):
    result = verlc("resolve", "--json", "--", "actor_rollout_ref.actor.clip_ratio_c=inf")
    assert answer(result)["launches"][0]["config"]["actor_rollout_ref.actor.clip_ratio_c"] == "inf"


def test_a_rejected_word_fails_but_the_rest_is_shown(verlc):
    result = verlc("resolve", "--", "trainer.nnode=2", "data.seed=7")
    assert result.exit_code == 1
    assert "data.seed = 7" in result.stdout
    assert "trainer.nnodes" in result.stderr


def test_broken_yaml_gives_its_line(verlc):
    Path("job.yaml").write_text("data:\n  seed: 1\n  seed: 2\n")
    result = verlc("resolve", "--json", "job.yaml")
    assert result.exit_code == 1
    assert answer(result)["diagnostics"][0]["line"] == 3


def test_a_missing_file_is_an_error_in_json_too(verlc):
    result = verlc("resolve", "--json", "absent.sh")
    assert result.exit_code == 2
    assert "absent.sh" in answer(result)["error"]["message"]


def test_overrides_apply_with_a_warning_when_the_script_drops_them(verlc):
    Path("run.sh").write_text("python3 -m verl.trainer.main_ppo data.seed=1\n")
    report = answer(verlc("resolve", "--json", "run.sh", "--", "data.seed=2", "model_engine=megatron"))
    assert report["launches"][0]["argv"] == ["data.seed=1", "data.seed=2", "model_engine=megatron"]
    assert [found["code"] for found in report["diagnostics"]] == ["overrides-not-passed-on"]


def test_a_scripts_own_argument_is_not_taken_for_an_override(verlc):
    Path("run.sh").write_text('export "$1"; python3 -m verl.trainer.main_ppo data.seed=$SEED\n')
    report = answer(verlc("resolve", "--json", "run.sh", "--", "SEED=3"))
    assert (report["launches"][0]["argv"], report["diagnostics"]) == (["data.seed=3"], [])


def test_wrong_usage_is_an_error_in_json_too(verlc):
    result = verlc("resolve", "--json", "--no-such-option")
    assert result.exit_code == 2
    assert "--no-such-option" in answer(result)["error"]["message"]
