import math
import random

import pytest
import yaml

from tests.compiler.tools.diagnose.logs import DIED, VERL_JOB, from_actor
from verlc.core.trees import nest
from verlc.tools.diagnose.metrics import Step, troubles
from verlc.tools.diagnose.signatures import chosen_by_code

HEALTHY = {
    "actor/entropy": 0.4,
    "actor/grad_norm": 0.3,
    "actor/pg_loss": 0.01,
    "actor/ppo_kl": 0.0001,
    "critic/score/mean": 0.5,
    "critic/score/max": 1.0,
    "critic/score/min": 0.0,
    "critic/advantages/max": 1.7,
    "critic/advantages/min": -1.7,
    "response_length/mean": 300.0,
    "response_length/clip_ratio": 0.02,
    "training/rollout_probs_diff_mean": 0.004,
}
NO_SCORE = {"critic/score/mean": 0.0, "critic/score/max": 0.0}
# What changes from step 11 on.
WRONG = {
    "gradient-not-finite": {"actor/grad_norm": math.nan},
    "responses-random": {"actor/entropy": 9.1, "response_length/clip_ratio": 0.8, "critic/score/mean": 0.0},
    "rollout-mismatch": {"training/rollout_probs_diff_mean": 0.3},
    "reward-collapse": {"critic/score/mean": 0.02},
    "responses-cut-off": {"response_length/clip_ratio": 0.98},
    "responses-vanished": {"response_length/mean": 1.0},
    "reward-constant": {"critic/score/mean": 1.0, "critic/score/min": 1.0},
    "advantages-zero": {"critic/advantages/max": 0.0, "critic/advantages/min": -0.0},
    "updates-too-large": {"actor/grad_norm": 900.0},
}


def verl_step(number, metrics):
    return from_actor(" - ".join([f"step:{number}", *(f"{name}:{value}" for name, value in metrics.items())]))


def numpy_step(number, metrics):
    return verl_step(number, {name: f"np.float64({value})" for name, value in metrics.items()})


def easyr1_step(number, metrics):
    tree = nest({name.replace("/", "."): value for name, value in metrics.items()})
    first, *rest = from_actor(f"Step {number}\n{yaml.dump(tree)}", 7, "Runner").splitlines()
    return "\n".join([first, from_actor("another worker writes"), *rest])


def run(change, step=verl_step):
    return [step(number, HEALTHY | (change if number > 10 else {})) for number in range(1, 36)]


def found(*steps):
    return [each.id for each in troubles([Step(number, number, HEALTHY | own) for number, own in enumerate(steps)])]


def test_every_trouble_has_a_run():
    assert list(WRONG) == list(chosen_by_code("metrics"))


@pytest.mark.parametrize("step", [verl_step, numpy_step, easyr1_step])
@pytest.mark.parametrize("name", WRONG)
def test_a_run_that_goes_wrong(diagnose, name, step):
    (finding,) = diagnose(*run(WRONG[name], step))["findings"]
    assert (finding["id"], finding["role"]) == (name, "root")
    assert finding["keys"]


def test_it_points_at_the_first_bad_step_and_folds_what_follows(diagnose):
    (finding,) = diagnose(*run({"actor/grad_norm": math.nan, **NO_SCORE}))["findings"]
    assert (finding["id"], finding["line"]) == ("gradient-not-finite", 11)
    assert [each["id"] for each in finding["consequences"]] == ["reward-collapse", "reward-constant"]


def test_a_crash_comes_first(diagnose):
    findings = diagnose(*run(WRONG["rollout-mismatch"]), DIED)["findings"]
    assert [(each["id"], each["role"]) for each in findings] == [
        ("ray-worker-died", "root"),
        ("rollout-mismatch", "other"),
    ]


def test_longer_responses_get_room(diagnose):
    report = diagnose(*run(WRONG["responses-cut-off"]), options=["--profile", "verl-0.9.0", "--", *VERL_JOB])
    assert report["findings"][0]["overrides"][0]["word"] == "data.max_response_length=4096"


@pytest.mark.parametrize("batch", [4, 8, 32, 512])
@pytest.mark.parametrize("start", [0.05, 0.5, 0.9])
def test_a_noisy_run_that_learns_raises_no_alarm_at_any_step(batch, start):
    rng, steps = random.Random(batch), []
    for number in range(120):
        scores = [float(rng.random() < start + (0.95 - start) * number / 200) for _ in range(batch)]
        own = {
            "critic/score/mean": sum(scores) / batch,
            "critic/score/max": max(scores),
            "critic/score/min": min(scores),
        }
        own |= {"actor/grad_norm": rng.lognormvariate(0, 1), "actor/entropy": 0.5 * 0.97**number}
        own |= {"perf/total_num_tokens": 400 * batch, "prompt_length/mean": 100}
        steps.append(Step(number, number, HEALTHY | own))
        assert troubles(steps) == [], number


@pytest.mark.parametrize(
    "steps",
    [
        [{"actor/grad_norm": math.inf}, {}, {}, {"actor/grad_norm": math.inf}],
        [{}] * 5 + [{"actor/grad_norm": math.nan}] + [{}] * 3,
        [{"actor/entropy": 8.0, "critic/score/mean": 0.4}] * 5,
        [{"response_length/mean": 2.0, "response_length/clip_ratio": 1.0}] * 5,
        [{}] * 20 + [{"critic/score/mean": 0.05}] + [{}] * 2,
        [{"critic/score/mean": -0.6, "critic/score/min": -1.0}] * 20,
        [NO_SCORE, NO_SCORE],
    ],
    ids=["loss-scaling", "one-skip", "summed-entropy", "labels", "one-hard-batch", "negative-scores", "too-early"],
)
def test_what_is_no_trouble(steps):
    assert found(*steps) == []


def test_a_reward_that_never_finds_an_answer():
    assert found(*[NO_SCORE] * 4) == ["reward-constant"]


def test_a_resumed_job_that_never_trains(diagnose):
    log = [from_actor("Resuming from /ckpt/global_step_60"), verl_step(60, {"val-core/acc/mean@1": 0.5})]
    assert [each["id"] for each in diagnose(*log)["findings"]] == ["resumed-without-steps"]
    assert diagnose(*log, verl_step(61, HEALTHY))["findings"] == []
    assert diagnose(log[0], options=["--", *VERL_JOB, "trainer.logger=[wandb]"])["findings"] == []
