"""Composing a launch's config against a profile, exactly as upstream would."""

from __future__ import annotations

from verlc.compose.draft import Draft
from verlc.compose.entries import find_entry
from verlc.config import Config
from verlc.diagnostics import Rule
from verlc.launch import Launch, Reading
from verlc.profiles import Profile

__all__ = ["compose", "document_overrides"]

CONFIG_LIMIT = Rule("config-limit", "error", "A composed config nests too deeply to be checked.")


def compose(launch: Launch, profile: Profile, reading: Reading) -> Config | None:
    """The launch's config, or None if none can be had. What is found on the way is added to `reading`."""
    entry = find_entry(launch, profile)
    draft = Draft(launch, profile, reading, entry)
    try:
        if entry is None:
            from verlc.compose.unchecked import report_module

            report_module(draft)
            return None
        if profile.system == "verl":
            from verlc.compose.verl import compose_verl

            return compose_verl(draft)
        from verlc.compose.easyr1 import compose_easyr1

        return compose_easyr1(draft)
    except RecursionError:
        # Each file and word is limited in depth, but they can be stacked on each other.
        draft.report(CONFIG_LIMIT, None, "the config nests hundreds of levels deep", help="flatten it")
        return None


def document_overrides(launch: Launch, profile: Profile) -> list[str]:
    """The Hydra words that stand in for a verl launch's document, when put before the launch's own words."""
    from verlc.compose.unfile import words_for_document

    return words_for_document(launch, profile)
