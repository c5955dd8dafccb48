"""The bundled examples, and where each comes from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

# Before Python 3.12, pydantic makes a schema only from this TypedDict.
from typing_extensions import NotRequired, TypedDict

from verlc.core.files import bundled, read_bundled
from verlc.core.source import COMMAND_LINE
from verlc.upstream.config import Config
from verlc.upstream.profiles import load_profile

EXAMPLE_DATA = "data/rl-prompts.parquet"


class Adaptation(TypedDict):
    key: str
    value: Any
    upstream: NotRequired[Any]
    """The value in upstream's script, which may be null. It is left out for a key that only the user changed."""
    reason: str


@dataclass(frozen=True)
class ExampleProvenance:
    provenance_format: Literal[1]
    example: str
    profile: str
    repository: str
    commit: str
    script: str
    """The upstream script that the example is modelled on."""
    sha256: str
    adaptations: list[Adaptation]
    """Each key in which the job differs from that script."""


def example_path(name: str) -> Path:
    return bundled("examples") / f"{name}.verl.yaml"


def provenance(name: str, config: Config) -> ExampleProvenance:
    record = read_bundled(bundled("examples") / "provenance.toml")
    adaptations: dict[str, Adaptation] = {}
    for group in record["adaptations"]:
        for key, value in (group.get("upstream", {}) | group.get(name, {})).items():
            upstream = None if value == "null" else value
            adaptations[key] = Adaptation(key=key, upstream=upstream, reason=group["reason"], value=config.get(key))
    for key, _, position, _ in config.settings:
        if position and position.file == COMMAND_LINE:
            adaptation = adaptations.setdefault(key, Adaptation(key=key, reason="", value=config.get(key)))
            adaptation["reason"] = "an override on the command line"
    source = load_profile(record["profile"]).identity
    script, sha256 = record["examples"][name]["script"], record["examples"][name]["sha256"]
    return ExampleProvenance(
        1, name, source["id"], source["repository"], source["commit"], script, sha256, list(adaptations.values())
    )
