"""Keeping a user's text plain text, wherever it is shown."""

import re

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def printable(text: str, instead: str = " ") -> str:
    """One line, without the control characters that would drive a terminal."""
    return "".join(char if char.isprintable() else instead for char in text)


def inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A signed number is no formula."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text)
    return "'" + text if formula else text
