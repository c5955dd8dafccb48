"""What one upstream release accepts: generated facts, and a reviewed overlay beside them."""

import os
from pathlib import Path

from verlc.core.errors import InputError
from verlc.upstream.profiles.profile import Profile, bundled_profile, is_bundled, newest_profiles, profile_ids

__all__ = ["Profile", "is_bundled", "load_profile", "newest_profiles", "profile_ids"]


def load_profile(name: str) -> Profile:
    """The profile with this id, or that of a checkout, wheel or extract. A system's name means its newest release."""
    if is_bundled(name):
        return bundled_profile(name)
    if name and os.path.exists(name):
        from verlc.upstream.profiles.forks import profile_of_path  # Hashing takes milliseconds to load.

        return profile_of_path(Path(name))
    choices = ", ".join([*profile_ids(), *(profile.system for profile in newest_profiles())])
    raise InputError(f"there is no profile {name!r}", f"choose from {choices}, or give the path of a checkout or wheel")
