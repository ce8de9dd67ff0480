"""Showing users' text without letting it steer a terminal."""


def printable(text: str) -> str:
    """``text`` with control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
