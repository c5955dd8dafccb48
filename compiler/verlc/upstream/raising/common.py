"""The steps of raising that need more than a row, and that the systems share."""

from verlc.recipe.normal import BEYOND_ANY_RATIO
from verlc.upstream.raising.state import Raising


def put_policy_loss(job: Raising) -> None:
    """No system can turn clipping off, so importance sampling gets bounds that no ratio reaches."""
    policy = job.known("loss.policy")
    job.choose("loss.policy")
    if policy == "importance_sampling":
        for name, value in (("clip_low", 1.0), ("clip_high", BEYOND_ANY_RATIO), ("dual_clip", BEYOND_ANY_RATIO)):
            job.set(job.key(f"loss.{name}"), value, "loss.policy")


def put_first_validation(job: Raising) -> None:
    """Upstream validates first by default, and stops after that validation if the job only validates."""
    first = "validation.before_training"
    job.write(first, job.get("validation.only") or job.get(first) or False)
