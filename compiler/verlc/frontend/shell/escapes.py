"""Backslash escapes, as `$'...'`, `echo -e` and `printf` read them."""

import re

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
    if kind in "01234567":
        return _byte(int(escape, 8) & 0xFF)
    if not rest:
        return kind if kind in themselves else _LETTERS.get(kind, f"\\{kind}")
    if kind == "c":
        return chr(ord(rest) & 0x1F)
    code = int(rest, 16)
    if kind == "x":
        return _byte(code)
    return "\ufffd" if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF else chr(code)


def _byte(code: int) -> str:
    return bytes([code]).decode("utf-8", "surrogateescape")
