"""How much room a chart's text needs, in pixels. The reader's font is not known, so these are estimates."""

import unicodedata

from recall_pipeline.text import printable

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
