"""Lint errs exactly when verl's own start-up code raises, on configs with seeded mutations."""

import json
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from tests import ORACLE
from tests.compiler.lint.jobs import CRITIC, GRPO, KL, TEACHER, TEACHERS, config_of, words_of
from verlc.lint.checks import check
from verlc.lint.job import load_job
from verlc.upstream.profiles import Profile, load_profile

GLOBAL_MICRO = (
    "A.ppo_micro_batch_size=16 A.ppo_micro_batch_size_per_gpu=null "
    "critic.ppo_micro_batch_size=16 critic.ppo_micro_batch_size_per_gpu=null"
)
MEGATRON_TREE = "--config-name=ppo_megatron_trainer"
ENGINE_WORKERS = "trainer.use_legacy_worker_impl=disable"
ULYSSES = "A.ulysses_sequence_parallel_size=2 M.use_remove_padding=true"
REWARD_MODEL = "reward_model.enable=true reward_model.micro_batch_size_per_gpu=2"
MOONCAKE = "R.disaggregation.enabled=true R.disaggregation.transfer_backend=mooncake R.disaggregation.bootstrap_port=80"


def on_engines(*engines):
    return [f"model_engine={engine} {KL} {CRITIC}" for engine in engines]


EVERYWHERE = [
    "",
    f"{KL} {CRITIC}",
    f"{CRITIC} {GLOBAL_MICRO}",
    f"A.use_dynamic_bsz=true {KL} algorithm.adv_estimator=gae {ULYSSES}",
    f"M.lora_rank=8 {KL} R.val_kwargs.do_sample=true",
    "algorithm.use_kl_in_reward=true algorithm.kl_ctrl.type=adaptive Ref.log_prob_micro_batch_size_per_gpu=4",
]
WITH_TWO_TREES = [*EVERYWHERE, f"{MEGATRON_TREE} {KL} {CRITIC}", f"{MEGATRON_TREE} A.use_dynamic_bsz=true"]
WITH_REWARD_LOOP = [
    "R.expert_parallel_size=2",
    "R.name=trtllm R.expert_parallel_size=2 +R.moe_tensor_parallel_size=2 R.tensor_model_parallel_size=4",
    "reward.reward_model.enable=true reward.reward_model.rollout.name=vllm",
]
MIGRATED = (
    "reward_model.enable=true reward_model.rollout.name=vllm reward_model.enable_resource_pool=true "
    "reward_model.nnodes=1"
)
WITH_DISTILLATION = [
    *EVERYWHERE,
    *WITH_REWARD_LOOP,
    *on_engines("megatron", "veomni", "torchtitan"),
    f"model_engine=veomni {CRITIC} {GLOBAL_MICRO}",
    f"{MOONCAKE} R.name=sglang",
    f"{TEACHER} distillation.distillation_loss.loss_mode=forward_kl_topk T.teacher_model.inference.max_model_len=2048",
    TEACHERS,
]
WITH_V1 = [
    *WITH_DISTILLATION,
    f"{MOONCAKE} R.full_determinism=true",
    "model_engine=megatron A.megatron.dynamic_context_parallel=true A.megatron.max_seqlen_per_dp_cp_rank=64",
]
# What is added to a plain GRPO job, to reach each release's checks.
EXTRAS = {
    "0.9.1": [
        *WITH_V1,
        "trainer.v1.trainer_mode=separate_async",
        "model_engine=megatron A.megatron.router_replay.mode=R2",
        "model_engine=veomni algorithm.rollout_correction.bypass_mode=true",
    ],
    "0.9.0": [*WITH_V1, *on_engines("mindspeed")],
    "0.8.0": [*WITH_DISTILLATION, *on_engines("mindspeed"), MIGRATED],
    "0.7.1": [
        *WITH_TWO_TREES,
        *WITH_REWARD_LOOP,
        f"{ENGINE_WORKERS} {KL} {CRITIC}",
        *(f"model_engine={engine} {ENGINE_WORKERS} {KL}" for engine in ("veomni", "torchtitan")),
        MIGRATED,
    ],
    "0.7.0": [*WITH_TWO_TREES, f"{ENGINE_WORKERS} {KL} {CRITIC}", f"{REWARD_MODEL} reward_model.rollout.name=vllm"],
    "0.6.1": [*WITH_TWO_TREES, "R.expert_parallel_size=2", REWARD_MODEL],
    "0.5.0": [*WITH_TWO_TREES, REWARD_MODEL],
    "0.4.1": [*WITH_TWO_TREES, REWARD_MODEL, "R.multi_turn.enable=true R.multi_turn.tool_config_path=tools.yaml"],
}
VALUES = "null 0 1 3 -1 64 600 1.5 true false abc '' '4' [] [1] [cpu] {} {a:1} ??? k1 sync R2 sglang megatron".split()  # noqa: SIM905
CHECKING_FILES = (
    *("utils/config.py", "utils/profiler/config.py", "trainer/main_ppo.py", "trainer/ppo/utils.py"),
    *("trainer/ppo/ray_trainer.py", "workers/config/*.py", "experimental/reward_loop/reward_loop.py"),
)
# The functions whose reads decide whether verl starts.
CHECKING = re.compile(
    r"def (?:__post_init__|_?validate\w*|need_\w+|run|run_ppo|add_\w+|migrate\w+|check_configured|_resolve_\w+"
    r"|per_replica\w+)\(.*?(?=\n *def |\n@|\Z)",
    re.DOTALL,
)


class BeforeTraining(Profile):
    """Without the faults that show only in training, or never."""

    skipped = ("training",)

    def overlay(self, name):
        overlay = super().overlay(name)
        if name != "faults":
            return overlay
        checks = {name: group for name, group in overlay["checks"].items() if group.get("stage") not in self.skipped}
        early = {name: table for name, table in overlay.items() if name not in ("typing", "training")}
        return early | {"checks": checks}


class StartUpOnly(BeforeTraining):
    """Without the checks that verl makes only once its workers run, which the oracle cannot reach."""

    skipped = ("training", "setup")


class Release:
    """One release's sound override lists, with upstream's verdict and lint's on any list."""

    def __init__(self, version, source, oracle):
        self.source, self.oracle = source, oracle
        self.profile = f"verl-{version}"
        self.start_up = StartUpOnly(self.profile, load_profile(self.profile).folder, {})
        self.workers = BeforeTraining(self.profile, self.start_up.folder, {})
        self.bases = [sorted(words_of(GRPO, extra), key=MEGATRON_TREE.__ne__) for extra in EXTRAS[version]]

    def verdict(self, words):
        print(json.dumps(words), file=self.oracle.stdin, flush=True)
        return json.loads(self.oracle.stdout.readline())

    def checked_names(self):
        """The words in verl's checking code, so that mutations favour the keys that it reads."""
        paths = [path for pattern in CHECKING_FILES for path in (self.source / "verl").glob(pattern)]
        code = " ".join(body for path in paths for body in CHECKING.findall(path.read_text()))
        return {*re.findall(r"""[."'](\w+)""", code), "_target_"}


@pytest.fixture(
    scope="module", params=[pytest.param(v, marks=() if v == "0.9.0" else pytest.mark.slow) for v in EXTRAS]
)
def release(request, verl_release):
    source = verl_release(request.param)
    command = [sys.executable, "-B", ORACLE, source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oracle:
        yield Release(request.param, source, oracle)


def keys_of(config):
    """Every leaf and section, and each dataclass field that the YAML leaves out."""
    facts = config.profile.facts("dataclasses")
    keys = {key.rsplit(".", up)[0] for key in config.values for up in range(key.count(".") + 1)}
    for key, target in config.values.items():
        if key.endswith("._target_") and target in facts["aliases"]:
            fields = facts["classes"][facts["aliases"][target]]["fields"]
            keys |= {key.removesuffix("_target_") + field for field in fields}
    return sorted(keys - {"model_engine"})


def mutations_of(key):
    return [f"~{key}", f"+{key}.stray=1", f"+{key}_stray=1", *(f"++{key}={value}" for value in VALUES)]


def random_cases(release, seed, count):
    generator, names = random.Random(seed), release.checked_names()
    keys = [keys_of(config_of(base, release.profile)) for base in release.bases]
    checked = [[key for key in each if key.rpartition(".")[2] in names] for each in keys]
    for _ in range(count):
        index = generator.randrange(len(keys))
        pool = generator.choices([checked[index], keys[index]], weights=[4, 1])[0]
        chosen = generator.sample(pool, generator.choice([1, 1, 2, 3]))
        yield index, [generator.choice(mutations_of(key)) for key in chosen]


def disagreements(release, cases):
    found, refusals = [], []
    for index, changes in cases:
        words = [*release.bases[index], *changes]
        verdict, job = release.verdict(words), load_job(None, words, profile=release.profile)
        if verdict["stage"] == "compose" or job.load_errors:
            continue
        refusals.append(verdict["stage"] == "start-up")
        check(job.only_config())  # The late checks must cope with the same values.
        errors = check(replace(job.only_config(), profile=release.start_up))
        if bool(errors) != refusals[-1]:
            found.append((index, changes, verdict["error"], [error.message for error in errors]))
    assert min(refusals.count(True), refusals.count(False)) > len(refusals) // 20
    return found


def test_each_base_is_sound_for_both(release):
    for base in release.bases:
        assert (base, release.verdict(base)) == (base, {"stage": "ok", "error": None})
        assert check(replace(config_of(base, release.profile), profile=release.workers)) == []


def test_a_few_mutations(release):
    assert disagreements(release, random_cases(release, 0, 25)) == []


@pytest.mark.parametrize(
    ("release", "index", "word"),
    [
        ("0.9.1", 0, "++ray_kwargs.ray_init.runtime_env=0"),
        ("0.9.1", 15, "++distillation.teacher_models.math.num_replicas=???"),
        ("0.8.0", 0, "++reward_model.rollout.data_parallel_size=???"),
        ("0.7.1", 0, "+reward_model.enable.stray=1"),
    ],
    indirect=["release"],
)
def test_rare_refusals(release, index, word):
    words = [*release.bases[index], word]
    assert release.verdict(words)["stage"] == "start-up"
    assert len(check(replace(config_of(words, release.profile), profile=release.start_up))) == 1


@pytest.mark.slow
def test_many_mutations(release):
    assert disagreements(release, random_cases(release, 1, 1000)) == []


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.slow)])
def test_batches_are_shared_out_as_the_workers_do(release, count):
    generator = random.Random(0)
    for _ in range(count):
        section = generator.choice(["A", "critic"])
        micro = generator.choice(["ppo_micro_batch_size_per_gpu", "ppo_micro_batch_size"])
        changes = (
            f"{CRITIC} M.use_remove_padding=true critic.model.use_remove_padding=true critic.ppo_mini_batch_size=32 "
            f"R.n={generator.choice([1, 3, 4])} {section}.ppo_mini_batch_size={generator.choice([4, 24, 32, 48])} "
            f"{section}.ulysses_sequence_parallel_size={generator.choice([1, 1, 2, 4])} "
            f"{section}.ppo_micro_batch_size_per_gpu=null {section}.{micro}={generator.choice([1, 2, 3, 8, 16])}"
        )
        words = words_of(GRPO, changes)
        verdict = release.verdict(words)
        assert bool(check(replace(config_of(words, release.profile), profile=release.workers))) == (
            verdict["stage"] != "ok"
        ), (changes, verdict)
