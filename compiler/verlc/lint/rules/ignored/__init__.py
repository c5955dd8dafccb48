"""Keys that are set and do nothing. What holds in each release is in its `ignored.toml` and `reads.json`."""

from verlc.core.diagnostics import Diagnostic
from verlc.lint.rules.ignored import added, idle, repeats
from verlc.lint.rules.ignored.written import Written
from verlc.upstream.config import Config

__all__ = ["check"]


def check(config: Config) -> list[Diagnostic]:
    found = repeats.check(config)
    if config.role == "other":
        return found
    written = Written(config)
    # Each takes the settings that it explains out of `written`, so the most specific comes first.
    return [*found, *idle.check(written), *added.check_shapes(written), *added.check_readers(written)]
