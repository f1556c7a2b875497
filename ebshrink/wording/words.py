"""Counts, lists and users' text as they read in a sentence."""

import unicodedata

_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian words and of emoji


def counted(number: float, one: str = "group", many: str = "") -> str:
    return f"{number:,.0f} {one if number == 1 else many or f'{one}s'}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def printable(text: str) -> str:
    """The text on one line, with control and direction characters spelt out, as in \\x1b."""
    return "".join(
        char if char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )
