import os
import subprocess
import sys

import pytest

from tests.compiler.frontend.shell.harness import BASH, read, words_of

LAUNCH = "python3 -m verl.trainer.main_ppo"
STUBS = {
    "python3": r"""shift 2; printf '%s\0' "$@" >> "$RECORD"; echo >> "$RECORD" """,
    "sbatch": 'while [[ $1 == -* ]]; do shift; done; exec bash "$@"',
    # Before 2.56, Ray joins the words with this function and gives the result to `sh`.
    "ray": f"""exec {sys.executable} -c 'import subprocess as s, sys; s.run(s.list2cmdline(sys.argv[4:]), shell=True)' "$@" """,  # noqa: E501
}
FILES = {
    "lib/common.sh": 'OPTIONS=(a.b=1 "c.d=x y")',
    "lib/inner.sh": f'. "$(dirname "$0")/common.sh"\n{LAUNCH} "${{OPTIONS[@]}}" n=${{N:-0}} "$@"',
    "lib/bare": f'{LAUNCH} "$@"',
}


@pytest.fixture
def project(tmp_path):
    for name, text in (FILES | {f"stubs/{name}": f"#!{BASH}\n{text}" for name, text in STUBS.items()}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / ".git").mkdir()
    return tmp_path


def really_launched(script, folder):
    (folder / "run.sh").write_text(script)
    (record := folder / "record").touch()
    environment = {"PATH": f"{folder}/stubs:{os.environ['PATH']}", "RECORD": str(record)}
    subprocess.run([BASH, "run.sh"], cwd=folder, env=environment, capture_output=True, timeout=60)
    return [line.split("\0")[:-1] for line in record.read_text().splitlines()]


@pytest.mark.parametrize(
    "script",
    [
        f"{LAUNCH} \\\n a.b=1 \\",
        f"{LAUNCH} \\\n a.b=1 \\\n",
        f"{LAUNCH} a.b=1 2>&1 | tee log; nohup env N=2 {LAUNCH} a.b=2 & wait",
        "N=3 bash lib/inner.sh e.f='1 2'",
        "export N=4; cd lib && ./inner.sh; N=5 sh -c './bare a.b=$N'",
        "for n in 1 2; do N=$n sbatch --parsable lib/inner.sh g.h=$n; done",
        f"N=1; sbatch <<EOF\n#!/bin/bash\n#SBATCH -N 1\nM=2\n{LAUNCH} a.b=$N \\\n c.d=\\$M\nEOF",
        f"cat <<-'EOF' | bash -s x\n\t{LAUNCH} a.b=$1\n\tEOF",
        "bash -s a.b=1 < lib/bare",
        f"""CMD="{LAUNCH} a.b='x y'"; $CMD; eval $CMD; bash -c "$CMD"; bash <<< "$CMD" """,
        f'CMD=({LAUNCH} "a.b=x y"); "${{CMD[@]}}"; eval "${{CMD[*]@Q}}"',
        f"""ray job submit -- A=1 {LAUNCH} a.b='["x","y"]' 'c.d=x y' '' e.f={{x:1}}""",
    ],
)
def test_agrees_with_bash(script, project, modern_bash):
    analysis = read(script, directory=project, complete=True)
    assert words_of(analysis) == really_launched(script, project) != []
    assert (analysis.diagnostics, analysis.alternatives) == ([], [])


@pytest.mark.parametrize("word", ["\"a.b='1,2'\"", r"'a.b=x\ny'", "'a.b=${N:-3}'", "'a.b=x $((1+1))'", "'a.b=1;c'"])
def test_an_older_ray_has_a_second_shell_read_the_words(word, project, modern_bash):
    script = f"ray job submit -- {LAUNCH} 'c.d={{x:1,y:2}}' {word}"
    analysis = read(script, complete=True)
    assert words_of(analysis) == really_launched(script.partition("-- ")[2], project)
    (project / "record").unlink()
    (older,) = analysis.alternatives
    assert [[word.text for word in older.words]] == really_launched(script, project)
    assert "older than 2.56" in older.condition
    assert older.words[1].position == analysis.launches[0].words[1].position


@pytest.mark.parametrize("word", ["'a.b=${data.x}'", "'a.b=(1)'"])
def test_what_breaks_only_an_older_ray_is_a_warning(word):
    (fault,) = read(f"ray job submit -- {LAUNCH} {word}").diagnostics
    assert (fault.severity, "older than 2.56" in fault.message) == ("warning", True)


def test_ray_needs_its_separator_only_before_options():
    analysis = read(f"ray job submit --no-wait --address x {LAUNCH} a.b=1")
    assert ([fault.code for fault in analysis.diagnostics], words_of(analysis)) == (
        ["missing-ray-separator"],
        [["a.b=1"]],
    )
    analysis = read("ray job submit --address x python3 train.py a.b=1")
    assert (analysis.diagnostics, words_of(analysis)) == ([], [["a.b=1"]])


@pytest.mark.parametrize(
    "prefix",
    [
        """ray job submit --working-dir src --runtime-env-json '{"env_vars": {"N": "7"}}' --""",
        """ray job submit --runtime-env-json='{"working_dir": "src", "env_vars": {"N": "7"}}' --""",
        "srun --export=ALL,N=7,M=1 --chdir src -J python",
        "docker exec -it -e N=7 -w /work/src box",
        "srun apptainer exec --nv --env M=1,N=7 --pwd src image.sif",
        "env N=7 conda run -n python --cwd src",
        "N=7 uv run --directory=src --extra vllm",
        "env -C src N=7",
    ],
)
def test_a_wrapper_sets_variables_and_the_folder(prefix):
    (launch,) = read(f"{prefix} {LAUNCH} a.b=1").launches
    assert (launch.exports["N"], launch.directory) == ("7", "/work/src")


def test_rays_environment_file_is_said_to_be_unread():
    analysis = read(f"ray job submit --runtime-env env.yaml -- {LAUNCH} a.b=1")
    assert (analysis.diagnostics, "`--runtime-env`" in analysis.assumptions[0].message) == ([], True)


@pytest.mark.parametrize(
    "script",
    [
        "accelerate launch -m --num_processes 2 verl.trainer.main_ppo a.b=1",
        f"sbatch -N 2 --wrap '{LAUNCH} a.b=1'",
        f"torchrun --no-python bash -c '{LAUNCH} a.b=1'",
        f"site-launcher --queue big {LAUNCH} a.b=1",
        f'[ -z "$SLURM_JOB_ID" ] && echo local; srun --overlap ray job submit -- {LAUNCH} a.b=1',
        f'eval "$(conda shell.bash hook)"; source ~/.bashrc; . venv/bin/activate; $TOOL; {LAUNCH} a.b=1',
        f"pkill -f '{LAUNCH}'; [ -f mine.sh ] && . mine.sh; {LAUNCH} a.b=1",
    ],
)
def test_sees_through(script):
    analysis = read(script)
    assert (words_of(analysis), analysis.diagnostics) == ([["a.b=1"]], [])


def test_slurm_sets_its_variables():
    analysis = read(f"#SBATCH -N 2\nset -u\n{LAUNCH} a.b=${{SLURM_NNODES:-1}} c.d=$SLURM_JOB_ID", complete=True)
    assert words_of(analysis) == [["a.b=__UNKNOWN_SLURM_NNODES__", "c.d=__UNKNOWN_SLURM_JOB_ID__"]]
    assert words_of(read(f"{LAUNCH} a.b=${{SLURM_NNODES:-1}}")) == [["a.b=1"]]


@pytest.mark.parametrize("path", ["inner.sh", "lib/inner.sh", "$(git rev-parse --show-toplevel)/lib/inner.sh"])
def test_a_file_is_sought_beside_the_script_and_above_it(path, project):
    analysis = read(f"bash {path}", directory=project / "stubs", name="../lib/run.sh")
    assert words_of(analysis) == [["a.b=1", "c.d=x y", "n=0"]]
    assert analysis.called == {"../lib/inner.sh", "../lib/common.sh"}


def test_a_python_file_that_trains_is_a_launch_without_overrides(project):
    (project / "go.py").write_text("@hydra.main()\ndef main(config): ...")
    (project / "prepare.py").write_text("import verl.utils")
    assert [launch.module for launch in read("python prepare.py; python -u go.py", directory=project).launches] == [
        "go.py"
    ]


def test_words_in_a_here_document_keep_their_place():
    (launch,) = read(f"N=1\nsbatch <<EOF\n{LAUNCH} \\\n  a.b=$N\nEOF").launches
    assert launch.words[0].position[1:3] == (4, 3)


@pytest.mark.parametrize(
    "script",
    [
        "set -e; bash /cluster/train.sh; exit 1",
        "for n in 1 2; do sbatch jobs/$n.slurm; done",
        "exec ./train.sh data.train_batch_size=8",
        "./train",
        f'source common.sh; {LAUNCH} "${{OPTIONS[@]}}"',
        f"{LAUNCH} $(cat options.txt)",
        'eval "$(python make_command.py)"',
        'bash -c "$COMMAND"',
        "curl host/job | bash",
        "$COMMAND",
        "python $ENTRY trainer.nnodes=1",
        f"submit --command '{LAUNCH} a.b=1'",
        "python - <<EOF\nfrom verl.trainer.main_ppo import main\nEOF",
        f'if [ "$BIG" = 1 ]; then bash big.sh; else {LAUNCH}; fi',
    ],
)
def test_what_cannot_be_read_gives_one_warning(script):
    assert [(fault.code, fault.severity) for fault in read(script).diagnostics] == [("unchecked-script", "warning")]
