"""What one upstream release accepts: generated facts, and a reviewed overlay beside them."""

from verlc.upstream.profiles.profile import Profile, load_profile, profile_ids

__all__ = ["Profile", "load_profile", "profile_ids"]
