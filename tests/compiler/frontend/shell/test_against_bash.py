import subprocess
from pathlib import Path

import pytest

from tests.compiler.frontend.shell.grammar import SETUP, Grammar
from tests.compiler.frontend.shell.harness import BASH, PRELUDE, disagreements, in_bash, read, words_of
from verlc.core.errors import InputError
from verlc.core.unknown import is_unknown
from verlc.frontend.shell.quoting import in_quotes

pytestmark = pytest.mark.usefixtures("modern_bash")
CONSTRUCTS = Path(__file__).with_name("constructs.txt").read_text(encoding="utf-8").split("\n\n")[1:]
SIZES = [300, pytest.param(5000, marks=pytest.mark.slow)]


def test_constructs():
    assert not (found := disagreements(CONSTRUCTS)), "\n".join(found)


@pytest.mark.parametrize("count", SIZES)
def test_random_words(count):
    scripts = [f"{SETUP}p {Grammar(seed).words()}" for seed in range(count)]
    assert not (found := disagreements(scripts)), "\n".join(found[:5])


@pytest.mark.parametrize("count", SIZES)
def test_random_scripts(count):
    assert not (found := disagreements([Grammar(seed).script() for seed in range(count)])), "\n".join(found[:5])


def mutated(seed):
    random = Grammar(seed)
    text = random.choice(CONSTRUCTS) if seed % 3 else random.script()
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(text) + 1)
        other = random.choice(CONSTRUCTS)
        start = random.randrange(len(other))
        inserted = random.pick(
            "", random.choice("\"'`$(){}[]\\\n;&|<>#!*=-0 \r²"), other[start : start + 8], "$U", "$(u)"
        )
        text = text[:at] + inserted + text[at + random.pick(0, 0, 1, 4) :]
    return text


@pytest.mark.parametrize("count", [1000, pytest.param(20000, marks=pytest.mark.slow)])
def test_mutated_scripts_never_crash(count):
    for seed in range(count):
        text = PRELUDE + mutated(seed)
        try:
            analysis = read(text, complete=seed % 2 == 0)
        except InputError:
            continue
        lines = analysis.sources["run.sh"].text.split("\n")
        for item in (*analysis.diagnostics, *(word for launch in analysis.launches for word in launch.words)):
            assert 1 <= item.position.column <= len(lines[item.position.line - 1]) + 1, text


@pytest.mark.parametrize(
    "script",
    ["echo 'a", 'echo "a', "echo $(a", "echo ${a", "echo `a", "if a; then b", "if a; b; fi", "a; fi", "a &&",
     "a | | b", "for x in a; b; done", "case a in a) b", "x=(a b", "a k=(1)", "{ a }", "while a; do done",
     "f() a", "a >", ";", "a;;"],
)  # fmt: skip
def test_syntax_errors_are_bashs_too(script):
    assert subprocess.run([BASH, "-n", "-c", script], capture_output=True).returncode
    assert [diagnostic.code for diagnostic in read(script).diagnostics] == ["shell-syntax"]


CALLER = {"HOME": "/home/user", "N": "4", "MODEL": "/m/Qwen 3-8B.v1", "GPUS": "0,1,2", "KEY": "b"}
WITH_UNKNOWNS = [
    'p "k=$MODEL" "${MODEL}x" $N$N ~/data',
    "t=$((N * 8)); p $t $((t / 2 + $N)) $((N > 2 ? -N : 1)) $(( (N + 1) * (N - 1) )) $((1$N)) $(expr $N + 1)",
    'p "${MODEL##*/}" "${MODEL%.*}" "${MODEL//[ .]/_}" "${MODEL,,}" "${MODEL:3:4}" ${#MODEL} "${MODEL//\\//\\}}"',
    'm="a\'\\"\\$\\` $MODEL/x.y"; p "${m^^}" "${m##*/}" "${m%.*}" "${m%%Q*}" "${m#a}" "${m/Qwen/"$N &"}" "${m:N}"',
    's=a4b; p "${s%$N*}" "${s/4/$KEY}" "${s:N-3:1}"',
    'p "$(basename "$MODEL")" "$(dirname "$MODEL")" "$(basename "$MODEL/x.sh" .sh)" "$(dirname "$MODEL/x")"',
    'sep=\'s/a/"$ /\'; p "$(echo banana | sed "$sep" | rev)" $(echo $GPUS | tr , \'\\n\' | wc -l)',
    'p "$(printf %03d $N)" "$(printf "%s-%s" "$KEY" 1)" "$(X=$N printenv X)" "$(cd /; ls -d usr)"',
    'IFS=, read -ra g <<< "$GPUS"; p ${#g[@]} ${g[1]}; IFS=, read -r a b <<< "$GPUS"; p $a $b',
    "g=(first $(seq $N)); p ${#g[@]} ${g[0]} ${g[2]}; mapfile -t l < <(seq $N); p ${#l[@]}",
    'declare -A m=([a]=1 [b]="2 3"); v=(a b c d e); p "${m[$KEY]}" ${v[N]}',
    'declare -u up=$KEY; p $up; r=MODEL; p "${!r}"',
    "[[ $GPUS =~ ^([0-9]),(.*)$ ]] || exit 1; p ${BASH_REMATCH[2]}",
    'p "$(sort <<EOF\nb $N\na\nEOF\n)" "$(head -1 <(seq $N))" "$(awk "BEGIN {print $N * 0.5}" 2>/dev/null)"',
]


@pytest.mark.parametrize("script", WITH_UNKNOWNS)
def test_restored_unknowns_give_what_the_script_gives(script):
    analysis = read(PRELUDE + script, variables={})
    assert is_unknown(words_of(analysis))
    restored = "\n".join(
        "p " + " ".join(f'"{in_quotes(word, analysis.unknowns)}"' for word in words) for words in words_of(analysis)
    )
    original, pasted = in_bash([script, restored], CALLER)
    assert not original.complained
    assert pasted == original, restored
