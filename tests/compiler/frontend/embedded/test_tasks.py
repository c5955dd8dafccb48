from pathlib import Path

import pytest

from tests.compiler.frontend.embedded.harness import LAUNCH, cases_in, commands, misplaced, read
from tests.compiler.frontend.shell.harness import words_of
from verlc.core.errors import InputError
from verlc.frontend.embedded import is_task

CASES = cases_in(Path(__file__).with_name("schedulers.txt"))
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
    return read("sky.yaml", text, variables=variables, complete=complete)


@pytest.mark.parametrize("title", CASES)
def test_schedulers(title):
    text = CASES[title].replace("LAUNCH", LAUNCH)
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        analysis = task(saved)
        assert is_task(saved)
        assert commands(analysis.launches) == [title.partition(" | ")[0]]
        assert (misplaced(analysis), analysis.diagnostics) == ([], [])


@pytest.mark.parametrize("rest", ["args: [trainer.nnodes=1]\n\n", "command: LAUNCH\n x: [\n"])
def test_a_launch_that_is_not_read_is_reported(rest):
    assert [found.code for found in task(f"apiVersion: v1\n{rest}").diagnostics] == ["unchecked-script"]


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


@pytest.mark.parametrize(
    "text", ["trainer:\n  run: x", "run:\n  timeout: 5", "run: first\ntrainer: {}", "data:\n  script: x.sh"]
)
def test_other_yaml_is_no_task(text):
    assert not is_task(text)


def test_a_broken_task_is_refused():
    with pytest.raises(InputError, match="not valid YAML on line 3"):
        task("run: |\n  echo\n]")
