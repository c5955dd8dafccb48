import pytest

from tests.compiler.frontend.shell.harness import words_of
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.frontend.launch import Environment
from verlc.frontend.shell import read_task

LAUNCH = "python3 -m verl.trainer.main_ppo"
TASK = f"""\
workdir: src
envs:
  SIZE: 8
  MODEL:
secrets:
  TOKEN: s3cret
run: |  # on each node
  set -u
  if [ "$SKYPILOT_NODE_RANK" == 0 ]; then
    {LAUNCH} a.b=$SIZE \\
       c.d=$MODEL e.f=${{SKYPILOT_NUM_NODES:-1}} g.h=$TOKEN
  fi
"""


def task(text, variables=(), complete=False):
    return read_task(Source("sky.yaml", text), (), Environment(dict(variables), complete), "/work")


@pytest.mark.parametrize("text", [TASK, "\ufeff" + TASK.replace("\n", "\r\n"), f"{TASK}---\nname: later\n"])
def test_a_task(text):
    analysis = task(text)
    (launch,) = analysis.launches
    words = [analysis.unknowns.restore(word.text) for word in launch.words]
    assert words == ["a.b=8", "c.d=${MODEL}", "e.f=${SKYPILOT_NUM_NODES}", "g.h=${TOKEN}"]
    assert [word.position[1:] for word in launch.words[:2]] == [(10, 38, 9), (11, 8, 10)]
    assert (launch.words[0].assigned_at[1:3], launch.directory, analysis.diagnostics) == ((3, 9), "/work/src", [])


def test_given_variables_win_and_inherited_ones_only_fill_in():
    variables = {"SIZE": "2", "MODEL": "m"}
    assert words_of(task(TASK, variables))[0][:2] == ["a.b=2", "c.d=m"]
    assert words_of(task(TASK, variables, complete=True))[0][:2] == ["a.b=8", "c.d=m"]


@pytest.mark.parametrize("run", [f">-\n  {LAUNCH}\n  a.b=1", f"{LAUNCH}\n  a.b=1", f'"{LAUNCH}\n  a.b=1"'])
def test_other_styles_of_scalar(run):
    text = f"run: {run}"
    assert task(text).launches[0].words[0].position[1:] == (text.count("\n") + 1, 3, 5)


def test_a_fault_points_into_the_file():
    (fault,) = task(f"name: x\nrun: |\n  {LAUNCH} a.b=1 \\\n\n    c.d=2\n").diagnostics
    assert (fault.code, fault.position.line) == ("broken-continuation", 4)


@pytest.mark.parametrize("text", ["trainer:\n  run: x", "run:\n  timeout: 5", "run: first\ntrainer: {}", "run: [a"])
def test_other_yaml_is_no_task(text):
    assert task(text) is None


def test_a_broken_task_is_refused():
    with pytest.raises(InputError, match="not valid YAML on line 3"):
        task("run: |\n  echo\n]")
