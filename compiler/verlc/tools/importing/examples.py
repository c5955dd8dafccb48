"""The bundled examples, and where each comes from."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from verlc.core.files import bundled, read_bundled
from verlc.upstream.config import Config
from verlc.upstream.profiles import load_profile


def example_path(name: str) -> Path:
    return bundled("examples") / f"{name}.verl.yaml"


def provenance(name: str, config: Config, overridden: Collection[str]) -> dict[str, Any]:
    """The upstream script that an example is modelled on, and how this job differs, the user's keys included."""
    record = read_bundled(bundled("examples") / "provenance.toml")
    adaptations = {
        key: {"key": key, "upstream": None if value == "null" else value, "reason": group["reason"]}
        for group in record["adaptations"]
        for key, value in (group.get("upstream", {}) | group.get(name, {})).items()
    }
    for key in overridden:
        adaptations[key] = {**adaptations.get(key, {"key": key}), "reason": "an override on the command line"}
    identity = load_profile(record["profile"]).identity
    return {
        "provenance_format": 1,
        "example": name,
        "profile": identity["id"],
        "repository": identity["repository"],
        "commit": identity["commit"],
        **record["examples"][name],
        "adaptations": [{**entry, "value": config.get(key)} for key, entry in adaptations.items()],
    }
