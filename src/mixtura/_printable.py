"""Users' names and words, made safe to show."""


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a name cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
