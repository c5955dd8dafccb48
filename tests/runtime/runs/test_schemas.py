"""What one tiny run and its exports store, against the schemas."""

import json
from pathlib import Path

from tests.compiler.tools.schemas.documents import check_document
from tests.runtime.exporting import PPO
from tests.runtime.tiny import save_tiny
from tests.runtime.workspace import Workspace
from verlc_runtime.runs.records import LOGS


def test_a_run_and_its_exports(verlc, tmp_path):
    run = Workspace(tmp_path, save_tiny(tmp_path / "tiny")).train(*PPO, "validation={data: [rows.jsonl]}")
    for log in (record.file.removesuffix(".jsonl") for record in LOGS):
        assert run.log(log)
        for line in run.log(log):
            check_document(f"run-{log}", line)
    for words in (
        ["inspect", run.folder, "--trajectory", "best"],
        ["report", run.folder],
        ["export-adapter", "--run", run.folder, "--out", "weights", "--merge"],
        ["export-verl", "--run", run.folder, "--out", "bundle", "--merge"],
        ["bridge", "doctor", "bundle"],
        ["data", "check", "recipe.yaml", "--response", "a"],
    ):
        result = verlc(*words, "--json")
        # The libraries draw their own progress bars unless they are told not to.
        assert (result.exit_code, result.stderr) == (0, "")
    for name, path in {
        "run-manifest": run.folder / "manifest.json",
        "checkpoint-manifest": run.final / "checkpoint.json",
        "checkpoint-position": run.final / "position.json",
        "export-manifest": "weights/verlc-export.json",
        "bundle-manifest": "bundle/provenance/bundle.json",
        "bundle-fields": "bundle/recipe/fields.json",
    }.items():
        check_document(name, json.loads(Path(path).read_text()))
