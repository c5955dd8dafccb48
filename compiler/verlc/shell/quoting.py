"""Turns text that holds unknowns back into shell syntax."""

from __future__ import annotations

import re

from verlc.unknown import PLACEHOLDER, Unknowns


def in_quotes(text: str, unknowns: Unknowns) -> str:
    """What to write between double quotes to get `text`."""
    return PLACEHOLDER.sub(lambda found: unknowns.get(found[0], found[0]), re.sub(r'([\\"$`])', r"\\\1", text))


def quote(text: str, unknowns: Unknowns) -> str:
    if PLACEHOLDER.search(text):
        return f'"{in_quotes(text, unknowns)}"'
    return text if re.fullmatch(r"[\w@%+=:,./-]+", text) else single_quoted(text)


def single_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def as_operand(pattern: str, unknowns: Unknowns) -> str:
    """A glob or a replacement, whose backslashes escape, as it is written inside `${...}`."""

    def written(found: re.Match[str]) -> str:
        if found[0] in unknowns:
            return f'"{unknowns[found[0]]}"'
        return found[0] if len(found[0]) > 2 else '"\n"' if found[0][-1] == "\n" else f"\\{found[0][-1]}"

    return re.sub(rf"""(?s){PLACEHOLDER.pattern}|\\.|[\\"'$`{{}}/~#%<>]""", written, pattern)


def variable_of(expression: str) -> str | None:
    """The name, if `expression` is just a variable or an argument."""
    found = re.fullmatch(r"\$\{(\w+)\}", expression)
    return found[1] if found else None


def describe(text: str, unknowns: Unknowns) -> str:
    """`text` for a message. Commands lose their arguments, which may hold secrets."""

    def shown(found: re.Match[str]) -> str:
        expression = unknowns.get(found[0], found[0])
        command = re.match(r"\$\(([\w./-]+) ", expression)
        if command:
            return f"$({command[1]} ...)"
        return expression if re.fullmatch(r"[\w\s${}()*/%+#-]{1,60}", expression) else "$(...)"

    return " ".join(PLACEHOLDER.sub(shown, text).split())
