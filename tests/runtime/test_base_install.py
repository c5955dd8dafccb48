"""What works without the `train` extra, and what `doctor` says about it."""

import json
import subprocess
import sys
from importlib import metadata

import torch

from verlc_runtime.installation import TRAIN_EXTRA

WITHOUT_THE_EXTRA = f"""
import sys
sys.modules.update(dict.fromkeys({[*TRAIN_EXTRA, "numpy", "huggingface_hub"]}))
import verlc_runtime.rewards.addition, verlc_runtime.rewards.target_length
from verlc.cli.main import main
main()
"""


def base(*words, exit_code=0):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, *map(str, words), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == exit_code, result.stderr
    return json.loads(result.stdout)


def test_sampling_planning_and_inspecting_need_no_extra(workspace, verlc, finished_run):
    assert base("data", "sample", "--rows", 9, "--out", "nine.jsonl")["rows"] == 9
    assert base("train", "recipe.yaml", "--dry-run", "--set", "data.train=nine.jsonl")["trajectories"] == 27
    verlc("data", "sample", "--out", "rows.parquet")
    assert base("train", "recipe.yaml", "--dry-run", "--set", "data.train=rows.parquet")["trajectories"] is None
    assert base("inspect", finished_run.folder)["trajectories"] == 18


def test_what_needs_the_extra_says_so(workspace):
    for words, package in [(["train", "recipe.yaml"], "torch"), (["data", "sample", "--out", "d.parquet"], "pyarrow")]:
        error = base(*words, exit_code=1)["error"]
        assert f"needs {package}" in error["message"]
        assert "`train` extra" in error["help"]


def test_doctor_on_the_base_install():
    report = base("doctor")
    assert report["packages"]["torch"] is None
    assert [name for name, capability in report["capabilities"].items() if capability["available"]] == ["check"]
    assert ".[train]" in report["capabilities"]["train"]["help"]


def test_doctor_with_the_extra(verlc):
    capabilities = json.loads(verlc("doctor", "--json").stdout)["capabilities"]
    assert capabilities["train"]["available"]
    assert capabilities["train_cuda"]["available"] == torch.cuda.is_available()
    assert "yes  train on the CPU" in verlc("doctor").stdout


def test_a_package_that_is_too_old_is_named(workspace, verlc, monkeypatch):
    monkeypatch.setitem(TRAIN_EXTRA, "transformers", "99.1")
    assert "no   train on the CPU: needs transformers 99.1 or newer" in verlc("doctor").stdout
    assert "needs transformers 99.1 or newer" in workspace.refusal()


def test_the_minimum_versions_are_those_of_the_extra():
    declared = {requirement.partition(";")[0].strip() for requirement in metadata.requires("verlc")}
    assert {f"{name}>={minimum}" for name, minimum in TRAIN_EXTRA.items()} <= declared
