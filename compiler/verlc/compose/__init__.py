"""Composing a launch's config against a profile, exactly as upstream would."""

from __future__ import annotations

from verlc.compose.draft import Draft
from verlc.config import Config
from verlc.launch import Launch, Reading
from verlc.profiles import Profile

__all__ = ["compose", "document_overrides"]


def compose(launch: Launch, profile: Profile, reading: Reading) -> Config | None:
    """The launch's config, or None if none can be had. What is found on the way is added to `reading`."""
    draft = Draft(launch, profile, reading)
    if profile.system == "verl":
        from verlc.compose.verl import compose_verl

        return compose_verl(draft)
    from verlc.compose.easyr1 import compose_easyr1

    return compose_easyr1(draft)


def document_overrides(launch: Launch, profile: Profile) -> list[str]:
    """The Hydra words that stand in for a verl launch's document, when put before the launch's own words."""
    from verlc.compose.unfile import words_for_document

    return words_for_document(launch, profile)
