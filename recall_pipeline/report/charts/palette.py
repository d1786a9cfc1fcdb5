"""The charts' colours. They are drawn in the light ones, and a style sheet swaps in the dark ones."""

from typing import NamedTuple


class Colour(NamedTuple):
    light: str
    dark: str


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
