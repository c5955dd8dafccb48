import pytest

from tests.compiler.frontend.shell.harness import PRELUDE, read, words_of
from verlc.frontend.shell.quoting import in_quotes


def restored(script, *arguments, **options):
    analysis = read(PRELUDE + script, *arguments, **options)
    assert analysis.diagnostics == []
    return [[in_quotes(word, analysis.unknowns) for word in words] for words in words_of(analysis)]


def assumptions(script, **options):
    return [assumption.message for assumption in read(PRELUDE + script, **options).assumptions]


@pytest.mark.parametrize(
    ("script", "word"),
    [
        ("set -u; p $DATA/x", "${DATA}/x"),
        ("f=%Y%m%d; p run_$(date +$f)", "run_$(date +%Y%m%d)"),
        ("g=8; p $((NNODES * g))", "$((${NNODES} * 8))"),
        ("p ${N:-4}", "4"),
        ("A=$N; p ${A:-4}", "4"),
        ("p ${MODEL:?needed}", "${MODEL}"),
        ('if [ -z "$N" ]; then N=4; fi; p $N', "4"),
        ('[ -z "$N" ] && echo careful; p $N', "${N}"),
        ("m=$ROOT/models/Qwen; p $(basename $m)-${m##*/}", "Qwen-Qwen"),
        ("m=$ROOT/Qwen3-8B; [[ $m == *Qwen3* && $m != /x/Llama ]] && p yes", "yes"),
        ("p $(python -c 'import torch_npu' 2>/dev/null && echo npu || echo gpu)", "gpu"),
        ("set -e; p n=$(python -c 'import os; print(1)')", "n=$(python -c 'import os; print(1)')"),
        ('p "${EXTRA[@]}" $((count++))', "0"),
        ('OPTIONS+=" a=1"; p $OPTIONS', "a=1"),
        ("shift; p $1", "${2}"),
        ('[ "$M" = a ] || exit 1; [ "$M" = b ] && p b; p a', "a"),
        ("case $M in a) p first;; b) p second;; *) exit 1;; esac", "first"),
        ("p n=$(ls -d out/step_* | tail -1)", "n=$(ls -d out/step_* | tail -1)"),
    ],
)
def test_values(script, word):
    assert restored(script) == [[word]]


def test_a_complete_environment_leaves_others_unset():
    assert restored('p "$N" "$1" $((N + 1)) $RANDOM', complete=True) == [["", "", "1", "${RANDOM}"]]
    assert assumptions("p ${N:-4}", complete=True) == []


@pytest.mark.parametrize("line", ["source /cluster/env.sh", 'eval "$(conda shell.bash hook)"', "export $(cat .env)"])
def test_after_unreadable_code_unset_variables_are_unknown(line):
    script = f'set -u; {line}; p $N "${{MORE[@]}}"'
    analysis = read(PRELUDE + script, complete=True)
    assert [analysis.unknowns.restore(word) for word in words_of(analysis)[0]] == ["${N}", "${MORE[@]}"]
    assert [diagnostic.code for diagnostic in analysis.diagnostics] == ["unchecked-script"]
    assert any("variables that it may set are unknown" in message for message in assumptions(script, complete=True))


GUARDS = [
    '[ -z "$X" ] && exit 1',
    'X=${X:-}; if [[ -z $X ]]; then echo "set X"; exit 1; fi',
    'Y=${Y:-}; : "${Y:?}"',
    '[ ! -d "$MODEL" ] && exit',
    "test -f /cluster/train.parquet || { echo missing; exit 2; }",
    "[ -e /cluster/done ] && exit 0",
    "[ $# -lt 2 ] && exit 1",
    '[ "$(nvidia-smi -L | wc -l)" -ge 8 ] || exit 1',
    "(( GPUS % 2 == 0 )) || exit 1",
    "[[ $SIZE =~ ^[0-9]+$ ]] || exit 1",
    "if pgrep -x raylet; then exit 1; fi",
    "pgrep -x gcs; [ $? -eq 0 ] && exit 1",
    "command -v ray >/dev/null || exit 1",
    "python -c 'import vllm' || exit 1",
    "set -e; python -c 'import flash_attn'; [ -d /cluster/out ]; set +e",
    'read -p "go on? " answer; [ "$answer" = y ] || exit',
]


@pytest.mark.parametrize("guard", [*GUARDS, "\n".join(GUARDS)])
def test_a_guard_on_an_unknown_does_not_stop_the_reading(guard):
    assert restored(f"{guard}\np a.b=1") == [["a.b=1"]]
    assert assumptions(f"{guard}\np a.b=1")


def test_the_side_that_launches_is_taken():
    script = 'python -m tools.setup; if [ "$RANK" = 0 ]; then [ -d /data ] || exit 1; p a.b=1; else ray start; fi'
    assert restored(script) == [[], ["a.b=1"]]


def test_a_default_is_not_given_up_to_pass_a_guard():
    analysis = read(f"{PRELUDE}N=${{N:-7}}; ((N % 2)) && exit 1; p")
    assert [diagnostic.code for diagnostic in analysis.diagnostics] == ["early-exit"]


def test_a_file_that_exists_is_known(tmp_path):
    (tmp_path / "data").mkdir()
    assert restored("[ -d data ] && p here; [ -d other ] || p absent", directory=tmp_path) == [["here"], ["absent"]]


@pytest.mark.parametrize(
    "loop",
    [
        "until ray status; do sleep 5; done",
        "while pgrep -f other; do sleep 5; done",
        "while [ ! -f /cluster/ready ]; do sleep 5; done",
        'while true; do n=$((n + 1)); [ "$(ray status)" = up ] && break; sleep 1; done',
        'n=0; while [ "$(cat /cluster/state)" != up ]; do ((++n > 60)) && exit 1; done',
        "for i in $(seq 10000); do [ -f /cluster/ready ] && break; sleep 1; done",
        "while read -r host; do ssh $host true; done < hosts",
        "for ((i = 0; i < NNODES; i++)); do srun ray start & done",
        'eval set -- "$(parse)"; while [ "$1" != -- ]; do shift; done',
        "(while true; do nvidia-smi; sleep 60; done) &",
    ],
)
def test_a_waiting_loop_ends(loop):
    assert restored(f"{loop}\np a.b=1") == [["a.b=1"]]


def test_a_restarting_loop_launches_once():
    assert restored("n=0; while true; do p a.b=1; n=$((n + 1)); sleep 9; done") == [["a.b=1"]]


def test_assumptions_are_listed_once_and_hold_no_values():
    script = """
    mkdir -p out
    KEY=${KEY:-s3cret}; OTHER=${N:-1}${N:-1}
    [ "$(curl -H 'Bearer s3cret' host)" = s3cret ] || echo
    python -c 'import torch_npu' && echo
    p $(date +%H) $(date +%M)
    """
    assert assumptions(script) == [
        "`KEY` is taken to be unset, so any default for it applies",
        "`N` is taken to be unset, so any default for it applies",
        "the output of `curl` is unknown",
        "`$(curl ...)` is taken to differ from the value on line 4",
        "the probe that imports `torch_npu` is taken to fail",
        "the output of `date` is unknown",
    ]
