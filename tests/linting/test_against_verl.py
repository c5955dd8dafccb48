"""Lint errs exactly when verl's own start-up code raises, on configs with seeded mutations."""

import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from linting.jobs import CRITIC, GRPO, KL, TEACHER, TEACHERS, VERL, config_of, words_of
from verlc.job import load_job
from verlc.lint import check
from verlc.profiles import Profile, load_profile

GLOBAL_MICRO = (
    "A.ppo_micro_batch_size=16 A.ppo_micro_batch_size_per_gpu=null "
    "critic.ppo_micro_batch_size=16 critic.ppo_micro_batch_size_per_gpu=null"
)
ENGINES = ("dp", "megatron", "veomni", "torchtitan", "mindspeed")
BASES = [
    words_of(GRPO, extra)
    for extra in (
        "",
        *(f"model_engine={engine} {KL} {CRITIC}" for engine in ENGINES),
        *(f"model_engine={engine} {CRITIC} {GLOBAL_MICRO}" for engine in ("dp", "veomni")),
        f"A.use_dynamic_bsz=true {KL} algorithm.adv_estimator=gae A.ulysses_sequence_parallel_size=2",
        f"M.lora_rank=8 {KL} R.val_kwargs.do_sample=true R.expert_parallel_size=2 R.full_determinism=true",
        "R.name=trtllm R.expert_parallel_size=2 +R.moe_tensor_parallel_size=2 R.tensor_model_parallel_size=4",
        "R.disaggregation.enabled=true R.disaggregation.transfer_backend=mooncake R.disaggregation.bootstrap_port=80",
        "reward.reward_model.enable=true reward.reward_model.rollout.name=vllm",
        "model_engine=megatron A.megatron.dynamic_context_parallel=true A.megatron.max_seqlen_per_dp_cp_rank=64",
        f"{TEACHER} distillation.distillation_loss.loss_mode=forward_kl_topk "
        "T.teacher_model.inference.max_model_len=2048",
        TEACHERS,
    )
]
VALUES = "null 0 1 3 -1 64 600 1.5 true false abc '' '4' [] [1] [cpu] {} {a:1} ??? k1 sync R2 sglang megatron".split()  # noqa: SIM905
# The functions whose reads decide whether verl starts.
CHECKING = re.compile(
    r"def (?:__post_init__|_?validate\w*|need_\w+|run_ppo|check_configured|_resolve_\w+|per_replica\w+)"
    r"\(.*?(?=\n *def |\n@|\Z)",
    re.DOTALL,
)


class StartUpOnly(Profile):
    """Without the checks that verl makes only once its workers run, which the oracle cannot reach."""

    def overlay(self, name):
        overlay = super().overlay(name)
        if name != "checks":
            return overlay
        return {**overlay, "checks": [group for group in overlay["checks"] if not group.get("late")]}


START_UP = StartUpOnly(VERL, load_profile(VERL).folder)


@pytest.fixture(scope="module")
def upstream(verl_source):
    command = [sys.executable, "-B", Path(__file__).with_name("upstream_oracle.py"), verl_source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oracle:

        def verdict(words):
            print(json.dumps(words), file=oracle.stdin, flush=True)
            return json.loads(oracle.stdout.readline())

        yield verdict


@pytest.fixture(scope="module")
def checked_names(verl_source):
    """The words in verl's checking code, so that mutations favour the keys that it reads."""
    files = ["utils/config.py", "utils/profiler/config.py", "trainer/main_ppo.py", "trainer/ppo/utils.py"]
    paths = [*(verl_source / "verl" / file for file in files), *(verl_source / "verl/workers/config").glob("*.py")]
    code = " ".join(body for path in paths for body in CHECKING.findall(path.read_text()))
    return {*re.findall(r"""[."'](\w+)""", code), "_target_"}


def keys_of(base):
    """Every leaf and section, and each dataclass field that the YAML leaves out."""
    config = config_of(base)
    facts = config.profile.facts("dataclasses")
    keys = {key.rsplit(".", up)[0] for key in config.values for up in range(key.count(".") + 1)}
    for key, target in config.values.items():
        if key.endswith("._target_"):
            fields = facts["classes"][facts["aliases"][target]]["fields"]
            keys |= {key.removesuffix("_target_") + field for field in fields}
    return sorted(keys - {"model_engine"})


def mutations_of(key):
    return [f"~{key}", f"+{key}.stray=1", f"+{key}_stray=1", *(f"++{key}={value}" for value in VALUES)]


def random_cases(seed, count, checked_names):
    generator = random.Random(seed)
    keys = [keys_of(base) for base in BASES]
    checked = [[key for key in each if key.rpartition(".")[2] in checked_names] for each in keys]
    for _ in range(count):
        index = generator.randrange(len(BASES))
        pool = generator.choices([checked[index], keys[index]], weights=[4, 1])[0]
        chosen = generator.sample(pool, generator.choice([1, 1, 2, 3]))
        yield BASES[index], [generator.choice(mutations_of(key)) for key in chosen]


def disagreements(upstream, cases):
    found, stages = [], []
    for base, changes in cases:
        verdict = upstream([*base, *changes])
        job = load_job(None, [*base, *changes], profile=VERL)
        if verdict["stage"] == "compose" or job.load_errors:
            continue
        stages.append(verdict["stage"])
        check(job.only_config())  # The late checks must cope with the same values.
        errors = check(replace(job.only_config(), profile=START_UP))
        if bool(errors) != (verdict["stage"] == "start-up"):
            found.append((BASES.index(base), changes, verdict["error"], [error.message for error in errors]))
    assert min(stages.count("ok"), stages.count("start-up")) > len(stages) // 20
    return found


@pytest.mark.parametrize("base", BASES, ids=range(len(BASES)))
def test_each_base_is_sound_for_both(upstream, base):
    assert upstream(base) == {"stage": "ok", "error": None}
    assert check(config_of(base)) == []


def test_a_few_mutations(upstream, checked_names):
    assert disagreements(upstream, random_cases(0, 60, checked_names)) == []


@pytest.mark.slow
def test_many_mutations(upstream, checked_names):
    assert disagreements(upstream, random_cases(1, 2000, checked_names)) == []
