"""Escaping and truncating text from the input before it is displayed."""


def escape_control_characters(text: str) -> str:
    """Escape all control characters except line breaks. All text from the input is displayed through this."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def shorten_text(text: str, max_length: int = 60) -> str:
    """Return `text` escaped onto one line, and truncated to `max_length` characters."""
    return escape_control_characters(text[:max_length]).replace("\n", "\\n") + "..." * (len(text) > max_length)
