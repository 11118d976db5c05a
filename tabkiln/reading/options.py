"""How a file is to be read, and how it was."""

import codecs
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from tabkiln.errors import TooLargeError
from tabkiln.specs import MAX_COLUMNS

ENCODINGS = "utf_8,utf_16,cp1252,gb18030"

Format = Literal["csv", "xlsx", "parquet", "arrow", "json", "jsonl"]
Decimal = Literal[".", ","]


class ReadOptions(BaseModel, extra="forbid"):
    """Each overrides a guess."""

    encoding: str | None = Field(None, max_length=40)
    separator: str | None = Field(None, pattern=r"^[\t !#-~]$")
    header_row: int | None = Field(None, ge=0, le=1000, description="From 1; 0 if there is none.")
    first_row: int | None = Field(None, ge=1, le=1001, description="Of data, if not the next one.")
    sheet: str | None = Field(None, max_length=200, description="A name, or a number from 1.")
    decimal: Decimal | None = None
    missing: list[Annotated[str, Field(max_length=200)]] = Field(
        [], max_length=100, description="More marks for a missing value, such as -999."
    )

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, name: str | None) -> str | None:
        try:
            return codecs.lookup(name).name if name and "a".encode(name) else None
        except (LookupError, ValueError):
            raise ValueError("no text encoding has this name") from None


class Reading(BaseModel):
    """What was guessed or given. Whatever does not apply to the format is null."""

    format: Format
    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    decimal: Decimal | None = None
    missing: list[str] | None = None


@dataclass(frozen=True)
class Limits:
    """The defaults are no limit, for a file of one's own."""

    bytes: int = sys.maxsize  # after inflating
    rows: int = sys.maxsize
    encodings: tuple[str, ...] = ()  # that text may be in, unless it is told otherwise

    def check(self, rows: int, columns: int) -> None:
        cells = self.bytes // 2  # as many as a CSV file could have
        for count, most, noun in (
            (columns, MAX_COLUMNS, "columns"),
            (rows, self.rows, "rows"),
            (rows * columns, cells, "cells"),
        ):
            if count > most:
                raise TooLargeError(f"The file is past the limit of {most:,} {noun}.")
