"""Mistakes that bash lets pass: mistyped variables, misplaced spaces, pasted characters and secrets."""

import pytest

from tests.compiler.frontend.shell.harness import in_bash, read, words_of
from verlc.frontend.launch import Environment
from verlc.lint.fix import edits_for
from verlc.lint.fix.edits import applied
from verlc.lint.job import load_job

P = "python3 -m verl.trainer.main_ppo"
HEX = "9f3a61c07be24d58" * 2


def faults(script, **options):
    return [(found.code, found.severity, found.keys, found.line) for found in read(script, **options).diagnostics]


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize(
    ("script", "typed", "meant"),
    [
        (f"TRAIN_BSZ=8\n{P} a.b=${{TRAIN_BATCH}}", "TRAIN_BATCH", "TRAIN_BSZ"),
        (f"MODEL_PATH=${{MODEL_PATH:-m}}\n{P} a.b=$MODEL_DIR", "MODEL_DIR", "MODEL_PATH"),
        (f"export MODEL_PATH=m\n{P} c.d=$MODEL_PATH a.b=$MODLE_PATH", "MODLE_PATH", "MODEL_PATH"),
        (f"max_len=8\nN=$((MAX_LEN * 2))\n{P} a.b=$N", "MAX_LEN", "max_len"),
        (f'MAX_LENGTH=8\nA=(a.b=$MAX_LEN)\n{P} "${{A[@]}}"', "MAX_LEN", "MAX_LENGTH"),
    ],
)
def test_mistyped_variable(script, typed, meant, complete):
    (fault,) = read(script, complete=complete).diagnostics
    assert (fault.code, fault.keys, fault.line) == ("mistyped-variable", (typed, "a.b"), 2)
    assert fault.help == f"did you mean `{meant}`?"


def test_the_variable_that_was_meant_may_be_in_a_sourced_file(tmp_path):
    (tmp_path / "common.sh").write_text("TRAIN_BSZ=8\n")
    (fault,) = read(f"source common.sh\n{P} a.b=$TRAIN_BS", directory=tmp_path).diagnostics
    assert "common.sh` sets `TRAIN_BSZ`" in fault.message


@pytest.mark.parametrize(
    "script",
    [
        f"{P} a.b=$MODEL_PATH",
        f"MODEL_NAME=m\n{P} a.b=$MODEL_PATH",
        f"ACTOR_TP=2\n{P} a.b=$ACTOR_PP",
        f"STAGE1=a\n{P} a.b=$STAGE2",
        f"TRAIN_BSZ=8\n{P} a.b=$TRAIN_BATCH c.d=$TRAIN_BSZ",
        f"TRAIN_BSZ=8\necho $TRAIN_BATCH\n{P} a.b=1",
        f"TRAIN_BSZ=8\n{P} a.b=${{TRAIN_BATCH:-4}}",
        f"TRAIN_BSZ=8\n: ${{TRAIN_BATCH:?}}\n{P} a.b=$TRAIN_BATCH",
        f"# Export TRAIN_BATCH first.\nTRAIN_BSZ=8\n{P} a.b=$TRAIN_BATCH",
        f"model_path=$MODEL_PATH\n{P} a.b=$model_path",
        f"world_size=8\n{P} a.b=$WORLD_SIZE",
        f"export DATA_DIR=d\n{P} a.b=$DATA_PATH",
        f'A="$A a.b=1"\n{P} $A',
        f"for n in 1 2; do {P} a.b=$LAST; LAST=$n; done",
        f"{P} a.b=$MODEL\nMODEL=stage1\n{P} a.b=$MODEL",
        f"OLD_DIR=$DIR\nDIR=new\n{P} a.b=$OLD_DIR",
        f'[ -z "$LR" ] && LR=1\n{P} a.b=$LR',
        f"DEBUG= ./check\n{P} a.b=$DEBUG",
        f"LANG= sort\nIFS= read x\necho = 1\nexport A= B\n{P} a.b=1",
        f'{P} a.b=1\n"$@"',
        f'echo a \\\n\n  "$@"\n{P} a.b=1',
        f"{P} a.b=1\\\n  c.d=2 e.f=x=y\\\nz",
        f"{P} \"a.b='\u201cx\u201d\u00a0\u2013 y'\" c.d=a\u2013b e.f=\u6a21\u578b",
    ],
)
def test_what_may_be_meant_is_silent(script):
    assert faults(script) == []


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"NAME=run_$LR\nLR=${{LR:-1}}\n{P} a.b=$NAME", "before line 2"),
        (f"{P} a.b=$LR\nLR=1", "before line 2"),
        (f"LR=1 {P} a.b=$LR", "command's environment"),
    ],
)
def test_used_before_set(script, words, complete):
    (fault,) = read(script, complete=complete).diagnostics
    assert (fault.code, fault.keys, fault.line) == ("used-before-set", ("LR", "a.b"), 1)
    assert words in fault.message


def test_an_override_left_empty():
    script = f"N=$WORLD_SIZE\n{P} a.b=$N c.d=x$SUFFIX e.f=${{MAYBE:-}} $MORE"
    assert faults(script, complete=True) == [("empty-override", "warning", ("WORLD_SIZE", "a.b"), 1)]
    assert faults(script, complete=True, variables={"WORLD_SIZE": "1"}) == faults(script) == []


SPACED = ["LR = 1e-6", "LR =1e-6", "LR= 1e-6", "export LR = 1e-6", "export LR= 1e-6"]


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("line", SPACED)
def test_spaced_assignment(line, complete):
    for script, severity, keys in (
        (f"LR=1\n{line}\n{P} a.b=$LR", "error", ("LR", "a.b")),
        (f"set -e\n{line}\n{P} a.b=1", "error", ("LR",)),
        (f"true\n{line}\n{P} a.b=1", "warning", ("LR",)),
    ):
        assert faults(script, complete=complete) == [("spaced-assignment", severity, keys, 2)]


def test_bash_loses_each_spaced_value(modern_bash):
    for run in in_bash([f"{line}; p a.b=$LR" for line in SPACED]):
        assert run == ([["a.b="]], True)


@pytest.mark.parametrize("complete", [False, True])
def test_a_value_that_could_be_a_command_counts_once_it_is_used(complete):
    assert faults(f"E= grpo\n{P} a.b=$E", complete=complete) == [("spaced-assignment", "error", ("E", "a.b"), 1)]


@pytest.mark.parametrize("prefix", ["", "exec "])
@pytest.mark.parametrize("rest", ['"$@"', '"${MORE[@]}" 2>&1', "$MORE"])
@pytest.mark.parametrize(("gap", "severity", "line"), [(" \\\n  # c\n", "warning", 3), (" \\ \n", "error", 2)])
def test_only_a_list_is_cut_off(prefix, rest, gap, severity, line):
    assert faults(f"{prefix}{P} \\\n  a.b=1{gap}  {rest}\n") == [("broken-continuation", severity, (), line)]


def test_glued_overrides():
    script = f'{P} a.b=1\\\n+c.d="x y"\\\ne.f=3 g.h=4'
    assert faults(script) == [
        ("glued-overrides", "error", ("a.b", "c.d"), 1),
        ("glued-overrides", "error", ("c.d", "e.f"), 2),
    ]
    assert words_of(read(script)) == [["a.b=1", "+c.d=x y", "e.f=3", "g.h=4"]]


@pytest.mark.parametrize(
    ("typed", "name", "meant"),
    [
        ("a.b=1\u00a0c.d=2", "U+00A0 (no-break space)", ["a.b=1", "c.d=2"]),
        ("\\\n\u00a0 \u00a0a.b=1 \\\n\u00a0c.d=2", "U+00A0", ["a.b=1", "c.d=2"]),
        ("a.b=\u201cx y\u201d c.d=2", "U+201C (left double quotation mark)", ["a.b=x y", "c.d=2"]),
        ("a.b=[\u2018x\u2019,\u2018y\u2019]", "U+2018", ["a.b=[x,y]"]),
        ("a.b=1e\u20136", "U+2013 (en dash)", ["a.b=1e-6"]),
        ("\u2014config-name=x a.b=1", "U+2014", ["--config-name=x", "a.b=1"]),
    ],
)
def test_lookalike_characters(typed, name, meant):
    analysis = read(f"{P} {typed}")
    (fault,) = analysis.diagnostics
    assert (fault.code, words_of(analysis)) == ("lookalike-character", [meant])
    assert fault.message.startswith(name)
    assert ord(analysis.sources["run.sh"].lines[fault.line - 1][fault.position.column - 1]) == int(name[2:6], 16)


def test_a_no_break_space_after_a_backslash():
    (fault,) = read(f"{P} a.b=1 \\\u00a0\n  c.d=2").diagnostics
    assert (fault.code, "U+00A0" in fault.message) == ("broken-continuation", True)


@pytest.mark.parametrize(
    ("script", "word"),
    [
        ('for m in "/my ckpts"/*; do p a.b=$m; done', "a.b=$(ls -d '/my ckpts'/*)"),
        ("F=(/d/*.pq); p a.b=${#F[@]}", 'a.b=$(v=(); v+=($(ls -d /d/*.pq)); printf %s "${#v[@]}")'),
        ('F=("/d/*" c.d=/e/*); p a.b=${#F[@]}${F[1]}', "a.b=2c.d=/e/*"),
        ("set -f; for m in /d/*; do p a.b=$m; done", "a.b=/d/*"),
        ("p a.b=$(python -c 'import t; print(1)' || echo 0)", "a.b=$(python -c 'import t; print(1)')"),
        ("N=$(python -c 'import t; print(1)') || N=0; p a.b=$N", "a.b=$(python -c 'import t; print(1)')"),
        ("p a.b=$(python -c 'import t' && echo a || echo b)", "a.b=b"),
    ],
)
def test_globs_and_probes_that_print_are_unknown(script, word):
    analysis = read(f'p() {{ {P} "$@"; }}; {script}')
    assert [analysis.unknowns.restore(text) for (text,) in words_of(analysis)] == [word]
    assert analysis.alternatives == analysis.diagnostics == []


@pytest.mark.parametrize(
    ("test", "assumed"),
    [
        ('[ "$(id -u)" -eq 0 ]', "`$(id ...)` is taken to differ from 0"),
        ('cd /x; [ "$(id -u)" -eq 0 ]', "`$(id ...)` is taken to differ from 0"),
        ('[ "$(id -u)" -eq "$N" ]', "`$(id ...) == ${N}` is taken to be false"),
    ],
)
def test_an_assumption_names_the_command_and_the_comparison(test, assumed):
    assert assumed in [taken.message for taken in read(f"{test} && A=1; {P}").assumptions]


def job_of(tmp_path, text, name="run.sh"):
    (tmp_path / name).write_text(text)
    return load_job(str(tmp_path / name), profile="verl-0.9.0", environment=Environment())


@pytest.mark.parametrize(
    ("code", "before", "after", "safe"),
    [
        ("mistyped-variable", "SEED=1\nP data.seed=$((SEDE + 1))", "SEED=1\nP data.seed=$((SEED + 1))", False),
        ("spaced-assignment", 'S = "1" # why\nP data.seed=$S', 'S="1" # why\nP data.seed=$S', True),
        ("spaced-assignment", "export S= 1\nP data.seed=$S", "export S=1\nP data.seed=$S", True),
        ("spaced-assignment", "S = 1 2\nP data.seed=$S", "S = 1 2\nP data.seed=$S", None),
        ("glued-overrides", "P data.seed=1\\\ntrainer.nnodes=1", "P data.seed=1 \\\ntrainer.nnodes=1", True),
        ("broken-continuation", 'P data.seed=1 \\ \n  "$@"', 'P data.seed=1 \\\n  "$@"', True),
    ],
)
def test_fixes(tmp_path, code, before, after, safe):
    job = job_of(tmp_path, before.replace("P", P))
    (fault,) = job.analysis.diagnostics
    edits = edits_for(fault, job)
    assert (fault.code, applied(job.source.text, edits)) == (code, after.replace("P", P))
    assert [edit.safe for edit in edits] == [safe] * (safe is not None)


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("run.sh", f"export WANDB_API_KEY={HEX}\n# HF_TOKEN=hf_{HEX}\nDB_PASSWORD=tulip-garden\n{P}", [1, 2, 3]),
        ("job.yaml", f"trainer:\n  api_key: {HEX}\n", [2]),
        ("run.sh", f"WANDB_API_KEY=your_key\nOPENAI_API_KEY=token-abc123\nHF_TOKEN=$T\nAPI_KEY=my-api-key\n{P}", []),
    ],
)
def test_committed_secret(tmp_path, name, text, lines):
    found = [each for each in job_of(tmp_path, text, name).diagnostics if each.code == "committed-secret"]
    assert [each.line for each in found] == lines
    assert HEX not in repr(found)
    assert "tulip" not in repr(found)


def test_a_secret_in_a_config_that_the_script_opens(tmp_path):
    (tmp_path / "job.yaml").write_text(f"worker:\n  reward:\n    reward_function_kwargs:\n      api_key: {HEX}\n")
    (tmp_path / "run.sh").write_text(f"python3 -m verl.trainer.main config={tmp_path}/job.yaml")
    job = load_job(str(tmp_path / "run.sh"))
    assert [found.line for found in job.diagnostics if found.code == "committed-secret"] == [4]


def test_a_file_that_is_there_for_secrets_may_hold_them(tmp_path):
    for name, count in ((".env", 0), ("common.sh", 1)):
        (tmp_path / name).write_text(f"export WANDB_API_KEY={HEX}\n")
        job = job_of(tmp_path, f"source {tmp_path / name}\n{P}")
        assert sum(found.code == "committed-secret" for found in job.diagnostics) == count
