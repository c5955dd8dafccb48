"""The table of loss against backend. The check, the help and the docs all read it."""

from __future__ import annotations

import os
from itertools import groupby
from typing import NamedTuple

from verlc.core.suggest import closest
from verlc.tools.flags.losses import LOSSES, LossBackendError, NamedLoss
from verlc.upstream.profiles import Profile, load_profile, profile_ids

OWN_BACKENDS = ("local", "fsdp")
_DECLINED = {
    "megatron": "`--backend verl --dry-run` prints the equal verl command, to which `model_engine=megatron` and its "
    "parallel sizes can be added; or train with `--backend fsdp` or `--backend local`",
    "jax": "use `--backend local`, which runs every loss on a CPU or one GPU",
}


class Support(NamedTuple):
    runs: bool
    bugs: tuple[str, ...] = ()


def support(loss: NamedLoss, profile: Profile, has_critic: bool = False) -> Support:
    """A release has the losses that the extractor found in its source; its overlay names them and their bugs."""
    overlay = profile.overlay("losses")
    registered = profile.facts("choices").get(overlay["registry"], {}).get("values", ())
    if overlay["names"].get(loss.policy) not in (*overlay["built_in"], *registered):
        return Support(runs=False)
    parts = {loss.policy, *(["critic"] if has_critic or loss.has_critic else [])}
    return Support(True, tuple(bug["says"] for bug in overlay.get("bugs", ()) if parts.intersection(bug["in"])))


def backends_of(loss: NamedLoss) -> str:
    """Where a loss runs, with each unbroken run of releases as a range."""
    places = list(OWN_BACKENDS)
    oldest_first = [load_profile(name) for system in ("verl", "easyr1") for name in reversed(profile_ids(system))]
    for (_, runs), stretch in groupby(oldest_first, lambda profile: (profile.system, support(loss, profile).runs)):
        first, *later = (profile.id for profile in stretch)
        if runs:
            places.append(f"{first} to {later[-1]}" if later else first)
    return ", ".join(places)


def upstream_of(backend: str) -> Profile | None:
    """The profile that a backend's name means, or None for one of ours."""
    if backend in OWN_BACKENDS:
        return None
    if backend in _DECLINED:
        raise LossBackendError(f"verlc has no `{backend}` backend", _DECLINED[backend])
    names = [*OWN_BACKENDS, "verl", "easyr1", *profile_ids()]
    if backend not in names and not os.path.exists(backend):
        meant = closest(backend, names)
        choices = f"choose {' or '.join(OWN_BACKENDS)}, or with --dry-run one of {', '.join(profile_ids())}"
        raise LossBackendError(f"there is no backend `{backend}`", f"did you mean `{meant}`?" if meant else choices)
    return load_profile(backend)


def check_pair(loss: NamedLoss, profile: Profile, has_critic: bool = False) -> list[str]:
    """Refuse a loss that a release lacks. The result warns of the pair's known bugs."""
    runs, bugs = support(loss, profile, has_critic)
    if not runs:
        message = f"{profile.id} has no `{loss.name}` loss; it runs on {backends_of(loss)}"
        raise LossBackendError(message, "choose one of those with --backend, or another --loss")
    return [f"`{loss.name}` on {profile.id}: {bug}" for bug in bugs]


def table_markdown() -> str:
    """The table for the docs. A number refers to a known bug, listed below it."""
    profiles = [load_profile(name) for name in profile_ids()]
    bugs: dict[str, int] = {}
    rows = [["`--loss`", ", ".join(OWN_BACKENDS), *profile_ids()], ["---"] * (len(profiles) + 2)]
    for loss in LOSSES:
        cells = []
        for runs, found in (support(loss, profile) for profile in profiles):
            marks = "".join(f" ({bugs.setdefault(bug, len(bugs) + 1)})" for bug in found)
            cells.append(f"yes{marks}" if runs else "no")
        rows.append([", ".join(f"`{name}`" for name in (loss.name, *loss.aliases)), "yes", *cells])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", *(f"{number}. {bug[0].upper()}{bug[1:]}." for bug, number in bugs.items())]) + "\n"
