"""Files that a job names by their path on the cluster."""

from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer, codes, write_script

CONFIG = 'defaults: [ppo_trainer, _self_]\nhydra: {searchpath: ["pkg://verl.trainer.config"]}\n'
MAP = 'paths = { "/cluster/job" = "." }\n'


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def with_config(folder, *words, **options):
    return write_script(*words, base=[f"--config-path={folder}", "--config-name=mine", *VERL_WORDS], **options)


@pytest.fixture
def lint(verlc):
    return lambda script, profile="verl-0.9.0": verlc("lint", "--json", "--profile", profile, script)


@pytest.mark.parametrize("folder", ["/cluster/me/rl/conf", "/cluster/conf/", "$HOME/rl/conf", "$ROOT/conf"])
def test_a_config_folder_is_found_by_its_tail(lint, folder):
    write("conf/mine.yaml", CONFIG)
    report = answer(lint(with_config(folder, "trainer.nnode=2", name="a/run.sh")))
    assert [(found["code"], found["keys"][0]) for found in report["diagnostics"]] == [("unknown-key", "trainer.nnode")]
    assert any("is taken to be `conf`" in each["message"] for each in report["inputs"][0]["assumptions"])


def test_the_longest_tail_that_has_the_config_wins(lint):
    write("conf/mine.yaml", "defaults: [broken")
    write("math/conf/mine.yaml", CONFIG)
    write("rl/math/conf/other.yaml", CONFIG)
    assert codes(lint(with_config("/cluster/rl/math/conf"))) == []


@pytest.mark.parametrize(("name", "text"), [("other", CONFIG), ("mine", "defaults: [only_on_the_cluster]")])
def test_what_a_folder_that_ends_alike_lacks_is_no_error(lint, name, text):
    write(f"conf/{name}.yaml", text)
    assert codes(lint(with_config("/cluster/conf"))) == ["config-unseen"]


def test_the_setting_maps_a_config_folder_with_another_name(lint):
    write("settings/mine.yaml", CONFIG)
    script = with_config("/mnt/conf", "trainer.nnode=2")
    assert codes(lint(script)) == ["config-unseen"]
    write("verlc.toml", 'paths = { "/mnt/conf" = "settings" }\n')
    assert codes(lint(script)) == ["unknown-key"]


@pytest.mark.parametrize(
    ("path", "code"), [("rl/examples/config.yaml", "unknown-key"), ("config.yaml", "config-unseen")]
)
def test_easyr1s_file_needs_more_than_its_name(lint, path, code):
    write(path.removeprefix("rl/"), "worker:\n  rollout:\n    n: 4\n    nn: 4\n")
    script = write_script(module="verl.trainer.main", base=[f"config=/cluster/{path}"])
    assert codes(lint(script, "easyr1")) == [code]


@pytest.mark.parametrize(("before", "path"), [("", "/cluster/job/score.py"), ("cd /cluster/job", "score.py")])
def test_the_setting_maps_a_reward_file(lint, before, path):
    write("score.py", "def other(data_source, solution_str, ground_truth, extra_info): ...\n")
    script = write_script(f"reward.custom_reward_function.path={path}", before=before)
    assert codes(lint(script)) == []
    write("verlc.toml", MAP)
    assert codes(lint(script)) == ["reward-name"]


def test_the_setting_maps_a_sourced_script(lint):
    write("common.sh", "EXTRA=trainer.nnode=2\n")
    write("verlc.toml", MAP)
    assert codes(lint(write_script("$EXTRA", before="source /cluster/job/common.sh"))) == ["unknown-key"]


def test_the_setting_maps_the_python_path(lint):
    write("lib/conf/mine.yaml", CONFIG)
    write(
        "lib/entry.py",
        "import hydra, verl\n@hydra.main(config_path='conf', config_name='mine')\ndef main(config): ...\nmain()\n",
    )
    script = write_script("trainer.nnode=2", module="entry", before="export PYTHONPATH=/cluster/job/lib")
    assert codes(lint(script)) == ["unchecked-module"]
    write("verlc.toml", MAP)
    assert codes(lint(script)) == ["unknown-key"]
