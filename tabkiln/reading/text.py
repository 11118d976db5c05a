"""Text in whatever encoding it was saved in, as UTF-8."""

import io
import math

import charset_normalizer

from tabkiln.errors import InvalidInputError
from tabkiln.reading.options import Limits
from tabkiln.reading.source import Source

_CHUNK = 1 << 20


def as_utf8(source: Source, encoding: str | None, limits: Limits) -> tuple[Source, str]:
    if encoding is None:
        matches = charset_normalizer.from_bytes(
            _sample(source), cp_isolation=list(limits.encodings), threshold=math.inf
        )
        if (best := matches.best()) is None:
            raise InvalidInputError(
                "The file is not Parquet, Arrow or a workbook, and is not text in any of "
                f"{', '.join(limits.encodings)}. If it is text, give its `encoding`."
            )
        # By its score alone, the library takes a UTF-8 "éé" for Chinese.
        fitting = {name for match in matches for name in match.could_be_from_charset}
        encoding = ("utf_8" if "utf_8" in fitting else best.encoding).replace("_", "-")
    if encoding == "utf-8":
        return source, encoding
    try:
        with io.TextIOWrapper(source.open(), encoding, newline="") as file:
            chunks = (text.encode() for text in iter(lambda: file.read(_CHUNK), ""))
            return source.rewritten(chunks, 3 * limits.bytes), encoding
    except UnicodeError:
        raise InvalidInputError(
            f"The file is not all in {encoding}. Give its `encoding`."
        ) from None


def _sample(source: Source) -> bytes:
    """Whole lines from the first part of the file that could tell one encoding from another."""
    with source.open() as file:
        while chunk := file.read(_CHUNK) + file.readline(_CHUNK):
            if not chunk.isascii():
                return chunk[: len(chunk) & ~1] if file.read(1) else chunk  # UTF-16 comes in pairs
    return b"a"
