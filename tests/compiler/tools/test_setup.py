from pathlib import Path

import pytest
import yaml
from pre_commit.clientlib import load_config

from tests import ROOT
from tests.compiler.cli.jobs import answer, write_script
from verlc.tools.setup.edits import HOOK

CONFIG, SETTINGS = Path(".pre-commit-config.yaml"), Path("verlc.toml")
RUFF = "- repo: https://example.org/ruff\n  rev: v1  # pinned\n  hooks: [{id: ruff}]\n"


@pytest.fixture(autouse=True)
def repository(verlc):
    Path(".git").mkdir()
    write_script("trainer.nnode=2", name="jobs/run.sh")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_after_it_only_a_new_fault_fails_and_a_second_run_changes_nothing(verlc):
    Path("requirements.txt").write_text("verl==0.8.0\n")
    result = answer(verlc("setup", "--json"))
    assert (result["profile"], result["guessed"]) == ("verl-0.8.0", False)
    assert SETTINGS.read_text() == 'profile = "verl-0.8.0"\n'
    assert verlc("lint", ".").exit_code == 0
    write_script("trainer.nnode=2", "data.sed=1", name="jobs/run.sh")
    before = files()
    assert {each["action"] for each in answer(verlc("setup", "--json"))["files"]} == {"kept"}
    assert files() == before
    (hook,) = load_config(str(CONFIG))["repos"][0]["hooks"]
    assert verlc(*hook["entry"].split()[1:], "jobs/run.sh").exit_code == 1


def test_a_guess_is_the_release_that_fits_most_jobs_and_says_so(verlc):
    for name in ("a.sh", "b.sh"):
        write_script("actor_rollout_ref.rollout.use_fire_sampling=True", name=name)
    result = verlc("setup")
    assert "pins verl-0.4.1, which is only a guess (it fits 3 of 3 jobs)" in result.stdout
    assert verlc("lint", ".", "--strict").exit_code == 0


def test_the_options(verlc):
    assert answer(verlc("setup", "--json", "jobs", "--profile", "verl-0.7.1", "--no-hook"))["profile"] == "verl-0.7.1"
    assert {str(path) for path in files()} == {"jobs/run.sh", "jobs/verlc.toml", "jobs/verlc.baseline"}
    assert "already names `verl-0.7.1`" in verlc("setup", "jobs", "--profile", "verl-0.8.0").stderr


def test_with_no_job_the_release_must_be_named(verlc):
    Path("jobs/run.sh").unlink()
    assert ("--profile" in verlc("setup").stderr, files()) == (True, {})


@pytest.mark.parametrize(
    ("name", "head", "tail"),
    [
        ("verlc.toml", "# Ours\n", "[paths]\n'/a' = '.'\n"),
        ("verlc.toml", "\ufeff", "strict = true\r\n"),
        ("pyproject.toml", "[project]\nname = 'x'\n[tool.verlc]  # lint\n", "strict = true\n[tool.ruff]\n"),
    ],
)
def test_existing_settings_gain_one_line(verlc, name, head, tail):
    Path(name).write_bytes((head + tail).encode())
    verlc("setup", "--profile", "verl-0.9.0")
    ending = "\r\n" if "\r" in tail else "\n"
    assert Path(name).read_bytes().decode() == f'{head}profile = "verl-0.9.0"{ending}{tail}'


@pytest.mark.parametrize(
    "text",
    [
        "",
        "repos: []  # none yet",
        "fail_fast: true",
        f"repos:\n# Python\n{RUFF}exclude: data/\n",
        f"\ufeffrepos:\n{RUFF}".replace("\n", "\r\n    "),
    ],
)
def test_existing_hooks_stay_as_written(verlc, text):
    CONFIG.write_bytes(text.encode())
    assert verlc("setup").exit_code == 0
    assert [hook["id"] for repo in load_config(str(CONFIG))["repos"] for hook in repo["hooks"]] == [
        "verlc",
        *["ruff"] * ("ruff" in text),
    ]
    kept = iter(CONFIG.read_bytes().decode())
    assert all(char in kept for char in text.replace(" []", ""))


@pytest.mark.parametrize("text", ["repos: [{repo: meta, hooks: []}]\n", "repos: [\n", "- a\n"])
def test_hooks_that_cannot_be_edited_stop_everything(verlc, text):
    CONFIG.write_text(text)
    before = files()
    result = verlc("setup")
    assert (result.exit_code, "id: verlc" in result.stderr, files()) == (1, True, before)


def test_the_entry_is_the_published_hook_with_the_installed_verlc():
    (published,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (local,) = yaml.safe_load(HOOK)[0]["hooks"]
    assert local | {"description": published["description"], "language": "python"} == published
