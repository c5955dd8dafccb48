"""The one mask over what a process prints or writes about a run. It knows the job's secrets and the environment's."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from verlc.core.secrets import Secrets
from verlc.core.trees import map_text

_known = Secrets()
_environment: dict[str, str] = {}


def remember(secrets: Mapping[str, str]) -> None:
    """`secrets` gives the variable that stands for each."""
    _known.include(secrets)


def known_secrets() -> Secrets:
    # A reward may load its own keys into the environment at any time.
    if changed := dict(os.environ.items() - _environment.items()):
        _environment.update(changed)
        _known.scan_environment(changed)
    return _known


def redact(text: str) -> str:
    """For messages: without the known secrets, or anything else that has the shape of one."""
    found = Secrets()
    found.scan(text := known_secrets().mask(text), certain=True)
    return found.mask(text)


def redact_tree(value: Any) -> Any:
    return map_text(value, redact)


def redact_samples(samples: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Prompts and responses lose only the known secrets: a made-up key in one is part of what was trained on."""
    known = known_secrets()
    return [
        {key: known.mask(item) if isinstance(item, str) else item for key, item in sample.items()} for sample in samples
    ]
