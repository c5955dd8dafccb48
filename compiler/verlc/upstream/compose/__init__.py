"""Composing a launch's config against a profile, exactly as upstream would."""

from verlc.core.diagnostics import Rule
from verlc.frontend.launch import Analysis, Launch
from verlc.upstream.compose.entries import find_entry
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.compose.unchecked import overrides_among, report_module
from verlc.upstream.config import Config
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import Profile

CONFIG_LIMIT = Rule(
    "config-limit",
    "error",
    """A composed config nests too deeply to be checked.

    Each file and value may nest 64 levels deep, but config groups and interpolations can stack them on each other.
    verlc does not check a config that ends up hundreds of levels deep. This is a limit of verlc; no real job comes
    near it.""",
)


def compose(launch: Launch, profile: Profile, analysis: Analysis) -> Config | None:
    """The launch's config, or None if none can be had. What is found on the way is added to `analysis`."""
    entry, composer = find_entry(launch, profile), dialect_of(profile).composer
    state = ComposeState(launch, profile, analysis, entry)
    try:
        if entry:
            return composer.compose(state)
        if report_module(state):
            composer.check_syntax(state, overrides_among(launch.words))
    except RecursionError:
        # Each file and word is limited in depth, but they can be stacked on each other.
        state.report(CONFIG_LIMIT, None, "the config nests hundreds of levels deep", help="flatten it")
    return None
