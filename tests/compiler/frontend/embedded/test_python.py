import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compiler.frontend.embedded.harness import LAUNCH, cases_in, commands, misplaced, read, written
from tests.compiler.frontend.shell import harness as bash
from verlc.core.errors import InputError
from verlc.frontend.embedded import is_launcher

PRELUDE = 'import itertools, os, shlex, subprocess, sys\nBASE = ["python3", "-m", "verl.trainer.main_ppo"]\n'
CASES = cases_in(Path(__file__).with_name("launchers.txt"))


def launcher(text, *arguments, **options):
    return read("launch.py", PRELUDE + text, *arguments, **options)


@pytest.mark.parametrize(
    ("title", "arguments"),
    [*((title, []) for title in CASES), ("argparse", ["--batch=5", "--lora", "--resume", "x", "--no-kl", "a.z=1"])],
)
def test_against_python(title, arguments, tmp_path, recorded):
    (tmp_path / "launch.py").write_text(PRELUDE + CASES[title].replace("LAUNCH", LAUNCH))
    subprocess.run([sys.executable, "-I", "-S", "launch.py", *arguments], cwd=tmp_path, check=True)
    analysis = launcher(CASES[title], *arguments)
    assert bash.words_of(analysis) == recorded() != []
    assert (misplaced(analysis), analysis.diagnostics) == ([], [])


def test_a_word_spans_its_field_and_knows_where_its_value_is_written():
    analysis = launcher('name = "grpo"\nsubprocess.run([*BASE, f"a.b={name}_{1 + 1}"])')
    (word,) = analysis.launches[0].words
    assert (written(analysis, word.position), word.position[1:3]) == ("a.b={name}_{1 + 1}", (4, 26))
    analysis = launcher('name = "grpo"\nsubprocess.run([*BASE, f"a.b={name}"])')
    assert written(analysis, analysis.launches[0].words[0].assigned_at) == "grpo"


def test_options_that_change_the_command_are_other_paths():
    found = {launch.condition: commands([launch])[0] for launch in launcher(CASES["argparse"]).alternatives}
    assert found["when `--lora` is on"].endswith("a.rank=8")
    assert found["when `resume` is set"].endswith("a.resume=?")
    assert "a.engine=sglang" in found["when `--engine` is `sglang`"]


@pytest.mark.parametrize(
    ("expression", "word"),
    [
        ("f'a.b={load()[0].x + 1}'", "a.b=?"),
        ("f'a.b={os.environ.get(\"X\")}'", "a.b=?"),
        ("f'a.b={len(load()) * 2:d}'", "a.b=?"),
        ("'a.b=' + os.path.basename(load())", "a.b=?"),
        ("f'a.b=x/{load()}'.upper()", "?"),
        ("f'a.b=x_{load()}'.replace('_', '-')", "a.b=x-?"),
        ("f'a.b={[1, load()]}'", "a.b=[1, '?']"),
        ("f'a.b={[x for x in load()]}'", "a.b=?"),
        ("f'a.b={load().get(\"k\", 3)}'", "a.b=?"),
        ("f'a.b={1 / 0}'", "a.b=?"),
        ("f'a.b={9 ** 9 ** 9}{\"x\" * 10**12}{1:99999999999}'", "a.b=???"),
        ("f'a.b={sys.argv[1]}'", "a.b=?"),
        ("*[f'{k}={v}' for k, v in load().items()]", "?=?"),
        ("*load()", "?"),
        ("*sys.argv[1:]", ""),
    ],
)
def test_what_cannot_be_known_is_unknown(expression, word):
    analysis = launcher(f"subprocess.run([*BASE, {expression}])")
    assert (commands(analysis.launches), analysis.diagnostics) == ([word], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            """
@app.function(gpu="H100")
def train(size, *rest):
    subprocess.run([*BASE, f"a.b={size}", *rest])
@app.local_entrypoint()
def main(size: int = 4, model: str = None):
    train.with_options(gpu="A100").remote(size, f"a.c={model}")
""",
            "a.b=4 a.c=?",
        ),
        (
            """
async def submit(size):
    await client().submit_job(entrypoint=f"LAUNCH a.b={size} a.c=$N", runtime_env={"env_vars": {"N": "2"}})
""",
            "a.b=? a.c=2",
        ),
        (
            """
@click.command()
@click.option("-s", "--batch-size", default=8)
def main(batch_size):
    os.system(f"LAUNCH a.b={batch_size}")
main()
""",
            "a.b=8",
        ),
        ("import typer\ndef main(size: int = typer.Option(3)):\n    os.system(f'LAUNCH a.b={size}')", "a.b=3"),
        (
            "class Job:\n    size = 2\n    def command(self):\n        return [*BASE, f'data.b={self.size}']",
            "data.b=2 ?",
        ),
        ("def run(extra=None):\n    subprocess.run(BASE + (extra or []))", "?"),
        ("def run(size=2, *more):\n    subprocess.run([*BASE, f'a.b={size}', *more])", "a.b=2 ?"),
        ("import tools\nwords = ['data.b=1']\ntools.complete(words)\nsubprocess.run(BASE + words)", "data.b=1 ?"),
        ("words = [*BASE, 'a.b=x y']\nlog.info('go', command=' '.join(words))\nsubprocess.run(words)", "a.b=x y"),
        ("jinja2.Template('LAUNCH a.b={{ size }} a.c={seed}\\n')", "a.b=? a.c=?"),
        ("save(f'apiVersion: v1\\nentrypoint: |\\n  LAUNCH a.b={1}\\n')", "a.b=1"),
        ("create(body={'containers': [{'command': [*BASE, 'a.b=1']}]})", "a.b=1 ?"),
        ("sandbox.exec(*BASE, 'a.b=1')", "a.b=1 ?"),
        ("from pathlib import Path\nPath('job.sh').write_text('set -e\\nLAUNCH a.b=1\\n')", "a.b=1"),
        ("from verl.trainer.main_ppo import main\nsys.argv = ['x', 'a.b=1']\nmain()", "a.b=1"),
        ("import runpy\nsys.argv.append('a.b=1')\nrunpy.run_module('verl.trainer.main_ppo')", "a.b=1"),
        (
            "if not os.path.exists('/no/such') or len(sys.argv) < 2:\n    sys.exit(1)\nos.system('LAUNCH a.b=1')",
            "a.b=1",
        ),
        ("while True:\n    if subprocess.run([*BASE, 'a.b=1']).returncode != 0:\n        sleep(1)", "a.b=1"),
        ("def f():\n    f()\nf()\nos.system('LAUNCH a.b=1')", "a.b=1"),
    ],
)
def test_ways_to_start(text, expected):
    analysis = launcher(text)
    assert (commands(analysis.launches), misplaced(analysis), analysis.diagnostics) == ([expected], [], [])


def test_a_key_that_is_unknown_takes_each_entry():
    analysis = launcher("SIZES = {'7b': 1, '32b': 4}\ndef main(size):\n    os.system(f'LAUNCH a.b={SIZES[size]}')")
    assert commands([*analysis.launches, *analysis.alternatives]) == ["a.b=1", "a.b=4"]


def test_a_module_of_the_project_is_followed(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/common.py").write_text("SIZE = 2\ndef words(n):\n    return [f'a.b={n * SIZE}']\n")
    for start in (
        "from jobs.common import words",
        "from jobs import common\nwords = common.words",
        "from .jobs.common import *",
    ):
        analysis = read(tmp_path / "go.py", f"{PRELUDE}{start}\nsubprocess.run(BASE + words(3))", directory=tmp_path)
        assert (commands(analysis.launches), misplaced(analysis)) == (["a.b=6"], [])
        assert analysis.launches[0].words[0].position.file.endswith("common.py")


@pytest.mark.parametrize(
    "command", ["python launch.py -b 3", "python3 -u -m launch -b 3", "python - -b 3 <<'EOF'\nCODE\nEOF"]
)
def test_a_script_that_calls_a_launcher(command, tmp_path):
    (tmp_path / "launch.py").write_text(code := PRELUDE + CASES["argparse"])
    analysis = bash.read(command.replace("CODE", code), directory=tmp_path)
    assert (commands(analysis.launches), misplaced(analysis)) == (["a.b=6 a.name=qwen3-8b a.kl=True a.engine=vllm"], [])


@pytest.mark.parametrize("text", ["if False:\n    os.system('LAUNCH a.b=1')", "os.system('LAUNCH')\n  x = ("])
def test_a_launch_that_is_not_read_is_reported(text):
    analysis = launcher(text)
    assert [(found.code, found.position.line) for found in analysis.diagnostics] == [("unchecked-script", 4)]


def test_a_command_whose_use_is_not_seen_is_reported():
    assert [(found.code, found.position.line) for found in launcher("").diagnostics] == [("unchecked-script", 2)]


def test_nothing_runs_and_growth_is_bounded(tmp_path):
    code = f"open('{tmp_path}/x', 'w').write('x')\nos.system('touch {tmp_path}/y.sh')\nos.mkdir('{tmp_path}/z')"
    assert (launcher(code).launches, os.listdir(tmp_path)) == ([], [])  # noqa: PTH208
    with pytest.raises(InputError, match="limit"):
        launcher("text = 'x'\nfor n in range(99):\n    text += text")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PRELUDE, True),
        ("import os\nos.system('bash run.sh actor_rollout_ref.rollout.n=4')", True),
        (f'"""Run it with\n{LAUNCH} data.seed=1\n"""\nimport subprocess\n# {LAUNCH}', False),
        (f"{PRELUDE}@hydra.main()\ndef main(config): ...", False),
        ("import subprocess\nfrom verl.trainer.main_ppo import run_ppo\nif config.data.seed == 1: ...", False),
    ],
)
def test_which_files_are_launchers(text, expected):
    assert is_launcher(text) == expected
