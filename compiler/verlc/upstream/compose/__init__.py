"""Composing a launch's config against a profile, exactly as upstream would."""

from __future__ import annotations

from verlc.core.diagnostics import Rule
from verlc.frontend.launch import Launch, Reading
from verlc.upstream.compose.draft import Draft
from verlc.upstream.compose.entries import find_entry
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

__all__ = ["compose", "document_overrides"]

CONFIG_LIMIT = Rule(
    "config-limit",
    "error",
    """A composed config nests too deeply to be checked.

    Each file and value may nest 64 levels deep, but config groups and interpolations can stack them on each other.
    verlc does not check a config that ends up hundreds of levels deep. This is a limit of verlc; no real job comes
    near it.""",
)


def compose(launch: Launch, profile: Profile, reading: Reading) -> Config | None:
    """The launch's config, or None if none can be had. What is found on the way is added to `reading`."""
    entry = find_entry(launch, profile)
    draft = Draft(launch, profile, reading, entry)
    try:
        if entry is None:
            from verlc.upstream.compose.unchecked import report_module

            report_module(draft)
            return None
        if profile.system == "verl":
            from verlc.upstream.verl.compose import compose_verl

            return compose_verl(draft)
        from verlc.upstream.easyr1.compose import compose_easyr1

        return compose_easyr1(draft)
    except RecursionError:
        # Each file and word is limited in depth, but they can be stacked on each other.
        draft.report(CONFIG_LIMIT, None, "the config nests hundreds of levels deep", help="flatten it")
        return None


def document_overrides(launch: Launch, profile: Profile) -> list[str]:
    """The Hydra words that stand in for a verl launch's document, when put before the launch's own words."""
    from verlc.upstream.verl.compose.as_overrides import words_for_document

    return words_for_document(launch, profile)
