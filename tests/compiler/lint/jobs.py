"""Sound override lists to start from, and lint's findings on a list."""

from verlc.lint.checks import check
from verlc.lint.job import load_job

VERL, EASYR1 = "verl-0.9.0", "easyr1-b44b311"
_SECTIONS = {
    "A": "actor_rollout_ref.actor",
    "M": "actor_rollout_ref.model",
    "R": "actor_rollout_ref.rollout",
    "Ref": "actor_rollout_ref.ref",
    "T": "distillation.teacher_models",
}

GRPO = (
    "data.train_batch_size=64 A.ppo_mini_batch_size=32 A.ppo_micro_batch_size_per_gpu=2 R.name=vllm R.n=4 "
    "R.log_prob_micro_batch_size_per_gpu=4 algorithm.adv_estimator=grpo"
)
KL = "A.use_kl_loss=true Ref.log_prob_micro_batch_size_per_gpu=4"
CRITIC = "algorithm.adv_estimator=gae critic.ppo_micro_batch_size_per_gpu=2"
TEACHER = "distillation.enabled=true distillation.nnodes=1 T.teacher_model.model_path=org/teacher"
TEACHERS = "distillation.enabled=true distillation.nnodes=1 " + " ".join(
    f"+T.{name}.key={name} +T.{name}.model_path=org/{name} +T.{name}.num_replicas=2 +T.{name}.inference.name=vllm"
    for name in ("math", "code")
)
EASYR1_GRPO = "worker.actor.model.model_path=org/model worker.rollout.n=4"


def spelt_out(word):
    """`+A.x=1` with the section's full name."""
    bare = word.lstrip("+~")
    head, dot, rest = bare.partition(".")
    return word.removesuffix(bare) + _SECTIONS.get(head, head) + dot + rest


def words_of(*texts):
    return [spelt_out(word) for text in texts for word in text.split()]


def config_of(words, profile=VERL, **options):
    job = load_job(None, words, profile=profile, **options)
    assert not job.load_errors, [found.message for found in job.load_errors]
    return job.only_config()


def findings(changes, profile=VERL):
    return check(config_of(words_of(GRPO if profile == VERL else EASYR1_GRPO, changes), profile))
