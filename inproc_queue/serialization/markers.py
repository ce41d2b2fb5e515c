"""The first character of a stored value, which says whether it contains tags.

No JSON text starts with a marker. Text without one, such as a remote worker's result, is therefore data even if it
looks like a tag.
"""

CHECKED = "~"
"""Tagged JSON that matched its annotation when it was stored, and is checked again when it is decoded."""
UNCHECKED = "!"
"""Tagged JSON that did not match its annotation, such as a result of an undeclared type."""


def split_marker(text: str) -> tuple[str, str]:
    """Return the marker, which is empty for plain JSON, and the JSON text."""
    return (text[0], text[1:]) if text.startswith((CHECKED, UNCHECKED)) else ("", text)
