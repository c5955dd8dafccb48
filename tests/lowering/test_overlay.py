"""The overlays cover their profiles, and their claims hold."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowering.jobs import EASYR1, VERL, Lowered
from verlc.lower.classify import UNCLASSIFIED, verdict_for
from verlc.lower.job import lower_config
from verlc.lower.overlay import overlay_of
from verlc.profiles import load_profile
from verlc.recipe.problems import NEEDS_VALUE, validate_tree

pytestmark = pytest.mark.usefixtures("inputs")

ENGINES = ["dp", "megatron", "mindspeed", "veomni", "torchtitan"]
EVERYTHING_ON = [
    (
        VERL,
        """A.use_kl_loss=True algorithm.use_kl_in_reward=True algorithm.kl_ctrl.type=adaptive M.lora_rank=8 data.seed=3
        O.lr_scheduler_type=cosine A.loss_agg_mode=seq-mean-token-sum-norm A.loss_scale_factor=64 O.lr_warmup_steps=4
        data.filter_overlong_prompts=True A.clip_ratio_low=null +O.override_optimizer_config.eps=1e-6""",
    ),
    (VERL, "model_engine=megatron M.lora.rank=8 O.lr_decay_style=cosine +O.override_optimizer_config.adam_beta1=0.8"),
    (VERL, "model_engine=veomni"),
    (VERL, "model_engine=torchtitan O.decay_type=cosine"),
    (EASYR1, "M.lora.rank=8 algorithm.kl_type=adaptive O.lr_scheduler_type=cosine O.min_lr_ratio=0.1"),
    (EASYR1, "algorithm.use_kl_loss=true trainer.max_steps=5 O.lr_warmup_steps=2"),
]
JOBS = [(EASYR1, ""), *((VERL, f"model_engine={engine}") for engine in ENGINES), *EVERYTHING_ON]


@pytest.mark.parametrize(("profile", "changes"), JOBS)
def test_every_key_of_every_engine_is_classified(profile, changes):
    config = Lowered(profile, changes).job.only_config()
    lowering = lower_config(config, {})
    assert len(config.values) > 150
    assert [key for key in config.values if verdict_for(lowering, key) == UNCLASSIFIED] == []


OTHER_NAMES = {
    "grpo": "rloo",
    "vanilla": "gspo",
    "default": "gspo",
    "kl": "abs",
    "low_var_kl": "abs",
    "token": "seq",
    "token-mean": "token-sum",
    "seq-mean-token-sum-norm": "token-sum",
    "constant": "cosine",
    "cosine": "constant",
    "adaptive": "fixed",
    "train.jsonl": "other.jsonl",
    "reward.py": "other.py",
}


def changed(key, value):
    """A word that gives the key another sensible value."""
    if isinstance(value, dict):
        return f"{key}.extra=1"
    if isinstance(value, bool):
        return f"{key}={not value}"
    if isinstance(value, int | float):
        is_count = isinstance(value, int) and not key.endswith("top_p")
        return f"{key}={max(value, 0) + 16 if is_count else value * 0.9 or 1e-7}"
    if isinstance(value, list):
        return f"{key}={[item / 2 for item in value]}".replace(" ", "")
    if value is None:
        return f"{key}={'wrap.jinja' if key.endswith(('template', 'format_prompt')) else 3}"
    return f"{key}={OTHER_NAMES.get(value, f'{value}2')}"


@pytest.mark.parametrize(("profile", "changes"), [(VERL, ""), *EVERYTHING_ON])
def test_changing_a_carried_key_changes_the_recipe_at_its_target(profile, changes):
    before = Lowered(profile, changes)
    lowering = lower_config(before.job.only_config(), {})
    carried = {key: v.target for key, v in lowering.verdicts.items() if v.kind in ("exact", "conformant")}
    assert before.status == "ready"
    assert len(carried) > 30

    def at(lowered, target):
        return {key: value for key, value in lowered.recipe.items() if f"{key}.".startswith(f"{target}.")}

    for key, target in carried.items():
        word = changed(key, lowering.get(key))
        after = Lowered(profile, f"{changes} {'++' if profile == VERL else ''}{word}")
        assert not after.job.load_errors, word
        assert at(after, target) != at(before, target), word
        assert after.result.recipe or key in after.keys_classed("unsupported"), word


ODD_VALUES = [
    "null",
    "-1",
    "0",
    "2.5",
    "nan",
    "inf",
    "true",
    "abc",
    "''",
    "[]",
    "[a,1]",
    "{a:1}",
    "???",
    "__UNKNOWN_X__",
]


@pytest.mark.parametrize(("profile", "changes"), [(VERL, ""), *EVERYTHING_ON])
@settings(max_examples=30)
@given(data=st.data())
def test_an_odd_value_is_reported_and_never_makes_a_broken_recipe(profile, changes, data):
    keys = sorted(lower_config(Lowered(profile, changes).job.only_config(), {}).verdicts)
    check_odd_value(profile, changes, data.draw(st.sampled_from(keys)), data.draw(st.sampled_from(ODD_VALUES)))


@pytest.mark.slow
@pytest.mark.parametrize(("profile", "changes"), [(VERL, ""), *EVERYTHING_ON])
def test_every_odd_value_for_every_key_that_is_read(profile, changes):
    for key in lower_config(Lowered(profile, changes).job.only_config(), {}).verdicts:
        for value in ODD_VALUES:
            check_odd_value(profile, changes, key, value)


def check_odd_value(profile, changes, key, value):
    word = f"{'++' if profile == VERL else ''}{key}={value}"
    result = Lowered(profile, f"{changes} {word}").result
    if result.status == "invalid":
        assert any(found.severity == "error" for found in result.diagnostics), word
    elif result.recipe:
        problems = validate_tree(result.recipe)[1]
        assert {problem.rule for problem in problems} <= {NEEDS_VALUE}, word
        assert result.status == "needs-input" or not problems, word


@pytest.mark.parametrize(
    ("key", "table", "registry"),
    [
        ("algorithm.adv_estimator", "estimator", "AdvantageEstimator"),
        ("actor_rollout_ref.actor.policy_loss.loss_mode", "policy", "register_policy_loss"),
    ],
)
def test_each_registered_name_is_carried_or_unsupported(key, table, registry):
    profile = load_profile(VERL)
    overlay = overlay_of(profile)
    named = {*overlay.choices[table], *(name for limit in overlay.limits for name in limit.when.get(key, []))}
    assert named == set(profile.facts("choices")[f"verl.trainer.ppo.core_algos.{registry}"]["values"])


def test_each_claim_cites_a_file_that_verl_has(verl_source):
    overlay = overlay_of(load_profile(VERL))
    cited = {claim.source for claim in (*overlay.limits, *overlay.rules)}
    assert {source for source in cited if not (verl_source / "verl" / source).is_file()} == set()
