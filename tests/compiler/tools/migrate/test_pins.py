"""The comment on each pin, `--pins maths`, and the line that names the release."""

import json
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, write_script
from tests.compiler.tools.migrate.jobs import ACTOR, DYNAMIC, ROLLOUT, START, migrate
from tests.compiler.tools.migrate.test_files import PINS, passed_by_bash


def pins_in(answer):
    return {field["target"] for field in answer.fields.values() if field["action"] == "pinned"}


@pytest.mark.parametrize(
    ("script", "is_beside"),
    [
        (f"{START} \\\n  {DYNAMIC}\n", True),
        (f'{START} \\\n  {DYNAMIC} \\\n  "$@" 2>&1 | cat\n', True),
        (f'CMD=(\n  {START}\n  {chr(10).join(VERL_WORDS)}\n)\n"${{CMD[@]}}"\n', True),
        (f"bash <<EOF\n{START} \\\n  {DYNAMIC}\nEOF\n", True),
        (f"{START} {DYNAMIC}\n", False),
        (f"A='\n  {chr(10).join(VERL_WORDS)}\n'\n{START} $A\n", False),
    ],
)
def test_each_pin_has_its_reason_and_bash_does_not_pass_it_on(verlc, script, is_beside):
    Path("run.sh").write_text(script)
    assert migrate(verlc, "0.8.0", "0.9.0", "run.sh", "--write").status == 0
    comments = [line for line in Path("run.sh").read_text().splitlines() if "kept from verl-0.8.0: " in line]
    assert len(comments) == len(PINS)
    for pin in PINS:
        assert any((pin if is_beside else f"# {pin.partition('=')[0]} is") in line for line in comments)
    assert sorted(passed_by_bash()) == sorted([*VERL_WORDS, *PINS])


def test_a_yaml_file_has_them_too(verlc):
    Path("job.yaml").write_bytes(b"defaults: [ppo_trainer, _self_]\r\ntrainer:\r\n  nnodes: 1\r\n")
    migrate(verlc, "0.8.0", "0.9.0", "job.yaml", "--write", "--force")
    text = Path("job.yaml").read_bytes().decode()
    assert "\r\n    seed: 0  # kept from verl-0.8.0: vLLM's seeds started at 0, and the default is now 42\r\n" in text
    assert text.count("# kept from") == len(PINS)


def test_a_pin_that_is_removed_later_takes_its_comment_along(verlc):
    Path("run.sh").write_text(f"{START} \\\n  {DYNAMIC}\n")
    for route in (("0.8.0", "0.9.0"), ("0.9.0", "0.8.0")):
        assert migrate(verlc, *route, "run.sh", "--write").status == 0
    text = Path("run.sh").read_text()
    assert ("seed" in text, "trainer pads" in text, text.count("kept from")) == (False, False, 2)


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ([], set()),
        # The new trainer lacks this estimator.
        (["algorithm.adv_estimator=remax"], {"trainer.use_v1"}),
        # The weights would start to act once the sampler's probabilities are computed.
        (["algorithm.rollout_correction.rollout_is=token"], {f"{ROLLOUT}.calculate_log_probs"}),
    ],
)
def test_only_pins_that_change_the_maths(verlc, words, kept):
    old, new = write_script(*words, name="old.sh"), write_script(*words, name="new.sh")
    answer = migrate(verlc, "0.8.0", "0.9.0", new, "--write", "--pins=maths")
    assert (answer.status, pins_in(answer)) == (0, {f"{ROLLOUT}.seed", *kept})
    assert answer.fate(f"{ROLLOUT}.max_num_seqs") == ("lowered", "noted")
    assert "max_num_seqs" not in Path(new).read_text()
    assert verlc("diff", "--strict", old, new, "--profile-a=verl-0.8.0").exit_code == 0


def test_a_pin_without_which_the_job_would_not_start_stays(verlc):
    words = ["data.train_batch_size=2", f"{ACTOR}.ppo_mini_batch_size=2", f"{ROLLOUT}.n=2", "trainer.n_gpus_per_node=2"]
    answer = migrate(verlc, "0.6.1", "0.7.0", write_script(*words), "--pins=maths")
    assert (answer.status, f"{ROLLOUT}.agent.num_workers" in pins_in(answer)) == (0, True)


def test_the_release_is_named_even_if_nothing_else_changes(verlc):
    before = Path(write_script()).read_text()
    migrate(verlc, "0.9.0", "0.9.1", "run.sh", "--write", "--pins=maths")
    assert (
        Path("run.sh").read_text().replace("# verlc: profile=verl-0.9.1\n", "", 1)
        == before
        != Path("run.sh").read_text()
    )


@pytest.mark.parametrize(
    ("source", "target", "word", "new"),
    [
        ("0.5.0", "0.9.0", "ray_init.num_cpus=64", "ray_kwargs.ray_init.num_cpus"),
        ("0.7.0", "0.8.0", "reward_model.num_workers=3", "reward.num_workers"),
        ("0.7.1", "0.9.0", "reward_model.num_workers=3", "reward.num_workers"),
        ("0.7.1", "0.8.0", "critic.model.fsdp_config.param_offload=true", "critic.fsdp.param_offload"),
        ("0.8.0", "0.9.0", f"{ROLLOUT}.skip.enable=true", "skip.rollout.enable"),
    ],
)
def test_diff_knows_a_renamed_key_in_both_directions(verlc, source, target, word, new):
    old, moved = (write_script("algorithm.adv_estimator=gae", word, name=name) for name in ("old.sh", "new.sh"))
    migrate(verlc, source, target, moved, "--write", "--force")
    name = new.rpartition(".")[2]

    def listed(*words):
        found = json.loads(verlc("diff", "--json", *words).stdout)
        return [each for group in ("learned", "placement") for each in found[group] if each["key"].endswith(name)]

    assert listed(old, moved, f"--profile-a=verl-{source}") == listed(moved, old, f"--profile-b=verl-{source}") == []
    other = "false" if word.endswith("true") else "7"
    [found] = listed(old, moved, f"--profile-a=verl-{source}", "--", f"{new}={other}")
    assert (found["a"], found["b"]) == (json.loads(word.partition("=")[2]), json.loads(other))


def test_the_critic_s_micro_batch_for_all_gpus_becomes_one_for_each(verlc):
    words = ["algorithm.adv_estimator=gae", "critic.use_dynamic_bsz=false", "critic.ppo_micro_batch_size=32"]
    answer = migrate(verlc, "0.4.1", "0.7.1", write_script(*words))
    assert (answer.status, "critic.ppo_micro_batch_size_per_gpu=4" in answer.argv) == (0, True)
