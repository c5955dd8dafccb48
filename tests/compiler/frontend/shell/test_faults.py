import pytest

from tests.compiler.frontend.shell.harness import read, words_of
from verlc.core.errors import InputError

LAUNCH = "python3 -m verl.trainer.main_ppo"
CLEAN = f"#!/bin/bash\nset -eu\nN=4\nif true; then\n  {LAUNCH} \\\n    a.b=$N \\\n    c.d=2\nfi\n"


def only_fault(script, **options):
    (diagnostic,) = read(script, **options).diagnostics
    return diagnostic


@pytest.mark.parametrize(
    ("script", "line", "column", "message"),
    [
        ('x=1\necho "a\nb\n', 2, 6, 'this `"` is never closed'),
        ("\nif true; then\n  echo\n", 2, 1, "this `if` is never closed"),
        (f"{LAUNCH} \\\n  a.b=(1,2)", 2, 7, "unexpected `(`"),
        ("for x in a b\n  echo\ndone", 2, 3, "unexpected `echo` where bash needs `do`"),
    ],
)
def test_syntax_errors(script, line, column, message):
    fault = only_fault(script)
    assert (fault.code, fault.position[1:3], fault.message) == ("shell-syntax", (line, column), message)


def test_lines_before_a_syntax_error_run_and_text_after_an_exit_does_not():
    assert words_of(read(f"{LAUNCH} a.b=1\nfi")) == [["a.b=1"]]
    assert read(f"{LAUNCH} a.b=1\nexit\nit's a note (really").diagnostics == []


@pytest.mark.parametrize("use", ["set -u; x=$DATA", "set -u; x=$((DATA + 1))", ": ${DATA:?give the data}"])
def test_unset_variable(use):
    script = f"true\n{use}\n{LAUNCH}"
    fault = only_fault(script, complete=True)
    assert (fault.code, fault.keys, fault.position.line) == ("unset-variable", ("DATA",), 2)
    assert only_fault(f"unset DATA; {script}").keys == ("DATA",)
    assert read(script).diagnostics == []


@pytest.mark.parametrize("call", ["check", "(check) && true", "check | tee log"])
def test_early_exit_quotes_what_explains_it(call):
    script = f'echo starting; mkdir out\ncheck() {{\n  echo "TP=$TP is odd" >&2\n  exit 1\n  {LAUNCH}\n}}\n{call}'
    fault = only_fault(script, variables={"TP": "3"})
    assert fault.message == "the script exits on line 4 before it launches anything, after printing `TP=3 is odd`"


def test_set_e_is_named_as_the_cause():
    fault = only_fault(f"set -e\ni=0\n((i++))\n{LAUNCH}")
    assert (fault.code, fault.position.line) == ("early-exit", 3)
    assert "`set -e`" in fault.message


def test_a_fault_behind_a_guard_is_the_one_reported():
    assert only_fault(f"[ -d /cluster ] || exit 1\nset -u\n: $TYPO\n{LAUNCH}", complete=True).keys == ("TYPO",)


def test_an_interpolation_that_bash_takes_for_its_own():
    fault = only_fault(f'{LAUNCH} a.b="${{data.train_batch_size}}"')
    assert fault.code == "shell-expansion"
    assert "single quotes" in fault.help


def test_failed_arithmetic():
    fault = only_fault(f"x=$((1024 * 0.5))\n{LAUNCH} a.b=$x")
    assert (fault.code, fault.severity, fault.position[1:]) == ("shell-expansion", "error", (1, 3, 15))
    assert only_fault(f"((0.5 > 1)) || {LAUNCH}").severity == "warning"


@pytest.mark.parametrize(
    ("text", "code", "severity"),
    [
        (CLEAN.replace("\n", "\r\n"), "crlf-line-endings", "error"),
        (CLEAN.replace("\n", "\r"), "crlf-line-endings", "error"),
        (f"\ufeff{CLEAN}", "byte-order-mark", "warning"),
        (CLEAN.replace("#!/bin/bash\nset -eu\n", "\ufeff"), "byte-order-mark", "error"),
    ],
)
def test_files_as_saved_are_diagnosed_and_read_on(text, code, severity):
    analysis = read(text)
    assert [(fault.code, fault.severity) for fault in analysis.diagnostics] == [(code, severity)]
    assert words_of(analysis) == [["a.b=4", "c.d=2"]]


def test_a_carriage_return_in_a_comment_is_harmless():
    assert read(f"# pasted\r\n{LAUNCH}\n").diagnostics == []


@pytest.mark.parametrize("prefix", ["", "exec "])
@pytest.mark.parametrize(
    ("gap", "line", "cause"),
    [
        (" \\\n  # x.y=1 \\\n", 4, "this comment"),
        (" \\\n\n", 4, "this blank line"),
        (" \\ \n", 3, "a space after the backslash"),
        (" \\ # why\n", 3, "a comment after the backslash"),
        (" # why \\\n", 3, "the comment on this line"),
        ("\n", 3, "no backslash"),
    ],
)
def test_broken_continuation(prefix, gap, line, cause):
    fault = only_fault(f"set -e\n{prefix}{LAUNCH} \\\n  a.b=1{gap}  c.d=2 \\\n  +e.f=3\n")
    assert (fault.code, fault.keys, fault.position.line) == ("broken-continuation", ("c.d", "e.f"), line)
    assert cause in fault.message


def test_an_array_can_be_cut_off_too():
    assert only_fault(f'MORE=(c.d=2)\n{LAUNCH} a.b=1\n  "${{MORE[@]}}"').keys == ("c.d",)


RUNAWAYS = {
    "loop": ("while true; do :; done", "steps"),
    "counting": ("for ((i = 0; ; i++)); do x=$(echo $i); done", "steps"),
    "long file": ("x=1\n" * (1 << 18), "steps"),
    "long line": ("echo " + "a " * (1 << 19), "steps"),
    "doubling string": ("x=ab; while :; do x=$x$x; done", "characters"),
    "doubling unknown": ('x=$(a); while :; do x=$(echo "$x$x" | b); done', "characters"),
    "doubling array": ('a=(1); while :; do a=("${a[@]}" "${a[@]}"); done', "words"),
    "padding": ("printf %999999999s x", "characters"),
    "range": ("echo {1..999999999}", "words"),
    "seq": ("seq 999999999", "words"),
    "braces": ("echo " + "{a,b}" * 40, "words"),
    "pattern": (f"x={'a' * 20000}; y=${{x//*a*a*b}}", "steps"),
    "recursion": ("f() { f; }; f", "levels"),
    "fork bomb": ("f() { f | f & }; f", "levels"),
    "eval": ("x='eval $x'; eval $x", "levels"),
    "self-reference": ("x=x; echo $((x))", "levels"),
    "substitutions": ("echo " + "$(" * 5000, "levels"),
    "defaults": ("echo " + "${a:-" * 5000, "levels"),
    "groups": ("{ " * 5000, "levels"),
    "parentheses": ("echo $((" + "(" * 5000, "levels"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_limits(name):
    script, unit = RUNAWAYS[name]
    with pytest.raises(InputError, match=rf"run\.sh .* the limit of [\d,]+ (evaluation )?{unit}"):
        read(script)


def test_patterns_do_not_backtrack():
    script = f"x={'a' * 40}; [[ $x =~ ^(a+)+b$ || $x == +(+(a))b || $x == {'*a' * 20}b ]] || {LAUNCH} a.b=1"
    assert words_of(read(script)) == [["a.b=1"]]


@pytest.mark.parametrize("body", ["y=(WORDS)", "for i in WORDS; do break; done"])
def test_plain_words_count_against_the_limit(body):
    with pytest.raises(InputError, match="evaluation steps"):
        read(f"for n in {{1..100}}; do {body.replace('WORDS', 'a ' * 5000)}; done")
