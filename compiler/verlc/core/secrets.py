"""Hiding an input's credentials, so that nothing verlc prints or stores holds one.

A secret is replaced by the placeholder of an unknown, which a generated command turns into `${NAME}`.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from verlc.core.credentials import credentials_in, is_credential, looks_random, without_scheme
from verlc.core.unknown import Unknowns, is_unknown, placeholder

# A shorter value could be an ordinary word elsewhere, so it is hidden only where it stands beside its name.
_DISTINCTIVE_LENGTH = 6
# With more secrets than this, one pass over a text beats a search for each.
_FEW = 64
_LONG_RUN = r"[A-Za-z0-9]{12,}"
# Tables whose names are the user's own, so that only a value's form shows that it is a secret.
_OPEN_TABLES = r"(?:^|[._])(?:env_vars|headers|cookies|auth|mcp_servers\.[^.]+\.env)\."
_LONG_MIXED_WORD = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w-]{0,12}[A-Za-z0-9]{20,}"
WITHHELD = placeholder("withheld")


class Secrets:
    """The secrets of one input. The `scan` methods learn them, and the others hide them."""

    def __init__(self, unknowns: Unknowns | None = None) -> None:
        self._unknowns = Unknowns() if unknowns is None else unknowns
        self._variables: dict[str, str] = {}
        """The variable that stands for each secret."""
        self._uses = Counter[str]()
        self._lengths: dict[str, set[int]] = defaultdict(set)
        """Of the secrets that start in each way. Those of the short ones are under the empty string."""

    def __bool__(self) -> bool:
        return bool(self._variables)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(self._variables.values()))

    @property
    def values(self) -> dict[str, str]:
        """The variable of each secret."""
        return dict(self._variables)

    def include(self, secrets: Mapping[str, str]) -> None:
        """Learn these secrets, and the forms that they take in a URL or a quoted string."""
        from urllib.parse import quote, quote_plus, unquote

        for secret, name in secrets.items():
            self._learn(name, secret)
            raw = secret.encode("utf-8", "surrogateescape")
            escaped = (repr(secret)[1:-1], re.sub(r'["\\]', r"\\\g<0>", secret))
            for form in (quote(raw), quote(raw, safe=""), quote_plus(raw), unquote(secret), *escaped):
                self._add(form, self._variables[secret])

    def scan(self, text: str, *, certain: bool = False) -> None:
        """With `certain`, only what looks random, or is in a URL or an Authorization header, is taken."""
        for name, start, end in credentials_in(text):
            if not certain or name.upper() in ("URL_PASSWORD", "AUTHORIZATION") or looks_random(text[start:end]):
                self._learn(name, secret := text[start:end])
                # The shell takes the backslashes out before the value goes anywhere.
                self._add(re.sub(r"\\(\W)", r"\1", secret), self._variables[secret])

    def scan_tree(self, tree: Mapping[str, Any]) -> None:
        """By key, and inside every string."""
        self.scan_variables(tree)
        for text in _strings(tree):
            self.scan(text)

    def scan_environment(self, variables: Mapping[str, str]) -> None:
        found = Secrets()
        # `PWD` and `..._CREDENTIALS` name files.
        found.scan_variables({name: value for name, value in variables.items() if not os.path.exists(value)})
        for value in variables.values():
            found.scan(value, certain=True)
        self.include(found.values)

    def scan_variables(self, variables: Mapping[str, Any], prefix: str = "") -> None:
        """Values by their variable or dotted key. A list's items go by the list's name."""
        for key, value in variables.items():
            name = str(key).rpartition(".")[2]
            if name == "args" and isinstance(value, list):
                self.scan(" ".join(map(str, value)))
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Mapping):
                    self.scan_variables(item, f"{prefix}{key}.")
                elif is_credential(name, text := without_scheme(str(item).strip())) or _is_opaque(
                    prefix + str(key), text
                ):
                    self._learn(name, text)

    def mask(self, text: str) -> str:
        """`text` with a placeholder for each secret."""
        return self._replace(text, self._placeholder)

    def starred(self, text: str) -> str:
        """`text` with asterisks over each secret, so that lines and columns stay where they are."""
        return self._replace(text, lambda secret: re.sub(".", "*", secret))

    def mask_value(self, value: Any, key: str = "") -> Any:
        """A config value, lists and maps included, with a placeholder for each secret."""
        if isinstance(value, dict):
            return {name: self.mask_value(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask_value(item, key) for item in value]
        text = without_scheme(str(value).strip())
        if text in self._variables and is_credential(key.rpartition(".")[2], text):
            return str(value).strip().removesuffix(text) + self._placeholder(text)
        return self.mask(value) if isinstance(value, str) else value

    def _learn(self, name: str, secret: str) -> None:
        if secret not in self._variables:
            variable = re.sub(r"^(?=\d)|\W", "_", name.strip("-")).upper()
            free = variable
            while self._uses[free]:
                self._uses[variable] += 1
                free = f"{variable}_{self._uses[variable]}"
            self._uses[free] = 1
            self._add(secret, free)

    def _add(self, secret: str, variable: str) -> None:
        self._variables.setdefault(secret, variable)
        self._lengths[secret[:_DISTINCTIVE_LENGTH] if len(secret) >= _DISTINCTIVE_LENGTH else ""].add(len(secret))

    def _placeholder(self, secret: str) -> str:
        variable = self._variables[secret]
        return self._unknowns.add(variable, f"${{{variable}}}")

    def _replace(self, text: str, substitute: Callable[[str], str]) -> str:
        present = list(self._occurrences(text))
        if not present:
            return text
        spans = [(start, end) for _, start, end in credentials_in(text) if text[start:end] in self._variables]
        for secret, start in present:
            end = start + len(secret)
            # One that reads like a word is left alone inside a longer name, and where it is a key.
            is_word = not re.match(r"[\w.]", text[start - 1 : start]) and not re.match(
                r"[\w.]*=|\w", text[end : end + 200]
            )
            if len(secret) >= _DISTINCTIVE_LENGTH and (is_word or looks_random(secret)):
                spans.append((start, end))
        pieces, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], substitute(text[start:end])]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _occurrences(self, text: str) -> Iterator[tuple[str, int]]:
        if len(self._variables) <= _FEW:
            for secret in filter(text.__contains__, list(self._variables)):
                yield from ((secret, found.start()) for found in re.finditer(re.escape(secret), text))
            return
        for start in range(len(text)):
            for length in (*self._lengths.get(text[start : start + _DISTINCTIVE_LENGTH], ()), *self._lengths[""]):
                if (secret := text[start : start + length]) in self._variables:
                    yield secret, start


def _is_opaque(key: str, text: str) -> bool:
    # A reward's arguments also hold commits and model names, so there only one long word of mixed case counts.
    if (
        ("kwargs." in key or "environment_config." in key)
        and re.fullmatch(_LONG_MIXED_WORD, text)
        and looks_random(text)
    ):
        return True
    if len(text) < 12 or not re.search(_OPEN_TABLES, key):
        return False
    return looks_random(text) and not is_unknown(text) and not re.search(r"^[.~]{0,2}/|://|\$", text)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def without_secrets(tree: dict[str, Any], known: Secrets | None = None) -> dict[str, Any]:
    """Each becomes the placeholder of a variable. Of the `known` ones, a mere word could be a folder's name too."""
    secrets = Secrets()
    secrets.scan_tree(tree)
    secrets.include({secret: name for secret, name in (known.values if known else {}).items() if looks_random(secret)})
    masked: dict[str, Any] = secrets.mask_value(tree)
    return masked


def without_random_words(text: str, needed: str) -> str:
    """Withhold each random-looking word that is not among what a job needs, such as a key in a comment."""
    kept = set(re.findall(_LONG_RUN, needed))

    def replacement(word: re.Match[str]) -> str:
        return (
            WITHHELD
            if any(run not in kept and looks_random(run) for run in re.findall(_LONG_RUN, word[0]))
            else word[0]
        )

    return re.sub(r"""[^\s"'`=:,;#$()\[\]{}<>|&\\]{12,}""", replacement, text)
