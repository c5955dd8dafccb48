import pytest

from tests.compiler.frontend.shell.harness import read, words_of

MAIN = "verl.trainer.main_ppo"
LAUNCH = f"python3 -m {MAIN}"


@pytest.mark.parametrize(
    "script",
    [
        f"python -m {MAIN} a.b=1",
        f"/opt/env/bin/python3.11 -u -W ignore -Xdev -m {MAIN} a.b=1",
        f"python -um{MAIN} a.b=1",
        f"$PYTHON -m {MAIN} a.b=1",
        f'"$(which python)" -u -m {MAIN} a.b=1',
        f"$CONDA_PREFIX/bin/python -m {MAIN} a.b=1",
        f"$LAUNCHER {LAUNCH} a.b=1",
        "python3 /src/verl/verl/trainer/main_ppo.py a.b=1",
        f"X=1 env -u Y Z=2 nohup time timeout -s KILL 3h stdbuf -oL {LAUNCH} a.b=1 > log 2>&1 &",
        f"exec {LAUNCH} a.b=1",
        f"python3() {{ :; }}; command {LAUNCH} a.b=1",
        f"time {LAUNCH} a.b=1 |& tee -a log",
        f"uv run --python python3.12 --extra vllm {LAUNCH} a.b=1",
        f"uv run -m {MAIN} a.b=1",
        f"torchrun --nproc_per_node 8 -m {MAIN} a.b=1",
        f"python -m torch.distributed.run --standalone -m {MAIN} a.b=1",
        f"srun --overlap -N 1 -w $HEAD {LAUNCH} a.b=1",
        f"srun $PYTHON -m {MAIN} a.b=1",
        f"ray job submit --no-wait --runtime-env-json '{{}}' -- {LAUNCH} a.b=1",
        f'command="{LAUNCH}"; command+=" a.b=1"; eval "$command"',
        f"export V=1; bash -lc '{LAUNCH} \"$1=$V\"' name a.b",
        f"srun bash <<EOF\n{LAUNCH} a.b=1\nEOF",
        f"cat > job.sh <<'EOF'\n{LAUNCH} \"$@\"\nEOF\nchmod +x job.sh; ./job.sh a.b=1",
        f'main() {{ {LAUNCH} "$@"; }}; [[ ${{BASH_SOURCE[0]}} == "$0" ]] && main a.b=1',
        f"{LAUNCH} \\\n  a.b=1 \\",
    ],
)
def test_sees_through(script):
    analysis = read(script)
    assert [launch.module for launch in analysis.launches] == [MAIN]
    assert words_of(analysis) == [["a.b=1"]]
    assert analysis.diagnostics == []


@pytest.mark.parametrize(
    "script",
    [
        "python -m pip install a==1",
        "python3 -m venv env",
        "python -m tools.prepare --out data",
        "python prepare.py --out data",
        f"echo {LAUNCH} a.b=1",
        f"# {LAUNCH}",
        f"unused() {{ {LAUNCH}; }}",
        "ray start --head; exit 0",
    ],
)
def test_is_no_launch(script):
    analysis = read(script)
    assert (analysis.launches, analysis.diagnostics) == ([], [])


def test_an_own_entry_point_goes_by_its_module_or_path():
    analysis = read("python -m mine.train a.b=1; python train.py a.b=2")
    assert [launch.module for launch in analysis.launches] == ["mine.train", "train.py"]


def test_a_sweep_launches_in_order():
    analysis = read(f"for seed in $(seq 150); do mkdir -p out; {LAUNCH} seed=$seed; done")
    assert words_of(analysis) == [[f"seed={seed}"] for seed in range(1, 151)]


def test_environment_and_directory():
    script = f"export A=1; B=2; HOME=/h; unset GONE; cd sub/../src; C=3 {LAUNCH}; set -a; D=4; {LAUNCH}"
    first, second = read(script, variables={"HOME": "/home", "KEPT": "k", "GONE": "g"}, complete=True).launches
    assert first.exports == {"A": "1", "HOME": "/h", "C": "3"}
    assert first.environment.variables == {**first.exports, "KEPT": "k"}
    assert first.environment.complete
    assert first.directory == "/work/src"
    assert second.exports == {"A": "1", "HOME": "/h", "D": "4"}


def test_sourced_and_called_files(tmp_path):
    (tmp_path / "common.sh").write_text('HERE=$(basename "$BASH_SOURCE")\nOPTIONS=(a.b=1)\nHIDDEN=1\n')
    (tmp_path / "train.sh").write_text(f'{LAUNCH} "$@" hidden=$HIDDEN\n')
    script = '. "$(cd "$(dirname "$0")" && pwd)/common.sh"\nbash train.sh "${OPTIONS[@]}" here=$HERE'
    analysis = read(script, directory=tmp_path, complete=True)
    assert words_of(analysis) == [["a.b=1", "here=common.sh", "hidden="]]
    assert analysis.launches[0].words[0].position == ("common.sh", 2, 10, 5)
    assert set(analysis.sources) == {"run.sh", "common.sh", "train.sh"}
    assert analysis.called == {"common.sh", "train.sh"}


POSITIONS = f"""\
SIZE=${{SIZE:-8}}
ARRAY=(a.b=1
       "c.d=$SIZE")
TEXT="e.f=2 \\
  g.h=$SIZE"
TEXT="$TEXT i.j=3"
TEXT+=' k.l=4'
PREFIX=m
{LAUNCH} "${{ARRAY[@]}}" $TEXT \\
    $PREFIX.n="$SIZE" "$@"
eval "{LAUNCH} o.p=$SIZE $TEXT"
"""


def test_words_know_where_they_are_written():
    lines = POSITIONS.split("\n")

    def shown(position):
        return position and (position.line, lines[position.line - 1][position.column - 1 :][: position.length])

    first, second = read(POSITIONS, "x.y=5").launches
    size = (1, "SIZE=${SIZE:-8}")
    from_text = [((4, "e.f=2"), None), ((5, "g.h=$SIZE"), size), ((6, "i.j=3"), None), ((7, "k.l=4"), None)]
    assert [(shown(word.position), shown(word.assigned_at)) for word in first.words[:-1]] == [
        ((2, "a.b=1"), None),
        ((3, '"c.d=$SIZE"'), size),
        *from_text,
        ((10, '$PREFIX.n="$SIZE"'), size),
    ]
    assert first.words[-1].position == ("<command line>", 1, 1, 5)
    assert first.position[:3] == ("run.sh", 9, 1)
    assert [shown(word.position) for word in second.words] == [(11, "o.p=$SIZE"), *(place for place, _ in from_text)]
