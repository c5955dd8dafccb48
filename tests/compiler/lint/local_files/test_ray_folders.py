import socket

import pytest

from tests.compiler.lint.local_files.jobs import verdict, write
from verlc.lint.job import load_job

NEW = "verl-0.9.0"
LONG = "/" + "d" * 59
VERL = "python3 -m verl.trainer.main_ppo trainer.save_freq=5"
SUBMIT = "ray job submit --working-dir . \\\n  --"


@pytest.mark.parametrize(("length", "expected"), [(39, []), (40, ["warning"]), (45, ["warning"]), (46, ["error"])])
def test_the_limit_is_that_of_a_unix_socket(length, expected):
    folder = "/" + "d" * (length - 1)
    assert verdict(NEW, before=f"export RAY_TMPDIR={folder}") == [f"{each} socket-path" for each in expected]

    def fits(pid):
        with socket.socket(socket.AF_UNIX) as own, pytest.raises(OSError, match=r"too long|No such file") as error:
            own.bind(f"{folder}/ray/session_2025-01-01_00-00-00_000000_{pid}/sockets/plasma_store")
        return "too long" not in str(error.value)

    assert (fits(4194304), fits(1)) == (not expected, expected != ["error"])


@pytest.mark.parametrize(
    ("before", "words", "fails"),
    [
        (f"export TMPDIR=$SCRATCH{LONG}", "", True),
        (f"export TMPDIR={LONG} RAY_TMPDIR=/tmp", "", False),
        (f"export TMPDIR={LONG} RAY_ADDRESS=auto", "", False),
        (f'ray start --head \\\n  --temp-dir="${{ROOT}}{LONG}"', "", True),
        (f"export TMPDIR={LONG}\nray start --head --temp-dir /tmp/ray", "", False),
        ("", f"+ray_kwargs.ray_init._temp_dir={LONG}", True),
    ],
)
def test_the_folder_is_the_one_that_ray_chooses(before, words, fails):
    assert verdict(NEW, words, before) == ["error socket-path"] * fails


@pytest.mark.parametrize(
    ("profile", "script", "is_moved"),
    [
        (NEW, f"{SUBMIT} {VERL}", True),
        (NEW, f"{SUBMIT} {VERL} trainer.default_local_dir=out", True),
        (NEW, f"{SUBMIT} {VERL} trainer.default_local_dir=/shared/out", False),
        (NEW, f"{SUBMIT} {VERL} trainer.default_local_dir=$ROOT/out", False),
        (NEW, f"{SUBMIT} {VERL} trainer.save_freq=-1", False),
        (NEW, f"ray job submit -- {VERL}", False),
        (NEW, f"ray job submit --runtime-env=moves.yaml -- {VERL}", True),
        (NEW, f"ray job submit --runtime-env=stays.yaml -- {VERL}", False),
        (NEW, f"uv run {VERL}", False),
        ("verl-0.5.0", f"uv run {VERL}", True),
        ("easyr1-0.3.2", f"{SUBMIT} python3 -m verl.trainer.main", True),
        ("easyr1-0.3.2", f"{SUBMIT} python3 -m verl.trainer.main trainer.save_checkpoint_path=/shared", False),
    ],
)
def test_a_working_dir_moves_relative_checkpoints(profile, script, is_moved):
    write("moves.yaml", "working_dir: ./\n")
    write("stays.yaml", "env_vars: {}\n")
    write("run.sh", script + "\n")
    codes = [found.code for found in load_job("run.sh", profile=profile).diagnostics]
    assert codes.count("temporary-checkpoints") == is_moved
