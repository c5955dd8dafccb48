"""Values that cannot be known without running something.

An unknown is a placeholder inside ordinary text, such as `run___UNKNOWN_date__`. It is made of word characters, so
it passes through Hydra's grammar, YAML and interpolation as part of a string, and can be found again at the end.
"""

import re
from collections.abc import Callable, Mapping

PLACEHOLDER = re.compile(r"__UNKNOWN_([A-Za-z0-9]+(?:_[A-Za-z0-9]+)*)__")


def placeholder(name: str) -> str:
    return f"__UNKNOWN_{'_'.join(re.findall('[A-Za-z0-9]+', name)) or 'value'}__"


def is_unknown(value: object) -> bool:
    """Whether any part of a value, lists and maps included, is a placeholder."""
    if isinstance(value, str):
        return "__UNKNOWN_" in value
    if value is None or isinstance(value, (int, float)):
        return False
    if isinstance(value, Mapping):
        return any(is_unknown(key) or is_unknown(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(is_unknown, value))


class Unknowns(dict[str, str]):
    """Each placeholder of one input, and the shell expression that it stands for.

    An expression is valid between double quotes and needs none of the script's own variables.
    """

    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}

    def add(self, name: str, expression: str) -> str:
        """The placeholder for `expression`; the same expression always gets the same one."""
        if expression not in self._placeholders:
            text = placeholder(name)
            if text in self:
                text = placeholder(f"{name}_{len(self) + 1}")
            while text in self:
                text = placeholder(f"{text[10:-2]}_2")
            self[text] = expression
            self._placeholders[expression] = text
        return self._placeholders[expression]

    def copy(self) -> "Unknowns":
        other = Unknowns()
        other.update(self)
        other._placeholders = dict(self._placeholders)
        return other

    def restore(self, text: str) -> str:
        """`text` with each placeholder's expression in its place."""
        return PLACEHOLDER.sub(lambda match: self.get(match[0], match[0]), text)

    def rewrite(self, change: Callable[[str], str]) -> None:
        for text in self:
            self[text] = change(self[text])
