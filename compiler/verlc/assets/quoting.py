"""Text from a user's file, made fit for a message."""


def quoted(*names: object, limit: int = 8) -> str:
    """The first `limit` names, each in backticks, on one line."""
    texts = ("".join(char if char.isprintable() else "?" for char in str(name)[:120]) for name in names[:limit])
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(f"`{text}`" for text in texts) + more
