"""What an earlier verlc stored still works. Commit 0f5e09b wrote earlier_project/, whose run failed on its reward."""

import json
import shutil
from pathlib import Path

from safetensors.torch import load_file

RUN = "kept/first"


def test_an_earlier_run_opens_exports_and_resumes(verlc, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("earlier_project"), tmp_path / "project"))
    shown = verlc("inspect", RUN, "--verify", "--json").stdout
    assert (json.loads(shown)["status"], "FAKE18" in shown) == ("failed", False)
    assert verlc("report", RUN).exit_code == 0
    Path("reward.py").write_text("def compute_score(solution_str, **rest):\n    return len(solution_str)\n")
    assert verlc("export-verl", "--run", RUN, "--out", "bundle").exit_code == 0
    assert verlc("export-adapter", "--run", RUN, "--out", "adapter").exit_code == 0
    state = load_file(f"{RUN}/checkpoints/step-000001/state/actor/rank-00000.safetensors")
    for name, weight in load_file("adapter/adapter_model.safetensors").items():
        assert weight.equal(state["weight/" + name.replace(".weight", ".default.weight")])

    resumed = verlc("train", "--resume", RUN, "--json")
    assert f"resuming from {RUN}/checkpoints/step-000001" in resumed.stderr
    assert json.loads(resumed.stdout)["iterations"] == 3
    # That version recorded the reward's key with the failure.
    assert not [file for file in Path().rglob("*.*") if b"FAKE18" in file.read_bytes()]
