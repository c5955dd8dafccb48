import pytest

from tests.compiler.frontend.embedded.harness import LAUNCH, commands, misplaced
from tests.compiler.frontend.shell.harness import read
from verlc.frontend.shell import likely_path_only


def script(text, **options):
    return read(text.replace("LAUNCH", LAUNCH), **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('n=2; ssh -p 22 -o A=b me@head -t "cd verl && LAUNCH a.b=$n"', "a.b=2"),
        ("ssh $OPTIONS $HOST LAUNCH a.b=1 \"a.c='x y'\"", "a.b=1 a.c=x y"),
        ("ssh $HOST LAUNCH a.b=1", "a.b=1"),
        ("ssh head bash -s <<'EOF'\nn=3\nLAUNCH a.b=$n\nEOF", "a.b=3"),
        ("pdsh -w a,b 'LAUNCH a.b=1'", "a.b=1"),
        ("tmux new-session -d -s x 'LAUNCH a.b=1; bash'", "a.b=1"),
        ("tmux new -d -s x LAUNCH 'a.b=x y'", "a.b=x y"),
        (
            "tmux send-keys -t x 'export N=2' C-m; tmux send-keys -t y N=3 Enter\n"
            'tmux send-keys -t x "LAUNCH \\\\\n  a.b=\\$N" C-m',
            "a.b=2",
        ),
        ("screen -dmS x bash -c 'LAUNCH a.b=1'", "a.b=1"),
        ("seq 3 | xargs -I@ LAUNCH a.b=@", "a.b=?"),
        ("xargs -P 2 -I {} sh -c 'LAUNCH a.b={} a.c=1' < list", "a.b=? a.c=1"),
        ("xargs LAUNCH a.b=1 < list", "a.b=1 ?"),
        ("parallel -j 2 'LAUNCH a.b={1} a.c={2}' ::: 1 2 ::: 3 4", "a.b=? a.c=?"),
        ("kubectl exec head -- bash -c 'LAUNCH a.b=1'", "a.b=1"),
        (
            "export N=1 M=5; cat <<EOF | kubectl apply -f -\ncommand: [sh, -c, 'LAUNCH a.b=$N a.c=\\$M']\nEOF",
            "a.b=1 a.c=?",
        ),
        ("cat > job.yaml <<EOF\nentrypoint: >-\n  LAUNCH\n  a.b=1\nEOF\nkubectl create -f job.yaml", "a.b=1"),
    ],
)
def test_a_command_that_runs_elsewhere(text, expected):
    analysis = script(text)
    assert (commands(analysis.launches), misplaced(analysis), analysis.diagnostics) == ([expected], [], [])


@pytest.mark.parametrize(
    ("path", "is_found"),
    [
        ("/cluster/me/project/jobs/train.sh", True),
        ("/users/$USER/project/jobs/train.sh", True),
        ("$HOME/project/top.sh", True),
        ("/app/top.sh", True),
        ("/cluster/other/project/old/top.sh", False),
        ("/opt/run.sh", False),
    ],
)
def test_a_script_under_another_machines_path(path, is_found, tmp_path):
    (tmp_path / "jobs").mkdir()
    for name in ("jobs/train.sh", "top.sh", "run.sh"):
        (tmp_path / name).write_text(f"{LAUNCH} a.b=1\n")
    assert bool(script(f"bash {path}", variables={}, directory=tmp_path).launches) == is_found


def test_a_command_behind_a_switch_that_is_off():
    text = 'go=${TRAIN:-0}\nsize=${SIZE:-4}\nif [ "$go" = 1 ]; then\n  LAUNCH data.size=$size\nfi\n'
    assert commands(script(text).launches) == ["data.size=4"]
    assert script(text, complete=True).launches == script(text, variables={"TRAIN": "0"}).launches == []


def test_each_arm_that_a_default_chooses_between():
    arms = "".join(f"  {name})\n    LAUNCH data.x={name}\n{chr(10) * 8}    ;;\n" for name in ("fsdp", "megatron"))
    analysis = script(f'KIND=${{KIND:-fsdp}}\ncase "$KIND" in\n{arms}esac\n')
    assert commands(analysis.launches) == ["data.x=fsdp"]
    assert {each.condition: commands([each]) for each in analysis.alternatives}["when `KIND` is `megatron`"] == [
        "data.x=megatron"
    ]


def test_an_argument_that_the_script_demands_has_no_default():
    assert commands(
        script('name=${2:-x} last=${4:-y}\n[ "$#" -ge 3 ] || exit 1\nLAUNCH a.b=$name a.c=$last').launches
    ) == ["a.b=? a.c=y"]


def test_polling_through_a_function_ends_early():
    count = "count() { local n=0; n=$(ray status); n=$((n + 1)); echo $n; }\n"
    with likely_path_only():
        analysis = script(count + "while true; do x=$(count); [ $x = 8 ] && break; done\n" * 60 + "LAUNCH a.b=1")
    assert commands(analysis.launches) == ["a.b=1"]
