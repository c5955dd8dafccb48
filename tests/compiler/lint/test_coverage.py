import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.checkouts import checkout
from tests.compiler.cli.jobs import answer, write_script
from verlc.lint import upstream_examples

PINNED = ("--profile", "verl-0.9.0")
TANGLED = "# Restarts python3 -m verl.trainer.main_ppo\nf() { f; }\nf\n"


def coverage(verlc, *words):
    return answer(verlc("lint", "--json", *words))["coverage"]


@pytest.mark.parametrize(
    ("script", "extent", "remedy"),
    [
        ({"module": "elsewhere.main"}, "not checked", "the project that holds it"),
        ({"before": "source /cluster/options.sh"}, "partly checked", "check the path"),
        ({"module": "verl.trainer.main_ppo -cp /cluster/conf -cn mine"}, "not checked", ""),
        ({"before": '[ "${TRAIN:-0}" = 1 ] &&'}, "not checked", "--env"),
    ],
)
def test_a_gap_is_counted_with_its_remedy_and_fails_strict(verlc, script, extent, remedy):
    write_script(name="good.sh")
    write_script(**script)
    found = coverage(verlc, ".", *PINNED)
    (gap,) = found["gaps"]
    assert (found["checked"], found[extent.replace(" ", "_")], gap["input"], gap["extent"]) == (1, 1, "run.sh", extent)
    assert remedy in gap["help"]
    result = verlc("lint", ".", *PINNED)
    assert f"  1 {extent} in run.sh: {gap['help']}\n" in result.stdout
    assert (result.exit_code, verlc("lint", ".", *PINNED, "--strict").exit_code) == (0, 1)


def test_a_gap_whose_warning_is_hidden_still_counts(verlc):
    write_script(module="elsewhere.main", before="# verlc: ignore-file")
    assert coverage(verlc, ".")["not_checked"] == 1
    assert "no faults in what was checked of run.sh" in verlc("lint", ".").stdout


def test_an_unread_script_is_one_more_launch(verlc):
    write_script(before="bash /cluster/train.sh")
    assert "launches: 1 checked, 0 partly checked, 1 not checked" in verlc("lint", ".").stdout


def test_each_launch_of_a_loop_counts(verlc):
    path = Path(write_script("data.seed=$seed", before="for seed in 1 2 3; do"))
    path.write_text(path.read_text() + "done\n")
    assert "launches: 3 checked, 0 partly checked, 0 not checked" in verlc("lint", ".").stdout


def test_an_error_that_stops_the_check_leaves_the_keys_unchecked(verlc):
    write_script(module="verl.trainer.main_pop")
    (gap,) = coverage(verlc, ".", *PINNED)["gaps"]
    assert (gap["extent"], gap["code"]) == ("partly checked", "missing-module")


@pytest.mark.parametrize("inputs", [["."], ["good.sh", "watch.sh"]])
def test_a_tangled_script_is_a_gap_under_its_own_name(verlc, inputs):
    write_script(name="good.sh")
    Path("watch.sh").write_text(TANGLED)
    result = verlc("lint", *inputs)
    assert result.exit_code == 0
    assert "1 not checked in watch.sh" in result.stdout
    assert "Found 1 warning in 2 files." in result.stdout
    assert verlc("lint", *inputs, "--strict").exit_code == 1
    Path("watch.sh").write_text(f"# verlc: ignore-file[unchecked-script]\n{TANGLED}")
    assert verlc("lint", *inputs, "--strict").exit_code == 0


def test_a_tangled_scripts_secret_is_masked(verlc):
    Path("watch.sh").write_text(f"export WANDB_API_KEY={'3f9a1c7e' * 5}\n{TANGLED}")
    assert "3f9a1c7e" not in verlc("lint", ".").stdout


def test_an_unreadable_file_is_not_blamed_on_another_and_can_be_ignored(verlc):
    write_script(name="good.sh")
    Path("odd.sh").write_bytes(Path("good.sh").read_text().encode("utf-16"))
    assert "Found 1 error in 2 files." in verlc("lint", ".").stdout
    assert [verlc("lint", ".", flag, "unreadable-input").exit_code for flag in ("--select", "--ignore")] == [2, 0]


def test_an_installer_with_an_archive_inside_is_no_job(verlc):
    Path("installer.sh").write_bytes(b'#!/bin/sh\nsh "$PREFIX/post.sh"\nexit\n\0\1')
    assert verlc("lint", ".").exit_code == 0


def test_a_releases_own_example_is_left_out_of_a_search(verlc, monkeypatch):
    example = Path(write_script("trainer.nnode=2"))
    digest = hashlib.sha256(example.read_bytes()).hexdigest()
    monkeypatch.setattr(upstream_examples, "_examples_of", lambda release: {digest} if release == PINNED[1] else set())
    assert coverage(verlc, ".", *PINNED)["upstream_examples"] == ["run.sh"]
    assert "left out: 1 unchanged file" in verlc("lint", ".", *PINNED).stdout
    for words in (["run.sh", *PINNED], [".", *PINNED, "--upstream-examples"], [".", "--profile", "verl-0.8.0"]):
        assert verlc("lint", *words).exit_code == 1
    example.write_text(example.read_text() + "\n")
    assert verlc("lint", ".", *PINNED).exit_code == 1


def test_a_file_of_any_commit_is_left_out_beside_the_package(verlc, monkeypatch):
    name = subprocess.check_output(["git", "hash-object", write_script("trainer.nnode=2")], text=True)
    monkeypatch.setattr(upstream_examples, "_history", lambda: {name[: upstream_examples.ID_LENGTH]})
    assert verlc("lint", ".", *PINNED).exit_code == 1
    Path("verl/trainer").mkdir(parents=True)
    assert coverage(verlc, ".", *PINNED)["upstream_examples"] == ["run.sh"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["verl-0.5.0", "easyr1-b44b311"])
def test_upstreams_real_examples_are_left_out(verlc, release):
    shutil.copytree(checkout(release) / "examples", "copied")
    inherited, copied = (coverage(verlc, str(at), "--profile", release) for at in (checkout(release), "copied"))
    scripts = {path.name for path in Path("copied").rglob("*.sh") if "verl.trainer.main" in path.read_text()}
    assert inherited["checked"] == 0
    for found in (inherited, copied):
        assert scripts <= {Path(path).name for path in found["upstream_examples"]}
