"""The charts' colours, and how much room their text needs."""

import unicodedata
from typing import NamedTuple

from recall_pipeline.text import printable


class Colour(NamedTuple):
    light: str
    dark: str


# A chart is drawn in the light colours, and a style sheet swaps in the dark ones.
PAPER = Colour("#ffffff", "#14181e")
INK = Colour("#4a5563", "#aab4c1")
GRID = Colour("#e3e7ec", "#2c333d")
SERIES = [
    Colour("#1f66a8", "#6cb0f2"),
    Colour("#d1590a", "#ff9a52"),
    Colour("#1a8754", "#52cf94"),
    Colour("#b5358f", "#f085d0"),
    Colour("#7a5cc9", "#b39cf5"),
    Colour("#8a6d00", "#dcc04a"),
    Colour("#008b99", "#4fd0dd"),
    Colour("#c22b2b", "#ff7b7b"),
]


# In pixels. The reader's font is not known, so the widths are estimates.
FONT_SIZE = 11
LINE_HEIGHT = 14
CHARACTER_WIDTH = 7


def _letter_width(letter: str) -> int:
    return FONT_SIZE if unicodedata.east_asian_width(letter) in "WF" or letter in "%MW@m" else CHARACTER_WIDTH


def text_width(text: str) -> int:
    """The width of its longest line."""
    return max(sum(map(_letter_width, line)) for line in text.split("\n"))


def wrapped(text: str, width: float) -> list[str]:
    """The whole text in lines of this width. Names are never cut, since two may differ in any one letter."""
    lines, used = [""], 0
    for letter in printable(text):
        if lines[-1] and used + _letter_width(letter) > width:
            lines.append("")
            used = 0
        lines[-1] += letter
        used += _letter_width(letter)
    return lines
