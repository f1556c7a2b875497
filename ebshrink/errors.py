"""The one error that users are expected to meet."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data or the options cannot be used; the message says why, in one line."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
