"""The estimator and the policy loss, each with only the settings that it reads."""

from __future__ import annotations

from verlc.upstream.lower import common
from verlc.upstream.lower.state import Lowering, Verdict

_CLIPPING = ("cispo", "clip_cov", "clipped", "dppo_kl", "dppo_tv", "geo_mean", "gspo", "gspo_sequence")
READERS = {
    "advantage.divide_by_std": ("grpo", "grpo_passk"),
    "advantage.gamma": ("gae", "reinforce_plus_plus"),
    "advantage.lam": ("gae",),
    "advantage.components": ("gdpo",),
    "loss.clip_low": _CLIPPING,
    "loss.clip_high": _CLIPPING,
    "loss.dual_clip": ("clipped", "dppo_kl", "dppo_tv", "gspo", "gspo_sequence"),
    "loss.tau_positive": ("sapo",),
    "loss.tau_negative": ("sapo",),
    "loss.dro_beta": ("dro",),
    "loss.covariance_share": ("clip_cov", "kl_cov"),
    "loss.covariance_low": ("clip_cov",),
    "loss.covariance_high": ("clip_cov",),
    "loss.covariance_kl_coef": ("kl_cov",),
}
"""The recipe's keys that act only under some estimators or policy losses."""
ESTIMATOR = "algorithm.adv_estimator"


def put_estimator(job: Lowering, samples_key: str) -> str:
    estimator = common.put_choice(job, "advantage.estimator", ESTIMATOR, "estimator")
    put_parameters(job, "advantage", estimator, ESTIMATOR)
    if estimator == "grpo_passk" and job.get(samples_key) == 1:
        job.reject(samples_key, f"`grpo_passk` compares two samples, and `{samples_key}` is 1", "raise it")
    return estimator


def put_parameters(job: Lowering, section: str, name: str, name_key: str) -> None:
    """The overlay's `parameters` of the estimator or loss `name`. All of them count while the name is unknown."""
    for key, target in job.overlay.parameters.items():
        if not target.startswith(f"{section}."):
            continue
        is_own = name == job.overlay.parameter_owners.get(key, name)
        if is_own and (name in READERS[target] or not job.known(name_key)):
            job.copy(key, target)
        else:
            note_unread(job, key, name)


def note_unread(job: Lowering, key: str, name: str) -> None:
    job.note(key, Verdict("informational", f"`{name}` does not read it"))
