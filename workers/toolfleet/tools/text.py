"""Makes a user's text safe to put in a message. No I/O."""


def encodable(text: str) -> str:
    """The text with a question mark for each half of a surrogate pair, which UTF-8 cannot carry."""
    return text.encode(errors="replace").decode()


def clean(text: str, limit: int) -> str:
    """Text that UTF-8 can carry, cut to at most `limit` characters."""
    return encodable(text if len(text) <= limit else text[: limit - 1] + "…")
