"""Keys that are set and do nothing. What holds in each release is in its `faults/` and `reads.json`."""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules.ignored import known_keys, repeats, shapes, unread
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.upstream.config import Config


def check(config: Config) -> list[Diagnostic]:
    found = repeats.check(config)
    if config.role == "other":
        return found
    written = UserSettings(config)
    # Each takes the settings that it explains out of `written`, so the most specific comes first.
    return [*found, *known_keys.check(written), *shapes.check(written), *unread.check(written)]
