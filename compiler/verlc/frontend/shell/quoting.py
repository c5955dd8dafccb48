"""Decoding backslash escapes, and writing text with unknowns as a part of a `${...}` or of a message."""

import re

from verlc.core.unknown import PLACEHOLDER, Unknowns

_LETTERS = dict(zip("abeEfnrtv\\", "\a\b\x1b\x1b\f\n\r\t\v\\", strict=True))
_HEXADECIMAL = r"x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}"


def decode_quoted(text: str) -> str:
    """The inside of `$'...'`, or a format of `printf`."""
    return re.sub(rf"(?s)\\([0-7]{{1,3}}|{_HEXADECIMAL}|c[A-Za-z]|.)", lambda found: _decode(found[1], "'\"?"), text)


def decode_echoed(text: str) -> tuple[str, bool]:
    r"""What `echo -e` prints, and whether `\c` cut it short."""
    decoded = re.sub(
        rf"(?s)\\(0[0-7]{{0,3}}|{_HEXADECIMAL}|.)",
        lambda found: "\0stop" if found[1] == "c" else found[0] if found[1] in "1234567" else _decode(found[1], ""),
        text,
    )
    shown, stop, _ = decoded.partition("\0stop")
    return shown, bool(stop)


def _decode(escape: str, themselves: str) -> str:
    kind, rest = escape[0], escape[1:]
    if kind in "01234567" or (kind == "x" and rest):
        code = int(rest, 16) if kind == "x" else int(escape, 8) & 0xFF
        return bytes([code]).decode("utf-8", "surrogateescape")
    if not rest:
        return kind if kind in themselves else _LETTERS.get(kind, f"\\{kind}")
    if kind == "c":
        return chr(ord(rest) & 0x1F)
    code = int(rest, 16)
    return "\ufffd" if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code)


def in_quotes(text: str, unknowns: Unknowns) -> str:
    """What to write between double quotes to get `text`."""
    return PLACEHOLDER.sub(lambda found: unknowns.get(found[0], found[0]), re.sub(r'([\\"$`])', r"\\\1", text))


def single_quoted(text: str) -> str:
    """As `${X@Q}` gives it."""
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
