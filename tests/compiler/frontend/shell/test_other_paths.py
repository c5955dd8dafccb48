import itertools
import random

import pytest

from tests.compiler.frontend.shell.harness import PRELUDE, in_bash, read, words_of
from verlc.frontend.shell import other_paths


def others(script, **options):
    analysis = read(PRELUDE + script, **options)
    assert analysis.diagnostics == []
    return {launch.condition: " ".join(word.text for word in launch.words) for launch in analysis.alternatives}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('if [ "$MODE" = fast ]; then p a.b=1; else p a.b=2; fi', {"`MODE` is `fast`": "a.b=1"}),
        (
            "t=$((N * 2)); case $N in 4|8) p a.b=$t;; *) p a.b=0;; esac",
            {"`N` is `4`": "a.b=8", "`N` is `8`": "a.b=16"},
        ),
        (
            "case $1 in a) n=1;; b) n=2;; c*) n=3;; *) exit 1;; esac; p a.b=$n",
            {"`$1` is `b`": "a.b=2", "`$1` matches `c*`": "a.b=3"},
        ),
        ("case $N in 8) p a.b=$N;; *) exit 1;; esac", {"`N` is `8`": "a.b=8"}),
        ("n=1; nvidia-smi || n=2; p a.b=$n", {"`nvidia-smi` fails": "a.b=2"}),
        ("n=1; [ -d /cluster ] && n=2; p a.b=$n", {"`/cluster` exists": "a.b=2"}),
        ('n=1; [ "$(hostname)" = big ] && n=2; p a.b=$n', {"`$(hostname)` is `big`": "a.b=2"}),
        ("p a.b=1 ${LORA:+c.d=8}", {"`LORA` is set": "a.b=1 c.d=8"}),
        ("p a.b=$([ $N -gt 1 ] && echo 2 || echo 1)", {"`N` is above 1": "a.b=2"}),
        ("p a.b=1; [ -f /done ] || exit 0; p a.b=2", {"`/done` exists": "a.b=2"}),
        ("n=1; if [ $M = a ]; then [ -d /data ] || exit 1; n=2; fi; p a.b=$n", {"`M` is `a`": "a.b=2"}),
        ('D=${D:-}; n=1; if [ $M = a ]; then : "${D:?}"; n=2; fi; p a.b=$n', {"`M` is `a`": "a.b=2"}),
        (
            "n=1; while [ $# -gt 0 ]; do case $1 in --big) n=2;; esac; shift; done; p a.b=$n",
            {"the script is given arguments and `$1` is `--big`": "a.b=2"},
        ),
        (
            "a=0 b=0; [ $A = x ] && a=1; [ $B = y ] && b=1; p a.b=$a$b",
            {"`A` is `x`": "a.b=10", "`B` is `y`": "a.b=01", "`A` is `x` and `B` is `y`": "a.b=11"},
        ),
        ("M=${M:-}\np a.b=${M:-1}", {}),
        ('\nk=${M:-}\nn=$k\n[ -n "$n" ] && p a.b=1 || p a.b=2', {"`M` is set": "a.b=1"}),
        ("\nk=${M:-}\nn=${k:+c.d=8}\np a.b=1 $n", {"`M` is set": "a.b=1 c.d=8"}),
        ('\nM=${M:-}\n[ -n "$M" ] && p a.b=1 || p a.b=2', {"`M` is set": "a.b=1"}),
        ('n=1; [ -n "$A" ] && x=1; [ -n "$B" ] && n=2; [ -n "$A" ] && exit 1; p a.b=$n', {"`B` is set": "a.b=2"}),
        ("M=${M:-a}; [ $M = a ] && p a.b=1 || p a.b=2", {}),
        ("n=1; python -c 'import torch_npu' && n=2; p a.b=$n", {}),
        ("[ $M = a ] && exit 1; [ $M = b ] && x=1; p a.b=1", {}),
        ('[ -z "$N" ] && N=4; p a.b=$N', {}),
        ("n=1; if [ $N -gt 4 ]; then [ $N -lt 3 ] && n=2; [ $N = 2 ] && n=3; fi; p a.b=$n", {}),
        ('n=1; if [ -z "$M" ]; then [[ $M == a* || $M == b ]] && n=2; fi; p a.b=$n', {}),
    ],
)
def test_other_paths(script, expected):
    assert others(script) == {f"when {condition}": words for condition, words in expected.items()}


def test_a_variable_that_only_fills_values_costs_no_evaluation(monkeypatch):
    monkeypatch.setattr(other_paths, "evaluate", None)
    assert others('\nn=${N:-}\nn=${n:-2}\nA=(\n  a.b=$n\n)\np "${A[@]}"') == {}


def test_a_known_value_leaves_no_other_path():
    assert others("[ $M = a ] && p a.b=1 || p a.b=2", variables={"M": "b"}) == {}


def test_a_condition_does_not_show_a_secret():
    assert "s3cret" not in "".join(others("[ $API_KEY = s3cret ] && p a.b=1 || p a.b=2"))


def test_a_fault_on_another_path_says_what_leads_to_it():
    (fault,) = read(f"{PRELUDE}if [ $M = a ]; then n=$((8 * 0.5)); fi\np a.b=1").diagnostics
    assert (fault.code, fault.message.endswith(", when `M` is `a`")) == ("shell-expansion", True)


def test_unknowns_of_another_path_can_be_restored():
    analysis = read(f"{PRELUDE}[ $M = a ] && p c.d=$(date +%H) || p a.b=$(date +%M)")
    words = [analysis.unknowns.restore(launch.words[0].text) for launch in analysis.launches + analysis.alternatives]
    assert words == ["a.b=$(date +%M)", "c.d=$(date +%H)"]


def flags(count, action):
    return PRELUDE + "".join(f"[ $F{n} = 1 ] && {action.format(n)}\n" for n in range(count)) + 'p a.b=1 "${x[@]}"'


def test_the_cap():
    within = read(flags(other_paths.MAX_PATHS, "x+=(k.k{}=1)"))
    assert (len(within.alternatives), within.diagnostics) == (other_paths.MAX_PATHS + other_paths.MAX_COMBINATIONS, [])
    assert "not every combination" in within.assumptions[-1].message
    beyond = read(flags(other_paths.MAX_PATHS + 5, "x+=(k.k{}=1)"))
    assert [fault.code for fault in beyond.diagnostics] == ["unchecked-script"]
    assert read(flags(200, "echo {}")).diagnostics == []


def test_a_limit_on_another_path_is_no_refusal():
    analysis = read(f"{PRELUDE}f() {{ f; }}; [ $M = a ] && f; p a.b=1")
    assert ([fault.code for fault in analysis.diagnostics], words_of(analysis)) == (["unchecked-script"], [["a.b=1"]])


TESTS = (
    *('[ "$A" = a ]', '[ "$A" != b ]', '[ -z "$A" ]', "[[ $A == a* ]]", "[[ $A == b* ]]"),
    *("[ $N -gt 2 ]", "((N == 2))", "[ $N -le 1 ]", '[ "$N" = 4 ]', "((N >= 4))"),
)


def test_every_path_is_one_that_bash_can_take(modern_bash):
    chance = random.Random(0)

    def block(depth):
        if not depth:
            return f"x+=.{chance.randrange(999)}"
        return f"if {chance.choice(TESTS)}; then {block(depth - 1)}; else {block(chance.randrange(depth))}; fi"

    for _ in range(30):
        script = f"x=; {block(2)}; {block(2)}; p a.b=$x"
        worlds = [f"A={a} N={n}; {script}" for a, n in itertools.product(("", "a", "b", "ax", "bx", "c"), range(1, 6))]
        possible = {run.launches[0][0] for run in in_bash(worlds)}
        analysis = read(PRELUDE + script)
        found = {launch.words[0].text for launch in analysis.launches + analysis.alternatives}
        assert found <= possible, script
        assert {*".".join(found).split(".")} == {*".".join(possible).split(".")}, script
