"""Every release as a test's parameter. Only the newest of each system is in the quick suite."""

import pytest

from verlc.upstream.profiles import newest_profiles, profile_ids

_NEWEST = {profile.id for profile in newest_profiles()}
RELEASES = [pytest.param(name, marks=[pytest.mark.slow] * (name not in _NEWEST)) for name in profile_ids()]
