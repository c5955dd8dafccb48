"""Hiding an input's credentials, so that nothing verlc prints or stores holds one.

A secret is replaced by the placeholder of an unknown, which a generated command turns into `${NAME}`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from verlc.credentials import credentials_in, is_credential, looks_random
from verlc.unknown import Unknowns

# A shorter value could be an ordinary word elsewhere, so it is hidden only where it stands beside its name.
_DISTINCTIVE_LENGTH = 6


class Secrets:
    """The secrets of one input. The `scan` methods learn them, and the others hide them."""

    def __init__(self, unknowns: Unknowns | None = None) -> None:
        self._unknowns = Unknowns() if unknowns is None else unknowns
        self._variables: dict[str, str] = {}
        """The variable that stands for each secret."""

    def __bool__(self) -> bool:
        return bool(self._variables)

    @property
    def variables(self) -> list[str]:
        return list(self._variables.values())

    def scan(self, text: str) -> None:
        for name, start, end in credentials_in(text):
            self._learn(name, text[start:end])

    def scan_variables(self, variables: Mapping[str, Any]) -> None:
        """Values by their variable or dotted key. A list's items go by the list's name."""
        for key, value in variables.items():
            name = str(key).rpartition(".")[2]
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Mapping):
                    self.scan_variables(item)
                elif is_credential(name, text := str(item).strip()):
                    self._learn(name, text)

    def mask(self, text: str) -> str:
        """`text` with a placeholder for each secret."""
        return self._replace(text, self._placeholder)

    def blot(self, text: str) -> str:
        """`text` with asterisks over each secret, so that lines and columns stay where they are."""
        return self._replace(text, lambda secret: re.sub(".", "*", secret))

    def mask_value(self, value: Any, key: str = "") -> Any:
        """A config value, lists and maps included, with a placeholder for each secret."""
        if isinstance(value, dict):
            return {name: self.mask_value(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item, key) for item in value]
        if (text := str(value).strip()) in self._variables and is_credential(key.rpartition(".")[2], text):
            return self._placeholder(text)
        return self.mask(value) if isinstance(value, str) else value

    def _learn(self, name: str, secret: str) -> None:
        if secret not in self._variables:
            variable = re.sub(r"^(?=\d)|\W", "_", name.strip("-")).upper()
            taken = sum(re.fullmatch(rf"{variable}(?:_\d+)?", other) is not None for other in self._variables.values())
            self._variables[secret] = f"{variable}_{taken + 1}" if taken else variable

    def _placeholder(self, secret: str) -> str:
        variable = self._variables[secret]
        return self._unknowns.add(variable, f"${{{variable}}}")

    def _replace(self, text: str, substitute: Callable[[str], str]) -> str:
        present = [secret for secret in self._variables if secret in text]
        if not present:
            return text
        spans = [(start, end) for _, start, end in credentials_in(text) if text[start:end] in self._variables]
        for secret in present:
            if len(secret) >= _DISTINCTIVE_LENGTH:
                # One that reads like a word is left alone inside a longer name, and where it is a key.
                pattern = "{}" if looks_random(secret) else r"(?<![\w.]){}(?![\w.]*=|\w)"
                spans += [match.span() for match in re.finditer(pattern.format(re.escape(secret)), text)]
        pieces, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], substitute(text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])


def without_secrets(tree: dict[str, Any]) -> dict[str, Any]:
    """Each becomes the placeholder of a variable."""
    secrets = Secrets()
    secrets.scan_variables(tree)
    secrets.scan(json.dumps(tree))
    masked: dict[str, Any] = secrets.mask_value(tree)
    return masked
