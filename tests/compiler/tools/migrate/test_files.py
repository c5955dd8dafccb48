"""Edits to scripts and YAML, and the command's options."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, write_script
from tests.compiler.tools.migrate.jobs import ACTOR, DYNAMIC, MODEL, PPO, ROLLOUT, START, migrate

OLD, NEW = "reward_model.reward_manager=dapo", "reward.reward_manager.name=dapo"
PINS = [
    "trainer.use_v1=false",
    f"{ROLLOUT}.seed=0",
    f"{ROLLOUT}.max_num_seqs=1024",
    f"{ROLLOUT}.calculate_log_probs=false",
]
SECRET = "hf_" + "aB3dE6gH9j" * 4


def rewritten(verlc, text, name="run.sh", source="0.8.0"):
    Path(name).write_bytes(text.encode())
    answer = migrate(verlc, source, "0.9.0", name, "--write")
    assert answer.status == 0, answer.document
    # test_pins.py is about these comments.
    return re.sub(
        r" `# kept from .*`|  # kept from [^\r\n]*|# \S+ is kept from .*\n", "", Path(name).read_bytes().decode()
    )


def passed_by_bash(**variables):
    stub = 'python3() { printf "%s\\n" "${@:3}"; }; export -f python3; bash run.sh'
    environment = {"PATH": "/usr/bin:/bin", **variables}
    return subprocess.run(["bash", "-c", stub], env=environment, capture_output=True, text=True).stdout.splitlines()


def test_variables_comments_and_layout_stay(verlc):
    before = f"""#!/bin/bash
# verlc: profile=verl-0.8.0
manager=${{MANAGER:-dapo}}   # shapes the reward
{START} {DYNAMIC} \\
\t"reward_model.reward_manager=$manager"   \\
\t"$@" 2>&1 | tee log
"""
    after = before.replace("reward_model.reward_manager", "reward.reward_manager.name").replace("0.8.0", "0.9.0")
    assert rewritten(verlc, before) == after.replace('\t"$@"', "".join(f"\t{pin} \\\n" for pin in PINS) + '\t"$@"')


@pytest.mark.parametrize(
    "script",
    [
        f"{START} {DYNAMIC} {OLD}",
        f"{START} \\\n  {DYNAMIC} \\\n  {OLD}\necho done >&2\n",
        f"{START} --config-name=ppo_trainer \\\n  {DYNAMIC} {OLD} $@\n",
        f"{START} {DYNAMIC} {OLD} --config-name ppo_trainer\n",
        f'A=(\n  {DYNAMIC}\n  {OLD}  # why\n)\nB=()\n{START} \\\n  "${{A[@]}}" \\\n  "${{B[@]}}"\n',
        f'A="{DYNAMIC} {OLD}"\n{START} $A\n',
        f'CMD=({START} {DYNAMIC} {OLD})\n"${{CMD[@]}}"\n',
        f'CMD="{START} {DYNAMIC} {OLD}"\neval "$CMD"\n',
        f'bash -c "{START} {DYNAMIC} {OLD}"\n',
        f'run() {{\n  {START} {DYNAMIC} "$@"\n}}\nrun {OLD}\n',
    ],
)
def test_bash_passes_the_new_words(verlc, script):
    rewritten(verlc, script)
    words = passed_by_bash()
    assert sorted(word for word in words if "ppo_trainer" not in word and word[0] != "-") == sorted(
        [*VERL_WORDS, NEW, *PINS]
    )


def test_neighbouring_last_lines_are_removed_together(verlc):
    gone = "  reward_model.micro_batch_size_per_gpu=4 \\\n  reward_model.use_dynamic_bsz=true\n"
    Path("run.sh").write_text(f"{START} {DYNAMIC} \\\n{gone}echo after\n")
    migrate(verlc, "0.7.0", "0.7.1", "run.sh", "--write")
    assert Path("run.sh").read_text() == f"# verlc: profile=verl-0.7.1\n{START} {DYNAMIC}\necho after\n"


def test_every_launch_and_every_side_of_a_branch_is_migrated(verlc):
    script = f'X=()\nif [ "$SHAPE" = yes ]; then X=({OLD}); fi\n{START} {DYNAMIC} "${{X[@]}}"\n{START} {DYNAMIC}\n'
    rewritten(verlc, script)
    words = passed_by_bash(SHAPE="yes")
    assert (words.count(NEW), words.count(PINS[0])) == (1, 2)


def test_a_word_that_no_path_reaches_is_pointed_out(verlc):
    script = write_script(before="on=false; if $on; then X=ray_init.num_cpus=64; fi")
    assert migrate(verlc, "0.5.0", "0.9.0", script).fate("ray_init.num_cpus") == ("informational", "noted")


def test_a_reference_follows_its_key(verlc):
    script = write_script(OLD, "'trainer.experiment_name=${reward_model.reward_manager}'")
    assert "trainer.experiment_name=${reward.reward_manager.name}" in migrate(verlc, "0.5.0", "0.9.0", script).argv


def test_a_key_put_together_by_the_shell_is_left_to_the_user(verlc):
    answer = migrate(
        verlc, "0.5.0", "0.9.0", write_script("$section.reward_manager=dapo", before="section=reward_model")
    )
    assert (answer.status, answer.fields["reward_model.reward_manager"]["class"]) == (1, "needs-input")


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_yaml_keeps_its_comments_and_line_endings(verlc, mark, newline):
    before = """# Our job
algorithm: {adv_estimator: grpo}
actor_rollout_ref:
    actor:
        use_dynamic_bsz: true
        grad_clip: 0.5  # tuned
    rollout:
        name: vllm
        n: 4
"""
    after = "# verlc: profile=verl-0.9.0\n" + before.replace(
        "        grad_clip", "        optim:\n            clip_grad"
    )
    after += "        seed: 0\n        max_num_seqs: 1024\n        calculate_log_probs: false\n"
    after += "trainer:\n    use_v1: false\n"
    saved = [mark + text.replace("\n", newline) for text in (before, after)]
    assert rewritten(verlc, saved[0], "job.yaml", "0.7.1") == saved[1]


def test_a_section_stays_in_place_when_its_only_key_moves_within_it(verlc):
    Path("job.yaml").write_text("critic:\n  model:\n    fsdp_config:\n      fsdp_size: 4\ndata:\n  shuffle: true\n")
    migrate(verlc, "0.7.1", "0.8.0", "job.yaml", "--write", "--", *VERL_WORDS)
    assert Path("job.yaml").read_text().endswith("\ncritic:\n  fsdp:\n    fsdp_size: 4\ndata:\n  shuffle: true\n")


def test_a_sourced_script_and_a_config_of_ones_own_are_edited_too(verlc):
    Path("mine.yaml").write_text("hydra: {searchpath: [pkg://verl.trainer.config]}\ndefaults: [ppo_trainer, _self_]\n")
    with Path("mine.yaml").open("a") as file:
        file.write("ray_init:\n  num_cpus: 64\n")
    Path("common.sh").write_text("COMMON=(trainer.profile_steps=null)\n")
    base = ['--config-path="$PWD"', "--config-name=mine", *VERL_WORDS]
    answer = migrate(
        verlc, "0.5.0", "0.9.0", write_script('"${COMMON[@]}"', before=". ./common.sh", base=base), "--write"
    )
    assert (answer.status, len(answer.document["files"])) == (0, 3)
    assert Path("common.sh").read_text() == "COMMON=(global_profiler.steps=null)\n"
    assert Path("mine.yaml").read_text().endswith("ray_kwargs:\n  ray_init:\n    num_cpus: 64\n")


@pytest.mark.parametrize("has_its_own", [True, False])
def test_another_checkouts_script_never_changes_our_config_of_the_same_name(verlc, monkeypatch, has_its_own):
    config = "worker:\n  actor:\n    optim:\n      warmup_style: constant\n"
    for folder in ("ours", "theirs"):
        Path(folder, ".git").mkdir(parents=True)
    for folder in ("ours", "theirs")[: 1 + has_its_own]:
        Path(folder, "job.yaml").write_text(config)
    Path("theirs/run.sh").write_text("python3 -m verl.trainer.main config=job.yaml worker.rollout.n=4\n")
    monkeypatch.chdir("ours")
    answer = migrate(verlc, "easyr1-0.3.2", "easyr1", "../theirs/run.sh", "--write", "--force")
    assert (answer.status, Path("job.yaml").read_text() == config) == (int(has_its_own), has_its_own)
    if has_its_own:
        assert "by hand" in answer.fields["worker.actor.optim.warmup_style"]["reason"]


def test_a_dumps_classes_and_nulls_follow_the_target(verlc):
    Path("job.yaml").write_text("critic:\n  profiler:\n    ranks: null\n")
    assert migrate(verlc, "0.4.1", "0.9.0", "job.yaml", "--write", "--", *PPO).status == 0
    assert "ranks: []" in Path("job.yaml").read_text()


@pytest.mark.slow
def test_a_whole_dump_of_the_oldest_release_reaches_the_newest(verlc, verl_release):
    Path("job.yaml").write_text((verl_release("0.4.1") / "verl/trainer/config/ppo_trainer.yaml").read_text())
    answer = migrate(verlc, "0.4.1", "0.9.1", "job.yaml", "--write", "--", *VERL_WORDS)
    assert answer.status == 0, [field for field in answer.fields.values() if field["class"][0] in "un"]
    assert verlc("lint", "job.yaml", "--profile", "verl-0.9.1", "--", *VERL_WORDS).exit_code == 0


def test_a_script_with_windows_line_endings_is_not_made_worse(verlc):
    Path("run.sh").write_bytes(Path(write_script(OLD)).read_bytes().replace(b"\n", b"\r\n"))
    result = verlc("migrate", "run.sh", "--profile", "verl-0.8.0", "--to", "verl-0.9.0", "--write")
    assert result.exit_code == 1
    assert "crlf-line-endings" in result.stderr
    assert b"\n" not in Path("run.sh").read_bytes().replace(b"\r\n", b"")


def test_the_diff_applies_and_only_write_changes_the_file(verlc):
    before = Path(write_script(OLD)).read_text()
    diff = verlc("migrate", "run.sh", "--profile", "verl-0.8.0", "--to", "verl-0.9.0").stdout
    assert Path("run.sh").read_text() == before
    added = [line[1:] for line in diff.splitlines()[2:] if line.startswith("+")]
    rewritten(verlc, before)
    assert added == [line for line in Path("run.sh").read_text().splitlines() if line not in before.splitlines()]
    assert not migrate(verlc, "0.9.0", "0.9.0", "run.sh").document["diff"]


def test_a_job_that_cannot_be_kept_is_written_only_by_force(verlc):
    before = Path(write_script("data.sampler.class_name=Mine")).read_text()
    assert not migrate(verlc, "0.7.1", "0.9.0", "run.sh", "--write").document["written"]
    assert Path("run.sh").read_text() == before
    assert migrate(verlc, "0.7.1", "0.9.0", "run.sh", "--write", "--force").status == 1
    assert "sampler" not in Path("run.sh").read_text()


def test_a_read_only_file_is_left_alone(verlc):
    Path(write_script(OLD)).chmod(0o444)
    assert migrate(verlc, "0.8.0", "0.9.0", "run.sh", "--write").status == 2


def test_words_after_the_dashes_are_migrated_too(verlc):
    assert migrate(verlc, "0.8.0", "0.9.0", write_script(), "--", OLD).document["overrides"] == [NEW]
    alone = verlc("migrate", "--profile", "verl-0.8.0", "--to", "verl-0.9.0", "--", *VERL_WORDS, OLD)
    assert alone.stdout.split() == [*VERL_WORDS, NEW, *PINS]


def test_launch_picks_one_command(verlc):
    Path("run.sh").write_text(f"{START} {DYNAMIC} {OLD}\n" * 2)
    migrate(verlc, "0.8.0", "0.9.0", "run.sh", "--launch", "2", "--write")
    assert [NEW in line for line in Path("run.sh").read_text().splitlines() if START in line] == [False, True]


def test_verbose_lists_the_keys_that_stay(verlc):
    words = ["migrate", write_script(), "--profile", "verl-0.8.0", "--to", "verl-0.9.0"]
    assert [f"kept {ACTOR}.use_dynamic_bsz" in verlc(*words, *more).stderr for more in ([], ["-v"])] == [False, True]


def test_a_guessed_release_is_said_to_be_one(verlc):
    assert "--profile" in verlc("migrate", write_script("ray_init.num_cpus=64"), "--to", "verl").stderr


def test_a_guess_is_written_only_by_force(verlc):
    words = ["migrate", write_script("ray_init.num_cpus=64"), "--to", "verl", "--write"]
    before = Path("run.sh").read_text()
    refused = verlc(*words)
    assert (refused.exit_code, "--profile" in refused.stderr, Path("run.sh").read_text()) == (1, True, before)
    verlc(*words, "--force")
    assert Path("run.sh").read_text() != before


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_secret_stays_in_the_file_and_out_of_the_output(verlc, form):
    kwargs = f"+custom_reward_function.reward_kwargs.api_key={SECRET}"
    words = ["migrate", write_script(kwargs, OLD), "--profile", "verl-0.5.0", "--to", "verl-0.9.0", *form]
    result = verlc(*words, "--", f"+data.token={SECRET}", "ray_init.num_cpus=64")
    assert SECRET not in result.output
    verlc(*words, "--write")
    assert f"+reward.custom_reward_function.reward_kwargs.api_key={SECRET}" in Path("run.sh").read_text()


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["run.sh", "--to", "easyr1"], 1, "verlc translate"),
        (["run.sh", "--to", "verl-7"], 2, "choose from"),
        (["absent.sh", "--to", "verl"], 2, "does not exist"),
        (["empty.sh", "--to", "verl"], 1, "launches nothing"),
        (["run.sh", "--to", "verl", "--force"], 2, "--write"),
    ],
)
def test_bad_input(verlc, words, status, says):
    write_script(f"{MODEL}.path=model")
    Path("empty.sh").write_text("echo hello\n")
    result = verlc("migrate", *words)
    assert (result.exit_code, says in result.stderr) == (status, True)
