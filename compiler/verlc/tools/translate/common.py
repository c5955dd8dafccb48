"""The steps that raising to verl and to EasyR1 share."""

from __future__ import annotations

from verlc.recipe.fields import recipe_fields
from verlc.tools.diff.meaning import BEYOND_ANY_RATIO, is_under
from verlc.tools.translate.state import Raising


def put_basics(job: Raising, sampler: str, model: str) -> None:
    """The lowering overlay's plain copies in reverse, and the keys that both systems spell alike."""
    for key, source in job.overlay.copies.items():
        if not is_under(source, *job.stand_ins):
            is_optional = recipe_fields()[source].default is None
            job.copy(source, key, None if is_optional else ...)
    job.copy("name", "trainer.experiment_name")
    if job.get("logging.project") != recipe_fields()["logging.project"].default:
        job.copy("logging.project", "trainer.project_name")
    loggers = [name for name in job.get("logging.to") or [] if name not in job.facts["lacks_loggers"]]
    job.set("trainer.logger", loggers, "logging.to")
    job.copy("placement.gradient_checkpointing", f"{model}.enable_gradient_checkpointing", True)
    job.copy("sampling.top_k", f"{sampler}.top_k", -1)
    for source, key in (("data.seed", "data.seed"), ("sampling.seed", f"{sampler}.seed")):
        job.copy(source, key)
        if source not in job.keys_of:
            job.approximate(f"{job.profile.id} has no key for this seed", source)
    if frozen := job.known("schedule.frozen_iterations"):
        job.set("trainer.critic_warmup", frozen + 1, "schedule.frozen_iterations")


def put_parameters(job: Raising, policy: str) -> None:
    for key, source in job.overlay.parameters.items():
        if job.overlay.parameter_owners.get(key, policy) == policy:
            job.copy(source, key)


def put_clips(job: Raising, low_key: str, high_key: str, cap_key: str) -> None:
    """Neither system can turn a bound off, so it is put where no ratio reaches."""
    policy = job.known("loss.policy")
    if policy == "importance_sampling":
        for key, value in ((low_key, 1.0), (high_key, BEYOND_ANY_RATIO), (cap_key, BEYOND_ANY_RATIO)):
            job.set(key, value, "loss.policy")
        return
    job.copy("loss.clip_low", low_key)
    job.copy("loss.clip_high", high_key)
    if policy in job.facts["capped_losses"]:
        job.copy("loss.dual_clip", cap_key, BEYOND_ANY_RATIO)


def put_validation_times(job: Raising, samples_key: str) -> None:
    job.copy("validation.before_training", "trainer.val_before_train", False)
    job.copy("validation.only", "trainer.val_only")
    if job.get("validation.only"):
        job.set("trainer.val_before_train", True)
    job.copy("validation.logged_samples", samples_key)


def put_requirements(job: Raising) -> None:
    """The overlay's `requires`: settings that a release needs before it can run some feature."""
    for entry in job.facts["requires"]:
        is_used = all(job.uses(section) for section in entry.get("uses", []))
        if is_used and all(job.get(key) in values for key, values in entry.get("when", {}).items()):
            for key, value in entry["set"].items():
                job.set(key, value)
