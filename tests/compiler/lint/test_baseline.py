import json
import random
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import answer, codes, write_script
from tests.compiler.frontend.discover.test_repositories import BASE, own_entry

FILE = Path("verlc.baseline")
OLD = ("trainer.nnode=2", "+trainer.total_epochs=3")


@pytest.fixture(autouse=True)
def repository(verlc):
    Path(".git").mkdir()
    Path("verlc.toml").write_text('profile = "verl-0.9.0"\n')


def recorded():
    return [(each["file"], each["code"]) for each in json.loads(FILE.read_text())["findings"]]


def new_keys(verlc, *words):
    result = verlc("lint", "--json", *words)
    found = [each for each in answer(result)["diagnostics"] if each["severity"] != "info"]
    assert result.exit_code == any(each["severity"] == "error" for each in found)
    return [each["keys"][0] for each in found]


def test_only_new_findings_fail_and_the_old_ones_are_counted(verlc):
    write_script(*OLD, name="jobs/run.sh")
    assert "Recorded 2 findings in verlc.baseline." in verlc("lint", "--write-baseline").stdout
    result = verlc("lint", "jobs/run.sh", "--strict")
    assert result.exit_code == 0
    assert "hides 2 errors" in result.stdout
    assert "Found no new faults" in result.stdout
    assert len(new_keys(verlc, ".", "--no-baseline")) == answer(verlc("lint", "--json", "."))["in_baseline"] == 2
    write_script("data.sed=1", *OLD, name="jobs/run.sh")
    write_script(OLD[0], name="jobs/copy.sh")
    assert new_keys(verlc, ".") == ["trainer.nnode", "data.sed"]


def test_it_survives_moved_lines_new_values_and_another_checkout(verlc, monkeypatch):
    write_script(*OLD, name="a/jobs/run.sh", before="source /cluster/options.sh")
    Path("a/.git").mkdir()
    verlc("lint", "a", "--write-baseline")
    Path("a").rename("b")
    monkeypatch.chdir("b/jobs")
    chance = random.Random(0)
    for _ in range(10):
        words = [f"trainer.nnode={chance.randrange(9)}", OLD[1], "data.seed=1"]
        chance.shuffle(words)
        write_script(
            *words, before="\n" * chance.randrange(9) + " " * chance.randrange(4) + "source /cluster/options.sh"
        )
        assert verlc("lint", "run.sh", "--strict").exit_code == 0
    write_script(*OLD, before="source /cluster/others.sh")
    assert codes(verlc("lint", "--json", "run.sh")) == ["unchecked-script"]


def test_the_same_fault_in_one_more_launch_is_new(verlc):
    old = Path(write_script("trainer.nnode=2")).read_text()
    verlc("lint", "--write-baseline")
    Path("run.sh").write_text(old.replace("nnode=2", "nnode=4") + old)
    (found,) = answer(verlc("lint", "--json", "."))["diagnostics"]
    assert "nnode=4" in found["excerpt"]


def test_a_warning_that_becomes_an_error_is_new(verlc):
    Path("verlc.toml").unlink()
    write_script("actor_rollout_ref.rollout.mode=sync")
    verlc("lint", "--write-baseline", "--profile", "verl-0.9.0")
    assert verlc("lint", ".", "--profile", "verl-0.9.0").exit_code == 0
    FILE.write_text(FILE.read_text().replace('"error"', '"warning"'))
    assert verlc("lint", ".", "--profile", "verl-0.9.0").exit_code == 1


def test_a_run_replaces_only_what_it_looked_at(verlc):
    for name in ("a.sh", "b.sh", "gone.sh"):
        write_script(*OLD, name=name)
    verlc("lint", "--write-baseline")
    Path("gone.sh").unlink()
    for name in ("a.sh", "b.sh"):
        write_script(name=name)
    verlc("lint", "a.sh", "--write-baseline", "--select", "unknown-key")
    assert recorded() == [("a.sh", "key-exists"), ("b.sh", "key-exists"), ("b.sh", "unknown-key")]
    assert answer(verlc("lint", "--json", "--write-baseline")) == {"baselines": [{"file": FILE.name, "findings": 0}]}
    assert (recorded(), verlc("lint", ".").exit_code) == ([], 0)


def test_no_secret_or_hash_of_one_is_stored(verlc):
    def baseline_with(secret):
        write_script(f"trainer.wandb_api_key={secret}", before=f"export WANDB_API_KEY={secret}")
        verlc("lint", "--write-baseline")
        return FILE.read_text()

    assert baseline_with("3f9a1c7e" * 5) == baseline_with("b24d8e06" * 5)
    assert ("run.sh", "committed-secret") in recorded()


def test_fix_leaves_old_findings_alone(verlc):
    old = Path(write_script(OLD[1])).read_text()
    verlc("lint", "--write-baseline")
    verlc("lint", ".", "--fix")
    assert Path("run.sh").read_text() == old
    verlc("lint", ".", "--fix", "--no-baseline")
    assert Path("run.sh").read_text() == old.replace("+trainer", "trainer")


def test_the_hook_checks_a_shared_file_through_the_scripts_that_use_it(verlc):
    own_entry("lab", BASE + "bonus: 1\n", "print(config.bonus)")
    Path("common.sh").write_text("TP=2\n")
    size = "actor_rollout_ref.rollout.tensor_model_parallel_size"
    write_script(f"{size}=$TP", "bonus=2", OLD[1], module="lab.main", before="source common.sh")
    verlc("lint", "--write-baseline")
    assert new_keys(verlc, "--only-jobs", "lab/config/mine.yaml", "common.sh") == []
    Path("common.sh").write_text("TP=3\n")
    assert size in answer(verlc("lint", "--json", "--only-jobs", "common.sh"))["diagnostics"][0]["keys"]
    Path("common.sh").write_text("TP=2\n")
    Path("lab/config/mine.yaml").write_text(BASE)
    assert new_keys(verlc, "--only-jobs", "lab/config/mine.yaml") == ["bonus"]


def test_a_baseline_as_an_editor_on_windows_saves_it(verlc):
    write_script(*OLD)
    verlc("lint", "--write-baseline")
    FILE.write_bytes(FILE.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert verlc("lint", ".").exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"baseline_format": 2}', "upgrade verlc"),
        ('{\n<<<<<<< HEAD\n"a": 1}', "baseline:2 is not valid JSON"),
        ("[]", "not a baseline"),
        ('{"baseline_format": 1, "findings": [{"file": "a"}]}', "not a baseline"),
    ],
)
@pytest.mark.parametrize("words", [["."], ["--write-baseline"]])
def test_a_baseline_that_cannot_be_read_is_refused_and_kept(verlc, text, cause, words):
    write_script(*OLD)
    FILE.write_text(text)
    result = verlc("lint", *words)
    assert (result.exit_code, cause in result.stderr, FILE.read_text()) == (2, True, text)


@pytest.mark.parametrize("words", [["--fix"], ["--", "data.seed=1"], ["gone.sh"]])
def test_nothing_is_written_for_less_than_whole_files(verlc, words):
    write_script(*OLD)
    assert (verlc("lint", "--write-baseline", *words).exit_code, FILE.exists()) == (2, False)


def test_rules_are_ignored_by_path(verlc):
    with Path("verlc.toml").open("a") as file:
        file.write('[per-file-ignores]\n"old/" = ["unknown-*"]\n"*.slurm" = ["*"]\n')
    for name in ("run.sh", "old/2024/run.sh", "jobs/run.slurm"):
        write_script(*OLD, name=name)
    found = [(each["file"], each["code"]) for each in answer(verlc("lint", "--json", "."))["diagnostics"]]
    assert found == [("run.sh", "unknown-key"), ("run.sh", "key-exists"), ("old/2024/run.sh", "key-exists")]


def test_a_renamed_file_keeps_its_findings_and_a_copy_does_not(verlc):
    write_script(*OLD)
    verlc("lint", "--write-baseline")
    write_script(*OLD, name="copy.sh")
    assert new_keys(verlc, "copy.sh") == ["trainer.nnode", "trainer.total_epochs"]
    Path("run.sh").unlink()
    assert new_keys(verlc, "copy.sh") == []
    write_script("trainer.nnode=3", OLD[1], name="copy.sh")
    assert new_keys(verlc, "copy.sh") == ["trainer.nnode"]


def test_the_hook_refuses_a_commit_that_only_breaks_the_settings(verlc):
    assert verlc("lint", "--only-jobs", "verlc.toml").exit_code == 0
    Path("verlc.toml").write_text("profile =\n")
    assert verlc("lint", "--only-jobs", "verlc.toml").exit_code == 2
