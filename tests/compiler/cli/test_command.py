import subprocess
from pathlib import Path

from tests.compiler.cli.jobs import VERL_WORDS, answer, write_script

START = ["python3", "-m", "verl.trainer.main_ppo"]


def words_from_bash(text, **variables):
    script = f'python3() {{ printf "%s\\0" python3 "$@"; }}\n{text}'
    return subprocess.check_output(["/bin/bash", "-c", script], env=variables, text=True).split("\0")[:-1]


def test_the_command_passes_what_the_script_passes(verlc):
    script = write_script("""data.train_files="['$DATA/a b.parquet']" """, "trainer.nnodes=$((NODES * 2))")
    for layout in ([], ["--multiline"]):
        result = verlc("command", script, *layout)
        assert result.exit_code == 0
        variables = {"DATA": "/my data", "NODES": "3"}
        assert words_from_bash(result.stdout, **variables) == words_from_bash(Path(script).read_text(), **variables)
        assert result.stdout.count("\n") == (7 if layout else 1)


def test_a_whole_unknown_word_is_split_only_if_the_script_splits_it(verlc):
    script = write_script("$MANY", '"$ONE"', "$NONE")
    variables = {"MANY": "a=1 b=2", "ONE": "c='x y'"}
    printed = verlc("command", script).stdout
    assert words_from_bash(printed, **variables) == words_from_bash(Path(script).read_text(), **variables)


def test_python_and_module_replace_the_start(verlc):
    result = verlc("command", "--json", "--python", "/my env/python", "--module", "mine.main", "--", *VERL_WORDS)
    assert answer(result)["argv"] == ["/my env/python", "-m", "mine.main", *VERL_WORDS]
    assert answer(result)["command"].startswith("'/my env/python' -m mine.main ")


def test_errors_refuse_the_command_unless_forced(verlc):
    script = write_script("trainer.nnode=2")
    refused = verlc("command", script)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "trainer.nnodes" in refused.stderr
    assert answer(verlc("command", "--json", script))["command"] is None
    forced = verlc("command", "--force", script)
    assert (forced.exit_code, forced.stdout.split()) == (0, [*START, *VERL_WORDS, "trainer.nnode=2"])


def test_a_verl_yaml_becomes_overrides_that_give_the_same_config(verlc):
    Path("job.yaml").write_text(
        "trainer: {experiment_name: \"it's a, b (1) 实验\", project_name: '007'}\n"
        "data: {apply_chat_template_kwargs: {enable_thinking: false}}\n"
    )
    words = answer(verlc("command", "--json", "job.yaml", "--", *VERL_WORDS))["argv"][3:]
    from_words = answer(verlc("resolve", "--json", "--", *words))["launches"][0]["config"]
    assert from_words == answer(verlc("resolve", "--json", "job.yaml", "--", *VERL_WORDS))["launches"][0]["config"]
    assert from_words["trainer.experiment_name"] == "it's a, b (1) 实验"


def test_an_easyr1_yaml_is_passed_by_name(verlc):
    Path("my: job.yaml").write_text("worker:\n  rollout:\n    n: 4\n")
    argv = answer(verlc("command", "--json", "--force", "my: job.yaml"))["argv"]
    assert argv[:3] == ["python3", "-m", "verl.trainer.main"]
    assert answer(verlc("resolve", "--json", "--", *argv[3:]))["launches"][0]["config"]["worker.rollout.n"] == 4


def test_one_of_several_launches_must_be_chosen(verlc):
    Path("sweep.sh").write_text(
        f"for seed in 1 2; do python3 -m verl.trainer.main_ppo {' '.join(VERL_WORDS)} data.seed=$seed; done\n"
    )
    refused = verlc("command", "sweep.sh")
    assert refused.exit_code == 1
    assert "--launch" in refused.stderr
    assert verlc("command", "sweep.sh", "--launch", "2").stdout.endswith(" data.seed=2\n")
    assert verlc("command", "sweep.sh", "--launch", "3").exit_code == 2


def test_what_the_command_leaves_behind_is_noted(verlc):
    notes = verlc("command", write_script(before="export NCCL_DEBUG=INFO; cd /opt/job")).stderr
    assert "NCCL_DEBUG" in notes
    assert "/opt/job" in notes


def test_a_quoted_default_inside_an_interpolation_needs_no_escape(verlc):
    Path("job.yaml").write_text("trainer:\n  default_local_dir: ${oc.env:CKPT,'/ckpt/run'}\n")
    argv = answer(verlc("command", "--json", "job.yaml", "--", *VERL_WORDS))["argv"]
    assert argv[3] == '''trainer.default_local_dir="${oc.env:CKPT,'/ckpt/run'}"'''
