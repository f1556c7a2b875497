"""From a note to its sentence."""

from ebshrink.notes import Note
from ebshrink.wording import adjustment, attributes, files, methods, noise, outcomes, places, reading, structure

_TOPICS = (files, reading, methods, noise, outcomes, structure, places, adjustment, attributes)


def sentence(note: Note) -> str:
    """The note in words."""
    (words,) = {getattr(topic, note.code) for topic in _TOPICS if hasattr(topic, note.code)}
    return str(words(**note.values))
