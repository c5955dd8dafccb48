"""A translation names no folder of the machine that made it, and so works in a copy of the project."""

import json
import os
import runpy
import shutil
from pathlib import Path

import pytest

from tests.compiler.tools.translate.test_command import launched_words, write_script
from tests.compiler.upstream.lower.jobs import EASYR1, VERL, write_inputs
from verlc.lint.job import load_job


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (folder := tmp_path / "home/my projét").mkdir(parents=True)
    monkeypatch.chdir(folder)
    write_inputs(folder)
    Path("model").mkdir()
    Path("reward.py").write_text("def compute_score(**keywords):\n    return 0.25\n")
    return folder


@pytest.mark.parametrize("out", [[], ["--out", "jobs/new"], ["--out", "../new"], ["--json"]])
@pytest.mark.parametrize(("source", "target"), [(VERL, "easyr1"), (EASYR1, "verl"), (VERL, "verl"), (VERL, "recipe")])
def test_no_output_names_this_machine_and_the_job_is_the_same(verlc, project, tmp_path, source, target, out):
    model = "M.path" if source == VERL else "M.model_path"
    write_script(source, f"{model}=\"'$PWD/model'\" data.val_files=\"'~/held.jsonl'\"")
    result = verlc("translate", "job.sh", "--to", target, *out)
    written = [path.read_text() for path in Path(out[1]).iterdir()] if out[1:] else []
    assert (result.exit_code, [text for text in (result.stdout, *written) if tmp_path.name in text]) == (0, [])
    if out[1:] and target != "recipe":
        found = json.loads(verlc("diff", "--json", "job.sh", f"{out[1]}/run.sh").stdout)
        paths = {"model.path", "data.train", "validation.data", "reward.function"}
        assert not paths & {each["key"] for each in (*found["learned"], *found["surroundings"])}


def test_a_moved_project_finds_its_own_files(verlc, project, tmp_path, monkeypatch):
    odd = "rows $(touch hit).jsonl"
    shutil.copy("train.jsonl", odd)
    write_script(VERL, "M.path=model")
    verlc("translate", "job.sh", "--to", "verl", "--out", "same", "--", f"data.train_files=[train.jsonl,'{odd}']")
    verlc("translate", "job.sh", "--to", "easyr1", "--out", "other")
    moved = project.rename(tmp_path / "elsewhere (2)")
    monkeypatch.chdir(tmp_path)
    config = load_job(None, launched_words(moved / "same/run.sh"), profile="verl").only_config()
    names = [config.get("actor_rollout_ref.model.path"), *config.get("data.train_files")]
    assert list(map(os.path.normpath, names)) == [str(moved / name) for name in ("model", "train.jsonl", odd)]
    assert not list(tmp_path.rglob("hit"))
    row = {"response": "", "ground_truth": json.dumps({"data_source": "", "ground_truth": "", "extra_info": {}})}
    assert runpy.run_path(moved / "other/reward_adapter.py")["for_easyr1"]([row])[0]["overall"] == 0.25


def test_a_path_that_the_user_spelled_out_stays(verlc, project, tmp_path):
    write_script(VERL, "M.path=$ROOT/model", f"ROOT=${{ROOT:-{tmp_path}}}\n")
    assert f"model.path={tmp_path}/model" in verlc("translate", "job.sh", "--to", "verl").stdout
