"""The verbs on files that are no shell scripts. Each form lays out a list of overrides."""

import json
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, write_script
from verlc.lint.job import load_job

LAUNCH = ["python3", "-m", "verl.trainer.main_ppo"]
RUN = " ".join(LAUNCH)
JOINED = "' '.join(f'{k}={v}' for k, v in options.items())"


def lines(words, template):
    return "".join(template.replace("WORD", word) for word in words)


def pairs(words):
    return "".join("    {!r}: {!r},\n".format(*word.split("=")) for word in words)


FORMS = {
    "list.py": lambda words: "import subprocess\nsubprocess.run([\n" + lines(LAUNCH + words, "  'WORD',\n") + "])\n",
    "line.py": lambda words: f"import subprocess\nsubprocess.run({LAUNCH + words})\n",
    "dict.py": lambda words: f"import os\noptions = {{\n{pairs(words)}}}\nos.system('{RUN} ' + {JOINED})\n",
    "text.py": lambda words: "import os\nos.system('''\n" + " \\\n    ".join([RUN, *words]) + "\n''')\n",
    "args.yaml": lambda words: f"apiVersion: v1\ncommand: {LAUNCH}\nargs:\n" + lines(words, "- WORD\n"),
    "flow.yaml": lambda words: f"apiVersion: v1\ncommand: {json.dumps(LAUNCH + words)}\n",
    "folded.yaml": lambda words: "type: task\ncommand: >-\n  " + "\n  ".join([RUN, *words]) + "\n",
    "Makefile": lambda words: "# Jobs\ntrain:\n\t" + " \\\n\t  ".join([RUN, *words]) + "\n",
    "Dockerfile": lambda words: "FROM x\nCMD [" + ", \\\n  ".join(map(json.dumps, LAUNCH + words)) + "]\n",
}  # fmt: skip


def write(name, words):
    Path(name).write_text(FORMS[name](list(words)))
    return name


def words_in(name):
    return [word.text for word in load_job(name, profile="verl-0.9.0").only_target().launch.words]


@pytest.mark.parametrize("name", FORMS)
def test_fixes_rename_and_remove(verlc, name):
    spoilt = [word.replace("rollout.name", "rollout.nmae") for word in VERL_WORDS]
    write(name, [spoilt[0], "+actor_rollout_ref.actor.zzz=1", *spoilt[1:]])
    result = verlc("lint", "--fix", "--unsafe-fixes", "--profile", "verl-0.9.0", name)
    assert (result.exit_code, Path(name).read_text()) == (0, FORMS[name](VERL_WORDS))


@pytest.mark.parametrize("name", ["list.py", "dict.py", "text.py", "args.yaml", "Makefile", "Dockerfile"])
def test_migrate_gives_the_words_that_it_gives_a_script(verlc, name):
    words = [*VERL_WORDS, "actor_rollout_ref.rollout.mode=sync", "actor_rollout_ref.rollout.load_format=dummy_dtensor"]
    Path("run.sh").write_text(" ".join([RUN, *words]))
    for file in ("run.sh", write(name, words)):
        assert verlc("migrate", file, "--profile", "verl-0.5.0", "--to", "verl-0.9.0", "--write").exit_code == 0
    assert sorted(words_in(name)) == sorted(words_in("run.sh")) != sorted(words)


def test_a_word_that_cannot_be_edited_is_left_alone(verlc):
    start = " ".join([RUN, *VERL_WORDS])
    text = f"import os\nmode = 'sync'\nos.system('{start} actor_rollout_ref.rollout.' + 'mode=' + mode)\n"
    Path("go.py").write_text(text)
    result = verlc("migrate", "go.py", "--profile", "verl-0.5.0", "--to", "verl-0.9.0", "--write")
    assert result.exit_code == 1
    assert "rollout.' + 'mode=' + mode" in Path("go.py").read_text()
    assert "by hand" in result.stderr


@pytest.mark.parametrize("name", FORMS)
def test_a_comment_covers_the_statement_below_it(verlc, name):
    text = Path(write(name, [*VERL_WORDS, "trainer.nnode=2"])).read_text().split("\n")
    assert verlc("lint", "--profile", "verl-0.9.0", name).exit_code == 1
    text.insert(2 if name == "args.yaml" else 1, "# verlc: ignore[unknown-key]")
    Path(name).write_text("\n".join(text))
    assert verlc("lint", "--profile", "verl-0.9.0", name).exit_code == 0


def test_the_other_verbs_see_the_same_job(verlc):
    script, launcher = write_script(), write("list.py", VERL_WORDS)
    Path(launcher).write_text("KEY = 'not for the copy'\n" + Path(launcher).read_text())
    named = ("--profile", "verl-0.9.0")
    assert verlc("command", launcher, *named).stdout == verlc("command", script, *named).stdout
    assert verlc("diff", script, launcher, "--strict").exit_code == 0
    verlc("import", launcher, *named)
    (copy,) = Path().glob("*.verl.sh")
    assert (words_in(str(copy)), "not for" in copy.read_text()) == (VERL_WORDS, False)


def test_only_a_written_secret_is_reported(verlc):
    text = "app.function(secrets=[modal.Secret.from_name('x')], api_key=settings.wandb)\npassword = 'hunter2!x'\n"
    Path("list.py").write_text(text + FORMS["list.py"](VERL_WORDS))
    found = json.loads(verlc("lint", "list.py", "--select", "committed-secret", "--json").stdout)["diagnostics"]
    assert [each["line"] for each in found] == [2]
