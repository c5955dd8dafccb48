import subprocess
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, answer, codes, write_script

NAMED = "# verlc: profile=verl-0.9.0"


def spoil(old, new):
    path = Path(write_script(before=NAMED))
    clean = path.read_bytes()
    path.write_bytes(clean.replace(old.encode(), new.encode()))
    assert path.read_bytes() != clean
    return path, clean


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        (NAMED, f"\ufeff{NAMED}"),
        ("grpo \\\n", "grpo \\ \n"),
        ("grpo \\\n", "grpo \\\n\n"),
        ("rollout.n=4", "rollout.n = 4"),
        ("  algorithm.", "  +algorithm."),
    ],
)
def test_a_safe_fix_gives_the_clean_file_back_once(verlc, old, new):
    path, clean = spoil(old, new)
    path.chmod(0o750)
    assert "1 fixable with `--fix`" in verlc("lint", path).stdout
    assert path.read_bytes() != clean
    result = verlc("lint", "--fix", path)
    assert (result.exit_code, path.read_bytes(), path.stat().st_mode & 0o777) == (0, clean, 0o750)
    assert "Fixed 1 fault in 1 file" in result.stderr
    assert verlc("lint", "--fix", path).stderr == ""


@pytest.mark.parametrize("new", ["grpo \\\n  # it's $best \\\n", "grpo \\ # the $best\n", "grpo # it's $best\n"])
def test_a_comment_inside_a_command_is_kept_and_made_harmless(verlc, new):
    path, _ = spoil("grpo \\\n", new)
    assert verlc("lint", "--fix", path).exit_code == 0
    assert new[new.index("#") :].rstrip(" \\\n") in path.read_text()
    words = subprocess.check_output(["bash", "-uc", f'python3() {{ echo "$@"; }}; source {path}'], text=True)
    assert words.split()[2:] == VERL_WORDS


@pytest.mark.parametrize(("old", "new"), [("grpo \\\n", "grpo\n"), ("rollout.name", "rollout.nmae")])
def test_a_guess_needs_unsafe_fixes(verlc, old, new):
    path, clean = spoil(old, new)
    assert "`--fix --unsafe-fixes`" in verlc("lint", "--fix", path).stdout
    assert path.read_bytes() != clean
    assert (verlc("lint", "--fix", "--unsafe-fixes", path).exit_code, path.read_bytes()) == (0, clean)


def test_no_fix_to_a_key_is_safe_while_the_release_is_a_guess(verlc):
    text = Path(write_script("+trainer.nnodes=1")).read_text()
    verlc("lint", "--fix", "run.sh")
    assert Path("run.sh").read_text() == text


def test_diff_prints_a_patch_and_changes_nothing(verlc):
    path, clean = spoil("  actor_rollout_ref.rollout.n", "  +actor_rollout_ref.rollout.n")
    spoilt, result = path.read_bytes(), verlc("lint", "--diff", "--fix", "--unsafe-fixes", path)
    assert (result.exit_code, path.read_bytes()) == (1, spoilt)
    assert answer(verlc("lint", "--diff", "--json", "--unsafe-fixes", path))["diff"] == result.stdout
    subprocess.run(["git", "apply", "-p0"], input=result.stdout_bytes, check=True)
    assert verlc("lint", path).exit_code == 0
    assert path.read_bytes() == clean.replace(b"  actor_rollout_ref.rollout.name", b"  +actor_rollout_ref.rollout.name")
    assert verlc("lint", "--diff", path).exit_code == 0


def test_a_secret_stays_in_the_file_and_out_of_the_diff(verlc):
    secret = "0f3c" * 10
    path = Path(write_script("+trainer.nnodes=1", f"+data.api_key={secret}", before=NAMED))
    assert secret not in verlc("lint", "--diff", path).stdout
    verlc("lint", "--fix", path)
    assert f"  trainer.nnodes=1 \\\n  +data.api_key={secret}" in path.read_text()


def test_a_link_stays_a_link(verlc):
    path, clean = spoil("\n", "\r\n")
    Path("link.sh").symlink_to(path)
    verlc("lint", "--fix", "link.sh")
    assert (Path("link.sh").is_symlink(), path.read_bytes()) == (True, clean)


def test_an_ignored_rule_is_not_fixed(verlc):
    path, _ = spoil("\n", "\r\n")
    verlc("lint", "--fix", "--ignore", "crlf-line-endings", path)
    assert codes(verlc("lint", "--json", path)) == ["crlf-line-endings"]


def test_a_moved_section_takes_a_prefix_only_on_its_added_keys(verlc):
    script = write_script("custom_reward_function.path=/x/r.py", "+custom_reward_function.reward_kwargs.k=3")
    verlc("lint", "--fix", "--profile", "verl-0.9.0", script)
    words = Path(script).read_text().split()
    assert {"reward.custom_reward_function.path=/x/r.py", "++reward.custom_reward_function.reward_kwargs.k=3"} < {
        *words
    }


def test_turning_on_a_reward_model_is_unsafe(verlc):
    script = write_script("reward_model.enable=True")
    before = Path(script).read_text()
    verlc("lint", "--fix", "--profile", "verl-0.9.0", script)
    assert Path(script).read_text() == before
    verlc("lint", "--fix", "--unsafe-fixes", "--profile", "verl-0.9.0", script)
    assert "reward.reward_model.enable=True" in Path(script).read_text()
