"""The words after the module that launch a job as it was given."""

import json
import re

from verlc.core.source import Position
from verlc.lint.job import Job, Target
from verlc.upstream.compose import document_overrides


def launch_words(job: Job, target: Target) -> list[str]:
    launch, words = target.launch, [word.text for word in target.launch.words]
    if launch.document is None or target.config is None:
        return words
    profile = target.config.profile
    if profile.system == "easyr1":
        return [f"config={_yaml_text(launch.document.name)}", *words]
    # Hydra takes a file only as its primary config, from a folder of its own; overrides work from anywhere.
    return [*map(job.secrets.mask, document_overrides(launch, profile)), *words]


def split_unknowns(job: Job, target: Target) -> set[str]:
    """The words that the script writes as a bare `$X`, and that may so be any number of overrides."""

    def is_quoted(place: Position) -> bool:
        line = "".join(job.reading.sources[place.file].lines[place.line - 1 : place.line])
        return '"' in line[max(0, place.column - 2) : place.column]

    return {
        word.text for word in target.launch.words if word.text in job.reading.unknowns and not is_quoted(word.position)
    }


def _yaml_text(path: str) -> str:
    """EasyR1 reads each value as YAML."""
    return path if re.fullmatch(r"[\w./][\w./+=@-]*", path) else json.dumps(path, ensure_ascii=False)
