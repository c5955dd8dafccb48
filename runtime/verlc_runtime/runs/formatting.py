"""Numbers and text as people read them."""


def format_number(value: float | None) -> str:
    """Four digits, with rounding noise shown as the zero that it is."""
    if value is None:
        return "-"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e8 else f"{round(value, 7) or 0:.4g}"


def format_share(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.3g}%"


def escaped(text: str) -> str:
    """With control characters, direction marks and lone surrogates escaped. Line breaks and tabs stay."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
