"""`verlc command --launcher`."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, write_script
from tests.compiler.tools.plan.releases import RELEASES
from tests.compiler.tools.scaffold.scripts import calls_of, shellcheck

LAUNCHERS = ["ray-job", "slurm"]
SLURM = {"SLURM_JOB_NODELIST": "one,two,three", "SLURM_CPUS_ON_NODE": "64"}
SECRET = "hf_" + "aB3dE6gH9j" * 4
TRAINER = ["-m", "verl.trainer.main_ppo", *VERL_WORDS]


def launched(verlc, launcher, *words, before="", options=()):
    result = verlc(
        "command", write_script(*words, before=before), "--profile", "verl", "--launcher", launcher, *options
    )
    assert result.exit_code == 0, result.stderr
    Path("launch.sh").write_text(result.stdout)
    return result.stdout


def test_ray_gets_the_command_and_the_scripts_variables(verlc):
    launched(verlc, "ray-job", before="export NCCL_DEBUG='a \"b\"' RAY_ADDRESS=http://head:8265")
    (call,) = calls_of("launch.sh", "trainer.nnodes=2")
    cut = call["words"].index("--")
    assert call["words"][:4] == ["job", "submit", "--address", "http://head:8265"]
    assert call["words"][cut + 1 :] == ["python3", *TRAINER, "trainer.nnodes=2"]
    assert json.loads(call["file"]) == {"env_vars": {"NCCL_DEBUG": 'a "b"'}}


def test_slurm_starts_ray_on_every_node_and_then_the_job(verlc):
    words = ["trainer.nnodes=3", "trainer.n_gpus_per_node=4", "data.train_batch_size=768"]
    words += ["actor_rollout_ref.actor.ppo_mini_batch_size=96", "trainer.experiment_name=first"]
    script = launched(verlc, "slurm", *words, before="export NCCL_DEBUG=WARN")
    for option in ("--nodes=3", "--gpus-per-node=4", "--job-name=first", "--mem=0"):
        assert f"#SBATCH {option}" in script.splitlines()
    head, *workers, job = calls_of("launch.sh", **SLURM)
    assert {"--nodelist=one", "--head", "--num-gpus=4"} <= set(head["words"])
    assert sorted(
        word for each in workers for word in each["words"] if "--nodelist" in word or "--address" in word
    ) == [
        *["--address=one:6379"] * 2,
        "--nodelist=three",
        "--nodelist=two",
    ]
    assert job["words"] == [*TRAINER, *words]
    assert (job["variables"]["RAY_ADDRESS"], head["variables"]["NCCL_DEBUG"]) == ("one:6379", "WARN")


def test_each_slurm_job_has_one_token_of_its_own_unless_it_is_given_one(verlc):
    def tokens(**given):
        return {call["variables"].get("RAY_AUTH_TOKEN") for call in calls_of("launch.sh", **SLURM, **given)}

    launched(verlc, "slurm", "trainer.nnodes=2")
    (first,), (second,) = tokens(), tokens()
    assert (len(first), first == second) == (64, False)
    assert (tokens(RAY_AUTH_TOKEN="mine"), tokens(RAY_AUTH_TOKEN_PATH="/mine")) == ({"mine"}, {None})


@pytest.mark.slow
def test_slurm_gives_up_on_a_node_that_never_joins(verlc):
    launched(verlc, "slurm", "trainer.nnodes=2")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        calls_of("launch.sh", **{**SLURM, "SLURM_JOB_NODELIST": "one"})
    assert b"did not start on 2" in failure.value.stderr


def test_slurm_stops_waiting_when_ray_fails(verlc):
    script = launched(verlc, "slurm", "trainer.nnodes=2")
    Path("launch.sh").write_text(script.replace("set -eo", "srun() { return 1; }; sleep() { echo waited; }; set -eo"))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        calls_of("launch.sh", **SLURM)
    assert (b"did not start on 1" in failure.value.stderr, failure.value.stdout.count(b"waited") < 10) == (True, True)


def test_a_reward_models_own_pool_gets_nodes(verlc):
    words = ["enable=true", "enable_resource_pool=true", "nnodes=2", "model_path=org/judge", "rollout.name=vllm"]
    words = [*(f"reward.reward_model.{word}" for word in words), "reward.custom_reward_function.path=/cluster/ask.py"]
    assert "#SBATCH --nodes=3\n" in launched(verlc, "slurm", *words)


def test_slurm_needs_the_number_of_nodes(verlc):
    refused = verlc("command", write_script("trainer.nnodes=$NODES"), "--launcher", "slurm")
    assert (refused.exit_code, refused.stdout, "--env" in refused.stderr) == (1, "", True)
    assert "--nodes=2\n" in launched(verlc, "slurm", "trainer.nnodes=$NODES", options=["--env", "NODES=2"])


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_text_unknowns_and_secrets(verlc, launcher):
    name = "\"trainer.experiment_name='\\$(touch hacked) \\`x\\`'\""
    before = f"export HF_TOKEN={SECRET} STAMP=$(date +%s) PYTHONPATH=$PYTHONPATH:/code; mkdir -p sub; cd /tmp"
    script = launched(verlc, launcher, name, "data.train_files=$data_dir/train.parquet", "$EXTRA", before=before)
    assert SECRET not in script
    assert "\ncd /tmp\n" in script
    Path("launch.sh").write_text(script.replace("cd /tmp", "cd ."))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        calls_of("launch.sh", **SLURM)
    assert b"HF_TOKEN" in failure.value.stderr

    call = calls_of("launch.sh", **SLURM, HF_TOKEN="given", data_dir="/d", EXTRA="a.b=1 c.d=2")[-1]
    expected = ["trainer.experiment_name='$(touch hacked) `x`'", "data.train_files=/d/train.parquet", "a.b=1", "c.d=2"]
    assert (call["words"][-4:], call["variables"]["HF_TOKEN"]) == (expected, "given")
    assert not Path("hacked").exists()
    assert shellcheck("launch.sh") == ""


@pytest.mark.parametrize("profile", RELEASES)
def test_a_launched_starter_is_clean_and_the_same_job(verlc, profile):
    def config(script):
        # Ray's job names the same checkpoint folder by its absolute path.
        resolved = verlc("resolve", "--json", "--profile", profile, script).stdout.replace(f"{Path.cwd()}/", "")
        return json.loads(resolved)["launches"][0]["config"]

    verlc("init", "--profile", profile, "--nodes", "2", "--logger", "wandb", "--out", "run.sh")
    for launcher in LAUNCHERS:
        answer = json.loads(verlc("command", "run.sh", "--launcher", launcher, "--json").stdout)
        Path(f"{launcher}.sh").write_text(answer["script"])
        linted = verlc("lint", "--strict", "--profile", profile, f"{launcher}.sh")
        assert linted.exit_code == 0, linted.stdout
        assert config(f"{launcher}.sh") == config("run.sh")
    assert shellcheck(*(f"{launcher}.sh" for launcher in LAUNCHERS)) == ""


def test_a_job_with_errors_gets_no_script(verlc):
    result = verlc("command", write_script("trainer.nnode=2"), "--profile", "verl", "--launcher", "ray-job")
    assert (result.exit_code, result.stdout) == (1, "")
