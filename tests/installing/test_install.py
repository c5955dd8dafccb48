"""The base install, used from an empty folder with nothing of the checkout in sight."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT


def run(*command, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that both are shown to be whole."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def check_base_install(python, requirement, tmp_path):
    run(python, "-m", "venv", tmp_path / "venv")
    installed_python, verlc = tmp_path / "venv/bin/python", tmp_path / "venv/bin/verlc"
    run(installed_python, "-m", "pip", "install", "--quiet", requirement)
    assert "torch" not in run(installed_python, "-m", "pip", "freeze").stdout
    work = tmp_path / "work"
    work.mkdir()
    shutil.copy(ROOT / "examples/addition.sh", work)

    def ask(*words, status=0):
        return json.loads(run(verlc, words[0], "--json", *words[1:], cwd=work, status=status).stdout)

    assert "import" in run(verlc, "--help", cwd=work).stdout
    assert ask("lint", "addition.sh")["diagnostics"] == []
    (typo,) = ask("lint", "addition.sh", "--", "trainer.nnode=2", status=1)["diagnostics"]
    assert "trainer.nnodes" in typo["help"]
    assert ask("resolve", "--profile", "easyr1")["launches"][0]["config"]["worker.rollout.n"] == 1
    assert ask("import", "--example", "grpo", "--out", "grpo.yaml")["status"] == "ready"
    ask("validate", "grpo.yaml")
    ask("doctor")
    assert ask("explain", "dead-key")["severity"] == "warning"
    assert run(verlc, "skill", "install", "skills", cwd=work).stdout == "wrote 4 files to skills/verlc\n"

    run(verlc, "data", "sample", "--reward-profile", "target-length", "--rows", "8", "--out", "rows.jsonl", cwd=work)
    local_rows = ("--set", "data.train=[rows.jsonl]")
    assert ask("train", "grpo.yaml", "--dry-run", *local_rows)["trajectories"] == 8
    assert "[train]" in ask("train", "grpo.yaml", *local_rows, status=1)["error"]["help"]


def test_the_wheel_works_without_torch(wheel, tmp_path):
    check_base_install(sys.executable, wheel, tmp_path)


@pytest.mark.slow
def test_a_git_url_installs(tmp_path):
    check_base_install(sys.executable, f"git+{ROOT.as_uri()}", tmp_path)


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    return next(filter(None, candidates), None)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_each_supported_python(version, wheel, tmp_path):
    check_base_install(find_python(version) or pytest.skip(f"Python {version} is not installed"), wheel, tmp_path)
    run(tmp_path / "venv/bin/python", "-m", "pip", "install", "--quiet", f"{wheel}[lsp]")
    run(tmp_path / "venv/bin/python", "-c", "import verlc.lsp.server", cwd=tmp_path)
