"""Turns text that holds unknowns back into shell syntax."""

import re

from verlc.core.unknown import PLACEHOLDER, Unknowns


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
    """`text` for a message."""
    return " ".join(PLACEHOLDER.sub(lambda found: abridged(unknowns.get(found[0], found[0])), text).split())


def abridged(expression: str) -> str:
    """Commands lose their arguments, which may hold secrets."""
    if command := re.match(r"\$\((?:\{ cd .{1,500}? && )?([\w./-]+)[ ;]", expression):
        return f"$({command[1]} ...)"
    return expression if re.fullmatch(r"[\w\s${}()*/%+#,^<>=!-]{1,60}", expression) else "$(...)"


def named(expression: str) -> str:
    """An unknown as the subject of a sentence."""
    name = variable_of(expression)
    return f"`{name}`" if name and not name.isdigit() else f"`${name}`" if name else f"`{abridged(expression)}`"
