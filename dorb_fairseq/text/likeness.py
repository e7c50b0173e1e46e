"""When two texts are so alike that a model which has seen one has seen the other."""

import unicodedata


def fold(text: str) -> str:
    """Equal for texts that differ only in letter case, white space or how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
