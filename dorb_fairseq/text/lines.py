"""Puts any text on one line of a tab-separated log, and takes it out again unchanged."""

import re

# Unicode's pictures of these characters, so that text with backslashes is printed as it is.
# A NUL would have grep, and our own readers, take the log for a binary file.
_PICTURES = {"\n": "␊", "\r": "␍", "\t": "␉", "\0": "␀"}
_CHARACTERS = {picture: character for character, picture in _PICTURES.items()}
_ESCAPE = "␛"  # before a picture that the text itself holds

_TO_LINE = str.maketrans(_PICTURES | {mark: _ESCAPE + mark for mark in (*_CHARACTERS, _ESCAPE)})
_MARK = re.compile("␛([␊␍␉␀␛])|[␊␍␉␀]")


def to_one_line(text: str) -> str:
    return text.translate(_TO_LINE)


def from_one_line(line: str) -> str:
    return _MARK.sub(lambda mark: mark[1] or _CHARACTERS[mark[0]], line)
