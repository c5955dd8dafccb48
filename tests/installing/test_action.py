"""The GitHub Action, with its steps run in bash as a runner would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.compiler.cli.jobs import write_script
from tests.compiler.tools.scaffold.scripts import shellcheck
from tests.compiler.tools.schemas.test_documents import ROOT, check_jsonschema

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
INSTALL, LINT = ACTION["runs"]["steps"]
DEAD = "custom_reward_function.path=reward.py"


def run_step(step, temporary, **inputs):
    given = {name: entry["default"] for name, entry in ACTION["inputs"].items()} | inputs
    variables = {
        name: given[re.fullmatch(r"\$\{\{ inputs\.(\w+) }}", text)[1]] for name, text in step.get("env", {}).items()
    }
    environment = os.environ | variables | {"RUNNER_TEMP": str(temporary), "GITHUB_ACTION_PATH": str(ROOT)}
    (script := temporary / "step.sh").write_text(step["run"])
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def lint(verlc, tmp_path_factory):
    """The second step, with this environment in place of the one that the first makes."""
    temporary = tmp_path_factory.mktemp("runner temp")
    (temporary / "verlc").symlink_to(Path(sys.executable).parents[1])
    return lambda **inputs: run_step(LINT, temporary, **inputs)


def test_it_is_a_sound_action(tmp_path):
    done = check_jsonschema("--builtin-schema", "vendor.github-actions", ROOT / "action.yml")
    assert done.returncode == 0, done.stdout
    for step in (INSTALL, LINT):
        assert "${{" not in step["run"]
        (tmp_path / "step.sh").write_text(f"#!/bin/bash\n{step['run']}")
        assert shellcheck(tmp_path / "step.sh") == ""


def test_it_annotates_a_repository(lint):
    write_script(name="good.sh")
    assert (lint().returncode, lint(paths="").stdout) == (0, "")
    write_script("trainer.nnode=2", name="jobs/bad.sh")
    done = lint(paths="")
    assert done.returncode == 1
    assert done.stdout.startswith("::error title=verlc (unknown-key),file=jobs/bad.sh,line=7,")


def test_paths_are_lines_and_never_code(lint):
    names = ["a b.sh", "-dash.sh", "$(touch ran);*.sh"]
    for name in [*names, "left-out.sh"]:
        write_script("trainer.nnode=2", name=name)
    done = lint(paths="\r\n".join(["", *names, ""]))
    assert sorted(re.findall(r"file=([^,]*)", done.stdout)) == sorted(names)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("inputs", "status", "annotations"),
    [
        ({}, 0, 1),
        ({"strict": "true"}, 1, 1),
        ({"strict": "yes"}, 2, 1),
        ({"ignore": "unknown-key, dead-key"}, 0, 0),
        ({"select": "batch-size"}, 0, 0),
        ({"profile": "verl-0.5.0", "select": "dead-key"}, 0, 0),
        ({"profile": "verl; touch ran"}, 2, 0),
    ],
)
def test_each_input_has_its_effect(lint, inputs, status, annotations):
    write_script(DEAD)
    done = lint(**{"profile": "verl-0.9.0", **inputs})
    assert (done.returncode, len(done.stdout.splitlines())) == (status, annotations), done.stdout + done.stderr
    assert not Path("ran").exists()


@pytest.mark.slow
def test_it_installs_from_its_own_checkout(verlc, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("runner temp")
    for module in ("venv", "pip", "logging"):
        Path(f"{module}.py").write_text("raise SystemExit('the repository was run')")
    installed = run_step(INSTALL, temporary)
    assert installed.returncode == 0, installed.stderr
    write_script("trainer.nnode=2")
    assert run_step(LINT, temporary).stdout.startswith("::error title=verlc (unknown-key),file=run.sh,")
    program = temporary / "verlc/bin/verlc"
    for name, file in (("recipe", "recipe"), ("easyr1-0.3.2", "profiles/easyr1-0.3.2")):
        assert subprocess.check_output([program, "schema", name]) == (ROOT / f"schemas/{file}.schema.json").read_bytes()
