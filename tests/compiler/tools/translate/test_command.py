"""`verlc translate` as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compiler.upstream.lower.jobs import EASYR1, VERL, script_for, spelled_out, words_for
from verlc.lint.job import load_job
from verlc.recipe.load import load_recipe

ODD_FOLDER = "my (new) job é"


def write_script(profile, changes="", before=""):
    Path("job.sh").write_text(f"# verlc: profile={profile}\n{before}{script_for(profile, changes)}")
    return "job.sh"


def report_of(verlc, *words):
    return json.loads(verlc("translate", "job.sh", "--json", *words).stdout)


def launched_words(script, **variables):
    """Runs a generated script with a `python3` that only prints its words, and a `verlc` that does nothing."""
    Path("bin").mkdir(exist_ok=True)
    for name, body in (("python3", "printf '%s\\0' \"$@\""), ("verlc", ":")):
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    environment = {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}", **variables}
    done = subprocess.run(["bash", script], env=environment, capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[2:-1]


def test_every_set_key_is_classed_with_its_target(verlc):
    changes = "A.clip_ratio_dual=5 R.tensor_parallel_size=4 A.use_kl_loss=true R.disable_tqdm=true A.loss_avg_mode=seq"
    write_script(EASYR1, f"{changes} A.fsdp.enable_rank0_init=false")
    fields = {field["key"]: field for field in report_of(verlc, "--to", VERL)["fields"]}
    assert fields.keys() >= {word.partition("=")[0] for word in words_for(EASYR1, changes)}
    expected = {
        "A.clip_ratio_dual": ("exact", spelled_out(VERL, "A.clip_ratio_c")),
        "R.tensor_parallel_size": ("lowered", spelled_out(VERL, "R.tensor_model_parallel_size")),
        "A.fsdp.enable_rank0_init": ("distributed-only", None),
        "A.use_kl_loss": ("ignored-upstream", None),
        "R.disable_tqdm": ("informational", None),
        "A.loss_avg_mode": ("approximate", spelled_out(VERL, "A.loss_agg_mode")),
        "data.train_files": ("conformant", "convert_data.sh"),
    }
    assert {key: tuple(map(fields[spelled_out(EASYR1, key)].get, ("class", "target"))) for key in expected} == expected


def test_the_source_s_defaults_are_written_where_the_target_s_differ(verlc):
    write_script(EASYR1)
    argv = report_of(verlc, "--to", VERL)["argv"]
    for word in ("A.clip_ratio_high=0.3", "algorithm.use_kl_in_reward=true", "trainer.total_epochs=15"):
        assert spelled_out(VERL, word) in argv
    assert not [word for word in argv if "clip_ratio_low" in word]


@pytest.mark.parametrize(("source", "target"), [(EASYR1, VERL), (VERL, EASYR1)])
def test_the_written_script_launches_the_reported_words_from_any_folder(verlc, source, target):
    write_script(source)
    report = report_of(verlc, "--to", target, "--out", ODD_FOLDER)
    names = {"run.sh", "config.yaml", "reward_adapter.py", "convert_data.sh", "translate-report.json"}
    assert {path.name for path in Path(ODD_FOLDER).iterdir()} == names
    assert json.loads(Path(ODD_FOLDER, "translate-report.json").read_text()) == report
    assert os.access(Path(ODD_FOLDER, "run.sh"), os.X_OK)
    launched = launched_words(f"{ODD_FOLDER}/run.sh")
    from_here = [word.replace(str(Path.cwd()), ".") for word in launched]
    configs = [load_job(None, words, profile=target).only_config().values for words in (from_here, report["argv"])]
    assert configs[0] == configs[1]
    assert any(f"{Path(ODD_FOLDER).resolve()}/data/train" in word for word in launched)
    assert verlc("lint", ODD_FOLDER, "--strict").exit_code == 0


@pytest.mark.parametrize("release", ["0.4.1", "0.9.0"])
def test_hydra_composes_the_yaml_as_it_does_the_words(verlc, verl_release, release):
    write_script(EASYR1, "worker.reward.reward_function_kwargs.weight=2")
    argv = report_of(verlc, "--to", f"verl-{release}", "--out", "out")["argv"]
    # Only the folder of configs is wanted, and the package around it imports torch.
    shutil.copytree(verl_release(release) / "verl/trainer/config", "site/verl/trainer/config")
    for package in ("verl", "verl/trainer", "verl/trainer/config"):
        Path("site", package, "__init__.py").write_text("")
    program = """if True:
        import hydra, os, sys
        with hydra.initialize_config_dir(os.path.abspath("out"), version_base=None):
            from_file = hydra.compose("config")
        with hydra.initialize_config_module("verl.trainer.config", version_base=None):
            assert from_file == hydra.compose("ppo_trainer", sys.argv[1:]) != hydra.compose("ppo_trainer")
    """
    subprocess.run([sys.executable, "-c", program, *argv], env={"PYTHONPATH": "site"}, check=True)


def test_unknowns_come_back_as_their_expressions(verlc):
    changes = "O.lr=$LR M.path=$HOME/model trainer.experiment_name=run_$(hostname) trainer.nnodes=$nodes"
    write_script(VERL, f"{changes} reward.custom_reward_function.path=$HOME/reward.py")
    assert verlc("translate", "job.sh", "--to", "easyr1", "--out", "out").exit_code == 0
    words = launched_words("out/run.sh", LR="3e-5", HOME="/home/me", nodes="2")
    assert {"worker.actor.optim.lr=3e-5", "worker.actor.model.model_path=/home/me/model", "trainer.nnodes=2"} < {*words}
    script, config = Path("out/run.sh").read_text(), Path("out/config.yaml").read_text()
    assert 'run_"$(hostname)"' in script
    assert 'export VERLC_REWARD_FUNCTION="${HOME}"/reward.py:compute_score' in script
    assert "lr: ${oc.env:LR}" in config


@pytest.mark.parametrize("word", ["A.use_kl_loss=$X", "algorithm.adv_estimator=$X", "$X"])
def test_an_unknown_that_the_translation_hangs_on_is_named(verlc, word):
    result = verlc("translate", write_script(VERL, word), "--to", "easyr1")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--env" in result.stderr


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
@pytest.mark.parametrize("target", ["verl", "easyr1"])
def test_users_text_stays_text_and_passes_shellcheck(verlc, target):
    name, file = "a'b\"c $(touch hit) `touch hit` $X\nd", "rows $(touch hit) '.jsonl"
    tree = {"recipe_format": 1, "name": name, "model": {"path": "org/model"}, "sampling": {"samples_per_prompt": 2}}
    tree["data"] = {"train": [file, "train.jsonl"], "layout": "easyr1", "prompt_key": "--the prompt"}
    tree["reward"] = {
        "function": "it's \\ ''' here.py:f",
        "length_penalty": {"buffer_tokens": 8},
        "signature": "easyr1",
    }
    tree["schedule"] = {"prompts_per_iteration": 8, "prompts_per_update": 8}
    Path("odd\nname.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in tree.items()))
    assert verlc("translate", "odd\nname.yaml", "--to", target, "--out", "out").exit_code == 0
    subprocess.run(["shellcheck", "out/run.sh", "out/convert_data.sh"], check=True)
    config = load_job(None, launched_words("out/run.sh"), profile=target).only_config()
    assert config.get("trainer.experiment_name") == name
    assert not list(Path().rglob("hit"))
    compile(Path("out/reward_adapter.py").read_text(), "adapter", "exec")


def test_no_output_holds_a_secret(verlc):
    secrets = ["0123456789abcdef" * 2, "fedcba9876543210" * 2]
    write_script(
        EASYR1, f"worker.reward.reward_function_kwargs.api_key={secrets[0]}", f"export HF_TOKEN={secrets[1]}\n"
    )
    result = verlc("translate", "job.sh", "--to", "verl", "--out", "out")
    texts = [result.output, *(path.read_text() for path in Path("out").iterdir())]
    assert not any(secret in text for secret in secrets for text in texts)
    assert "the source exports HF_TOKEN" in result.stderr
    assert any(word.endswith("api_key=given") for word in launched_words("out/run.sh", API_KEY="given"))


@pytest.mark.parametrize(
    ("changes", "key"),
    [("A.entropy_coeff=0.01", "A.entropy_coeff"), ("R.agent.default_agent_loop=mine", "R.agent.default_agent_loop")],
)
def test_a_refusal_names_the_source_s_key_and_writes_nothing(verlc, changes, key):
    write_script(VERL, changes)
    result = verlc("translate", "job.sh", "--to", "easyr1", "--out", "out")
    assert (result.exit_code, result.stdout, Path("out").exists()) == (1, "", False)
    assert spelled_out(VERL, key) in result.stderr
    report = report_of(verlc, "--to", "easyr1")
    assert (report["status"], report["argv"]) == ("unsupported", None)
    assert [field["key"] for field in report["fields"] if field["class"] == "unsupported"] == [spelled_out(VERL, key)]


def test_without_out_it_says_which_files_the_script_needs(verlc):
    result = verlc("translate", write_script(EASYR1), "--to", "verl")
    assert result.stdout.startswith("#!/usr/bin/env bash\n")
    assert "needs reward_adapter.py and convert_data.sh" in result.stderr
    assert "needs" not in verlc("translate", "job.sh", "--to", "easyr1-0.3.2").stderr


def test_a_job_that_would_not_resume_still_does_not(verlc):
    write_script(EASYR1, "trainer.save_checkpoint_path=/ckpt trainer.find_last_checkpoint=false")
    assert {"trainer.default_local_dir=/ckpt", "trainer.resume_mode=disable"} < {
        *report_of(verlc, "--to", VERL)["argv"]
    }
    write_script(VERL, "trainer.resume_mode=disable")
    assert "trainer.find_last_checkpoint=false" in report_of(verlc, "--to", EASYR1)["argv"]


def test_gpus_and_nodes_replace_the_source_s(verlc):
    write_script(EASYR1)
    argv = report_of(verlc, "--to", "verl", "--gpus-per-node", "4", "--nodes", "2")["argv"]
    assert {"trainer.n_gpus_per_node=4", "trainer.nnodes=2"} < {*argv}


def test_a_job_goes_to_a_recipe_and_a_recipe_takes_its_own_keys(verlc):
    printed = verlc("translate", write_script(VERL, "O.lr=3e-5"), "--to", "recipe", "--out", "out").stdout
    assert printed == Path("out/recipe.yaml").read_text()
    assert load_recipe("out/recipe.yaml").optimizer.lr == 3e-5
    result = verlc("translate", "out/recipe.yaml", "--to", "easyr1", "--json", "--", "loss.clip_high=0.25")
    assert {"worker.actor.optim.lr=3e-05", "worker.actor.clip_ratio_high=0.25"} < {*json.loads(result.stdout)["argv"]}


def test_files_are_replaced_only_when_asked_and_an_input_never(verlc):
    write_script(EASYR1)
    Path("out").mkdir()
    Path("out/config.yaml").write_text("mine")
    assert verlc("translate", "job.sh", "--to", "verl", "--out", "out").exit_code == 1
    assert [path.name for path in Path("out").iterdir()] == ["config.yaml"]
    assert verlc("translate", "job.sh", "--to", "verl", "--out", "out", "--overwrite").exit_code == 0
    script = Path("out/run.sh").read_text()
    result = verlc("translate", "out/run.sh", "--to", "easyr1", "--out", "out", "--overwrite")
    assert (result.exit_code, Path("out/run.sh").read_text()) == (2, script)


def test_a_script_saved_on_windows_gives_the_same_words(verlc):
    clean = Path(write_script(EASYR1)).read_bytes()
    expected = report_of(verlc, "--to", "verl")["argv"]
    Path("job.sh").write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    assert report_of(verlc, "--to", "verl")["argv"] == expected


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["gone.sh", "--to", "verl"], 2, "does not exist"),
        (["job.sh", "--to", "verl-9"], 2, "there is no profile"),
        (["job.sh", "--to", "verl", "--out", "job.sh"], 2, "is a file"),
        (["job.sh", "--to", "recipe", "--gpus-per-node", "2"], 2, "does not hold upstream's GPUs"),
        (["job.sh", "--to", "verl", "--", "data.seeed=1"], 1, "data.seeed"),
        (["job.sh", "--to", "verl", "--", "worker.reward.reward_function=null"], 1, "names no reward function"),
    ],
)
def test_bad_input_is_named(verlc, words, status, cause):
    write_script(EASYR1)
    result = verlc("translate", *words)
    assert (result.exit_code, cause in result.stderr) == (status, True), result.output
