"""No secret gets from a reward into what a run prints or stores."""

import os
import subprocess
import sys
from pathlib import Path

from verlc.core.redaction import redact, remember
from verlc_runtime.failures import LONGEST_CAUSE, cause

LEAKING = """
import atexit, os, subprocess, urllib.parse
def f(solution_str, password, headers, **rest):
    told = f"{urllib.parse.quote_plus(password)} {headers['Authorization'].split()[1]} {os.environ['JUDGE_TOKEN']}"
    print("python says", told)
    atexit.register(print, "at exit", told)
    subprocess.run(["echo", "a child says", told])
    if os.path.exists("runs/r/checkpoints"):
        raise RuntimeError(f"401: {told} https://judge.invalid/?key={'FAKE4aB3dE5fG7hI9'}")
    return {"score": len(solution_str), "said": told}
"""


def test_a_reward_that_tells_all(workspace, verlc):
    Path("leak.py").write_text(LEAKING)
    settings = [
        "--set=reward.function=leak.py:f",
        "--set=reward.kwargs={password: 'FAKE one/two', headers: {Authorization: Basic FAKE2dXNlcg==}}",
        "--set=checkpoints.every=1",
        "--set=logging.to=[file]",
    ]
    command = [sys.executable, "-m", "verlc", "train", "recipe.yaml", "--run-id=r", "--json", *settings]
    environment = {**os.environ, "JUDGE_TOKEN": "FAKE3aB3dE5fG7hI9"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert all(text in done.stderr for text in ("python says", "a child says", "at exit", "RuntimeError: 401")), (
        done.stderr
    )
    assert "FAKE" not in done.stdout + done.stderr
    assert verlc("report", "r").exit_code == 0
    assert verlc("export-verl", "--run", "r", "--out", "runs/bundle").exit_code == 0
    leaks = [file.name for file in Path("runs").rglob("*.*") if b"FAKE" in file.read_bytes() and file.name != "leak.py"]
    assert not leaks


def test_a_long_message_is_not_cut_inside_a_secret():
    remember({"made-up-pass-phrase": "PHRASE"})
    assert "made-up" not in cause(RuntimeError("x " * (LONGEST_CAUSE // 2 - 5) + "made-up-pass-phrase"))


def test_a_key_that_enters_the_environment_later_is_known(monkeypatch):
    redact("")
    monkeypatch.setenv("LATE_API_KEY", "loaded-by-dotenv")
    assert redact("refused: loaded-by-dotenv") == "refused: __UNKNOWN_LATE_API_KEY__"


def test_a_folder_with_a_random_name_is_no_secret(monkeypatch, tmp_path):
    (folder := tmp_path / "3f2a9c41d07be655").mkdir()
    monkeypatch.setenv("PWD", str(folder))
    assert redact(f"{folder}/model") == f"{folder}/model"
