import pytest

from tests.compiler.lint.ignored.jobs import command, in_file, ours, write
from verlc.lint.job import load_job

TWO, THREE = "trainer.total_epochs=2", "trainer.total_epochs=3"


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        (command(TWO, "trainer.nnodes=1", f"++{THREE}"), "warning"),
        (f"A=(\n  {TWO}\n  # why\n  {THREE}\n)\n" + command('"${A[@]}"'), "warning"),
        (f"A=(\n  {TWO}\n)\nB=(\n  {THREE}\n)\n" + command('"${A[@]}"', '"${B[@]}"'), "info"),
        (f"A=({TWO})\nB=({THREE})\n" + command('"${A[@]}"', '"${B[@]}"'), "info"),
        (f"B=({THREE})\n" + command(TWO, '"${B[@]}"'), "info"),
        (f"python3 -m verl.trainer.main {TWO} {THREE} worker.rollout.n=4\n", "warning"),
    ],
)
def test_a_key_given_twice(script, severity):
    (found,) = in_file("run.sh", script, "verl-0.9.0" if "main_ppo" in script else "easyr1-b44b311")
    assert (found.code, found.severity) == ("repeated-key", severity)
    assert f"`{TWO}` is replaced by `3`" in found.message
    assert TWO in script.splitlines()[found.line - 1]


@pytest.mark.parametrize(
    "words",
    [
        ("data.shuffle=False", "data.shuffle=false"),
        ("algorithm.gamma=1", "algorithm.gamma=1.0"),
        (TWO, "trainer.total_epochs=$(cat n)"),
    ],
)
def test_values_that_may_be_the_same(words):
    assert [found for found in in_file("run.sh", command(*words)) if found.code == "repeated-key"] == []


def test_a_caller_may_override():
    write(".", {"base.sh": command(TWO, '"$@"'), "run.sh": f"bash base.sh {THREE}\n"})
    for job in load_job("run.sh", profile="verl-0.9.0"), load_job("base.sh", [THREE], profile="verl-0.9.0"):
        assert job.only_config().values["trainer.total_epochs"] == 3
        assert ours(job) == []
