"""Other people's text: read from their files, and made safe to print."""

import gzip
from pathlib import Path
from typing import BinaryIO, cast


def open_bytes(path: Path) -> BinaryIO:
    """Open a file for reading, and unpack it if its name ends in .gz."""
    return cast(BinaryIO, gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def read_text(path: Path, encoding: str | None = None) -> str:
    with open_bytes(path) as file:
        raw = file.read()
    if encoding:
        return raw.decode(encoding)
    if raw.isascii() and b"\0" not in raw:  # Most study files are, and need not wait for the import below.
        return raw.decode()
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def printable(text: str, keep_lines: bool = False) -> str:
    """Return the text with its control characters spelled out, so that they can't move a cursor or end a row."""
    return "".join(
        character if character.isprintable() or (keep_lines and character == "\n") else ascii(character)[1:-1]
        for character in text
    )
