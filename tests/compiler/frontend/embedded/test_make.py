import shutil
import subprocess
from pathlib import Path

import pytest

from tests.compiler.frontend.embedded.harness import LAUNCH, cases_in, commands, misplaced, read, written
from tests.compiler.frontend.shell import harness as bash
from verlc.core.errors import InputError

CASES = cases_in(Path(__file__).with_name("makefiles.txt"))


@pytest.mark.skipif(not shutil.which("make"), reason="needs GNU make")
@pytest.mark.parametrize(
    ("title", "given"),
    [*((title, []) for title in CASES), ("kinds of assignment", ["SIZE=2", "VALUE=7"]), ("conditionals", ["MODE=x"])],
)
def test_against_make(title, given, tmp_path, recorded):
    (tmp_path / "Makefile").write_text(CASES[title].replace("LAUNCH", LAUNCH))
    (tmp_path / "settings.mk").write_text("SHARED = a.b=1\n")
    subprocess.run(["make", "-s", "train", *given], cwd=tmp_path, check=True)
    analysis = read("Makefile", CASES[title], "train", *given, directory=tmp_path)
    assert bash.words_of(analysis) == recorded() != []
    assert (misplaced(analysis), analysis.diagnostics) == ([], [])


def test_with_no_goal_each_target_is_read_once():
    text = "all: a b\na:\n\tLAUNCH a.b=1 $(ARGS)\nb:\n\tLAUNCH a.b=$(SIZE)\nrun-%:\n\tLAUNCH a.c=$*\nx:\n\tif (\n"
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        analysis = read("Makefile", saved)
        assert (commands(analysis.launches), analysis.diagnostics) == (["a.b=1 ?", "a.b=?", "a.c=?"], [])
        assert written(analysis, analysis.launches[1].words[0].position) == "a.b=$(SIZE)"


def test_a_variable_of_the_callers_opens_another_path():
    (other,) = read(
        "Makefile", "ifeq ($(MODE),lora)\nMORE = a.r=8\nelse\nMORE =\nendif\nx:\n\tLAUNCH a.b=1 $(MORE)"
    ).alternatives
    assert (other.condition, commands([other])) == ("when `MODE` is `lora`", ["a.b=1 a.r=8"])


def test_a_lost_backslash():
    (fault,) = read("Makefile", "train:\n\tLAUNCH a.b=1\n\t  a.c=2\n").diagnostics
    assert (fault.code, fault.position.line) == ("broken-continuation", 2)


def test_a_script_that_calls_make(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/Makefile").write_text(f"N ?= 1\nfirst:\n\t{LAUNCH} a.b=$(N)\nsecond:\n\t{LAUNCH} a.c=$(N)\n")
    analysis = bash.read("N=2 make -C jobs; cd jobs; make second N=3; make -n", directory=tmp_path)
    assert commands(analysis.launches) == ["a.b=2", "a.c=3"]


def test_a_variable_that_refers_to_itself():
    with pytest.raises(InputError, match="nests deeper"):
        read("Makefile", "A = $(A) x\ntrain:\n\tLAUNCH $(A)\n")
