import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from verlc.frontend.discover import inputs_in

LAUNCH = "python3 -m verl.trainer.main_ppo data.train_batch_size=8\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def found(folder):
    return {str(Path(path).relative_to(folder)) for path in inputs_in(str(folder))}


WANTED = {
    "run.sh": LAUNCH,
    "windows.sh": LAUNCH.encode("utf-16"),
    "bin/go": f"#!/usr/bin/env bash\nexec {LAUNCH}",
    "bin/qwen2.5-7b": f"set -x\n{LAUNCH}",
    "job.pbs": f"\ufeffA=1 {LAUNCH}",
    "own.sh": "python -m lab.main lr=1",
    "outer.sh": "./middle.sh",
    "middle.sh": "bash run.sh",
    "remote.sh": "bash /cluster/train_7b.sh",
    "every.sh": 'for job in jobs/*; do bash "$job"; done',
    "sky.yaml": f"resources: {{}}\nrun: |\n  {LAUNCH}",
    "config/full.yaml": "actor_rollout_ref:\n  rollout: {n: 4}\n",
    "config/child.yml": "defaults:\n  - ppo_trainer\n  - _self_\n",
    "config/easy.yaml": "data: {}\r\nworker:\r\n  actor: {}\r\n",
    "docker/Dockerfile.train": f"FROM python\nCMD {LAUNCH}",
    "Makefile": f"train:\n\t{LAUNCH}",
    "launch.py": f"import os\nos.system({LAUNCH!r})",
    "ray-job.yaml": f"apiVersion: ray.io/v1\nspec:\n  entrypoint: {LAUNCH}",
    ".github/workflows/train.yml": f"jobs:\n  a:\n    steps:\n      - run: {LAUNCH}",
    "verl/examples/run.sh": LAUNCH,
    "verl/verl/experimental/run.sh": LAUNCH,
}
UNWANTED = {
    "install.sh": "pip install -e .\nbash tools.sh",
    "tools/nccl/slurm/submit.sh": "sbatch $1",
    "README.md": LAUNCH,
    "Dockerfile": "FROM python\nRUN pip install verl\n",
    "test_launch.py": f"import os\nos.system({LAUNCH!r})",
    "reward.py": "from verl.trainer.main_ppo import run_ppo\n",
    ".github/workflows/ci.yml": "jobs:\n  a:\n    steps:\n      - run: bash train.sh\n",
    "NOTES": "we ran verl.trainer.main_ppo",
    "tool": f"#!/usr/bin/python3\n{LAUNCH}",
    "weights": b"\0" + LAUNCH.encode(),
    "compose.yaml": "worker:\n  image: x\n",
    "serve.yaml": "run: |\n  vllm serve\n",
    "config/actor/small.yaml": "ppo_mini_batch_size: 4\n",
    "config/experiment/a.yaml": "# @package _global_\nactor_rollout_ref: {}\n",
    "verl/verl/__init__.py": "",
    "verl/verl/trainer/config/ppo_trainer.yaml": "actor_rollout_ref: {}\n",
    ".cache/run.sh": LAUNCH,
    "py311/pyvenv.cfg": "",
    "py311/bin/run.sh": LAUNCH,
}


def test_what_is_found(tmp_path):
    write(tmp_path, WANTED | UNWANTED)
    assert found(tmp_path) == set(WANTED)


def test_a_choice_of_files_is_narrowed_to_what_a_search_finds(tmp_path):
    write(tmp_path, WANTED | UNWANTED)
    names = ["launch.py", "config/full.yaml", "outer.sh", "README.md", "py311/bin/run.sh", "gone.sh"]
    chosen = inputs_in(str(tmp_path), [str(tmp_path / name) for name in names])
    assert set(chosen) == {str(tmp_path / name) for name in names[:3]}


def test_links_pipes_and_unreadable_files(tmp_path, monkeypatch):
    write(tmp_path, {"a/run.sh": LAUNCH, "locked.sh": "", "locked.yaml": ""})
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "loop.sh").symlink_to("loop.sh")
    (tmp_path / "linked.sh").symlink_to("a/run.sh")
    os.mkfifo(tmp_path / "pipe.sh")
    os.mkfifo(tmp_path / ".gitignore")
    real_open = Path.open

    # Permissions do not bind root, who often runs the tests.
    def guarded_open(path, *arguments):
        if path.stem == "locked":
            raise PermissionError
        return real_open(path, *arguments)

    monkeypatch.setattr(Path, "open", guarded_open)
    assert found(tmp_path) == {"a/run.sh", "linked.sh", "locked.sh"}


def test_a_folder_that_is_named_is_searched_although_it_is_ignored(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "out/\nold.sh", "out/run.sh": LAUNCH, "out/old.sh": LAUNCH})
    assert (found(tmp_path), found(tmp_path / "out")) == (set(), {"run.sh"})


PATTERNS = (
    *("*", "*/", "*.sh", "a", "a/", "/a", "b/", "a/b", "a/*", "a/**", "**/b", "a/**/x.sh", "**", "b/**/", "/*"),
    *("x.sh", "/x.sh", "x.sh/", "?.sh", "[xz].sh", "[!x].sh", "y.sh  ", "# x.sh", "b/*.sh", "x.sh\r", "[", "x.sh\\"),
)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_ignoring_agrees_with_git(tmp_path):
    def git(*arguments, folder=tmp_path):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=folder, env=environment, text=True)

    git("init", "-q")
    folders = ("", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/")
    write(tmp_path, {f"{folder}{name}.sh": LAUNCH for folder in folders for name in "xy"})
    chance = random.Random(0)
    git("add", "a/b/y.sh", "b/x.sh")
    for _ in range(150):
        rules = {
            name: "".join(chance.choice(("", "!")) + chance.choice(PATTERNS) + "\n" for _ in range(chance.randrange(4)))
            for name in (".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore")
        }
        write(tmp_path, rules)
        kept = {
            name
            for name in git("ls-files", "--cached", "--others", "--exclude-standard").split()
            if name.endswith(".sh")
        }
        assert found(tmp_path) == kept, rules
        if (below := {name[2:] for name in kept if name.startswith("a/")}) != {"b/y.sh"}:
            assert found(tmp_path / "a") == below, rules
