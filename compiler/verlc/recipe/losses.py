"""Which settings each policy loss and each advantage estimator reads. This module does not need pydantic."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Clip = Literal["ratio", "log-ratio", "probability", "kl"]


class PolicyLoss(NamedTuple):
    clips: Clip | None = None
    """What `clip_low` and `clip_high` bound: the ratio, its logarithm, or DPPO's change of probability or binary KL."""
    others: tuple[str, ...] = ()
    """The other fields of `loss` that it reads."""
    aggregation: str | None = None
    """The aggregation that it uses, whatever `loss.aggregation` says."""

    @property
    def settings(self) -> tuple[str, ...]:
        return ("clip_low", "clip_high", *self.others) if self.clips else self.others


POLICY_LOSSES: Mapping[str, PolicyLoss] = {
    "clipped": PolicyLoss("ratio", ("dual_clip",)),
    "cispo": PolicyLoss("ratio"),
    "clip_cov": PolicyLoss("ratio", ("covariance_share", "covariance_low", "covariance_high")),
    "dppo_kl": PolicyLoss("kl", ("dual_clip",)),
    "dppo_tv": PolicyLoss("probability", ("dual_clip",)),
    "dro": PolicyLoss(others=("dro_beta",)),
    "geo_mean": PolicyLoss("log-ratio", aggregation="seq-mean-token-mean"),
    "gpg": PolicyLoss(),
    "gspo": PolicyLoss("ratio", ("dual_clip",)),
    "gspo_sequence": PolicyLoss("ratio", ("dual_clip",)),
    "importance_sampling": PolicyLoss(),
    "kl_cov": PolicyLoss(others=("covariance_share", "covariance_kl_coef")),
    "sapo": PolicyLoss(others=("tau_positive", "tau_negative")),
}


def policy_loss(policy: str) -> PolicyLoss:
    """Nothing is known of the user's own."""
    return POLICY_LOSSES.get(policy, PolicyLoss())


ESTIMATOR_SETTINGS: Mapping[str, tuple[str, ...]] = {
    "gae": ("gamma", "lam"),
    "gdpo": ("components",),
    "grpo": ("divide_by_std",),
    "grpo_passk": ("divide_by_std",),
    "reinforce_plus_plus": ("gamma",),
}
"""The fields of `advantage` that each estimator reads. The other estimators read none."""

WRITTEN_AS = {"importance_sampling": "clipped", "gspo_sequence": "gspo"}
"""The loss to use where a system lacks one. `clipped` with bounds out of reach is importance sampling, and the two
forms of GSPO have the same gradient."""


def readers_of(key: str) -> list[str]:
    """The losses or estimators that read a recipe key, such as `loss.dual_clip`. Empty if it depends on neither."""
    section, _, name = key.partition(".")
    if section == "loss":
        return [policy for policy, loss in POLICY_LOSSES.items() if name in loss.settings]
    return [each for each, settings in ESTIMATOR_SETTINGS.items() if section == "advantage" and name in settings]
