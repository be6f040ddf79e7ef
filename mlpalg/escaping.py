"""Escaping user-supplied text for terminals and reports."""

import unicodedata


def escape_control_characters(text: str) -> str:
    """Replace control and format characters by their escape sequences.

    >>> print(escape_control_characters("größe\\x1b[2J"))
    größe\\x1b[2J
    """
    control_categories = ("Cc", "Cf", "Cs", "Zl", "Zp")
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in control_categories else character
        for character in text
    )
