"""Which backend runs which loss. `train`, its help and the manual all read this."""

import os
from itertools import groupby
from typing import NamedTuple

from verlc.core.suggest import did_you_mean
from verlc.recipe.references import is_reference
from verlc.tools.flags.losses import LossBackendError, NamedLoss
from verlc.upstream.profiles import Profile, load_profile, newest_profiles, profile_ids
from verlc.upstream.release_losses import has_loss, known_bugs

OWN_BACKENDS = ("local", "fsdp")
_NOT_OFFERED = {
    "megatron": "`--backend verl --dry-run` prints the equal verl command, to which `model_engine=megatron` and its "
    "parallel sizes can be added; or train with `--backend fsdp` or `--backend local`",
    "jax": "use `--backend local`, which runs every loss on a CPU or one GPU",
}


class Support(NamedTuple):
    runs: bool
    bugs: tuple[str, ...] = ()


def support(loss: NamedLoss, profile: Profile, has_critic: bool = False) -> Support:
    if not has_loss(profile, loss.policy):
        return Support(runs=False)
    return Support(True, tuple(known_bugs(profile, [loss.policy, *["critic"] * (has_critic or loss.has_critic)])))


def backends_of(loss: NamedLoss) -> str:
    """Where a loss runs, with consecutive releases written as a range."""
    places = list(OWN_BACKENDS)
    oldest_first = [load_profile(name) for system in _systems() for name in reversed(profile_ids(system))]
    for (_, runs), releases in groupby(oldest_first, lambda profile: (profile.system, support(loss, profile).runs)):
        first, *later = (profile.id for profile in releases)
        if runs:
            places.append(f"{first} to {later[-1]}" if later else first)
    return ", ".join(places)


def upstream_of(backend: str) -> Profile | None:
    """The profile that a backend's name means, or None for one of ours."""
    if backend in OWN_BACKENDS:
        return None
    if backend in _NOT_OFFERED:
        raise LossBackendError(f"verlc has no `{backend}` backend", _NOT_OFFERED[backend])
    names = [*OWN_BACKENDS, *_systems(), *profile_ids()]
    if backend not in names and not os.path.exists(backend):
        choices = f"choose {' or '.join(OWN_BACKENDS)}, or with --dry-run one of {', '.join(profile_ids())}"
        raise LossBackendError(f"there is no backend `{backend}`", did_you_mean(backend, names, choices))
    return load_profile(backend)


def check_loss_on_release(loss: NamedLoss, profile: Profile, has_critic: bool = False) -> list[str]:
    """Refuse a loss that a release lacks. Returns a warning for each known bug of the loss in that release."""
    if is_reference(loss.policy):
        return []
    runs, bugs = support(loss, profile, has_critic)
    if not runs:
        message = f"{profile.id} has no `{loss.name}` loss; it runs on {backends_of(loss)}"
        raise LossBackendError(message, "choose one of those with --backend, or another --loss")
    return [f"`{loss.name}` on {profile.id}: {bug}" for bug in bugs]


def _systems() -> list[str]:
    return [profile.system for profile in newest_profiles()]
