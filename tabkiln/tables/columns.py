"""Decides each column's type from all of its cells."""

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, cast

import polars as pl
from pydantic import BaseModel, Field

from tabkiln.errors import quoted
from tabkiln.specs import ColumnType
from tabkiln.tables import values
from tabkiln.tables.levels import Level, distinct
from tabkiln.tables.table import FrameTable

# Digits that name something: 01234 is not 1234, and a float would round a 17-digit number.
_CODE = r"^[+-]?(0[0-9]+|[0-9]{17,})$"
_WITH_COMMAS = r"^[+-]?[0-9.]+,[0-9.,]+$"
_DATE_LIKE = r"\d\D+\d"
_WITH_UNIT = r"^[+-]?[$€£¥]?\s?[+-]?\d[\d.,\uff0e]*\s?[%$€£¥]?$"
_THREADS = 2
_FEW_LEVELS, _SHORT_LEVEL = 10, 100


class Column(BaseModel, frozen=True):
    name: str
    type: ColumnType
    missing: int
    distinct: int
    levels: list[str] | None = Field(None, description="Its values, if they are few and short.")
    minimum: float | None = None
    maximum: float | None = None
    whole: bool = False
    increasing: bool = False
    date_style: str = "iso"
    declared_text: bool = False

    def read(self, cells: pl.Series) -> pl.Series:
        """The cells as this column's type understands them."""
        if self.type == "category" or self.type == "text":
            return cells
        parsed = values.read(cells, [self.name], self.type, self.date_style)
        if self.type != "number":
            return parsed
        finite = _finite(parsed)
        # From the text where it can be, because a float holds only 15 digits.
        whole = cells.cast(pl.Int64, strict=False) if self.whole else None
        return finite if whole is None else whole.fill_null(finite.cast(pl.Int64))


def describe(
    table: FrameTable, declared_text: Collection[str] = (), day_first: bool | None = None
) -> tuple[list[Column], list[str]]:
    """Each column's type and summary, and warnings about the doubtful ones."""

    def describe_block(names: Sequence[str]) -> list[tuple[Column, str | None]]:
        return [_describe(name, cells, day_first) for name, cells in table.columns(names)]

    with ThreadPoolExecutor(_THREADS) as pool:  # polars takes one core for one column
        found = [*chain.from_iterable(pool.map(describe_block, table.blocks(table.names)))]
    return (
        [c.model_copy(update={"declared_text": c.name in declared_text}) for c, _ in found],
        [f"Column {quoted(column.name)} {doubt}" for column, doubt in found if doubt],
    )


def count_levels(column: Column, cells: pl.Series) -> Counter[Level]:
    """How often each level occurs. Among numbers and booleans, spelling makes no new level."""
    counts: Counter[Level] = Counter()
    for text, count in cells.value_counts().iter_rows():
        if text is not None and column.type in ("number", "boolean"):
            missing = text.lower() in values.MISSING_MARKS
            counts[None if missing else values.loose(text)] += count
        else:
            counts[text] += count
    return counts


def understood_rows(table: FrameTable, columns: list[Column]) -> list[dict[str, Any]]:
    cells = dict(table.columns(table.names))
    lists = [column.read(cells[column.name]).to_list() for column in columns]
    return [dict(zip(table.names, row, strict=True)) for row in zip(*lists, strict=True)]


def _describe(name: str, cells: pl.Series, day_first: bool | None) -> tuple[Column, str | None]:
    numbers = _parse_all(cells, "number")
    if (
        numbers is not None
        and not cells.filter(numbers == numbers.floor()).str.contains(_CODE).any()
    ):
        return _describe_numbers(name, cells, numbers)
    if numbers is None and (flags := _parse_all(cells, "boolean")) is not None:
        return _summary(name, "boolean", cells, flags), None
    if numbers is None and (dates := _describe_dates(name, cells, day_first)):
        return dates
    levels = cells.drop_nulls().unique()
    column = Column(
        name=name,
        type="category",
        missing=cells.null_count(),
        distinct=len(levels),
        levels=_if_short(levels.sort().to_list()) if len(levels) <= _FEW_LEVELS else None,
    )
    if column.distinct > max(50, (len(cells) - column.missing) / 2):
        column = column.model_copy(update={"type": "text"})
    if not levels.str.contains(r"^\W?\s?\d").any():
        return column, None
    return column, _nearly_numbers(cells) or _nearly_dates(cells)


def _parse_all(cells: pl.Series, kind: values.ValueType) -> pl.Series | None:
    """The column's values, if all its cells have one and not all are missing."""
    if (parsed := values.parse_all(cells, kind)) is None:
        return None
    present = _finite(parsed) if kind == "number" else parsed
    return parsed if present.null_count() < len(present) else None


def _finite(numbers: pl.Series) -> pl.Series:
    is_finite = numbers.is_finite()
    return numbers if is_finite.all() else numbers.set(~is_finite, None)


def _summary(
    name: str, kind: ColumnType, cells: pl.Series, parsed: pl.Series, **more: Any
) -> Column:
    missing = parsed.null_count()
    if (count := parsed.n_unique() - (missing > 0)) <= _FEW_LEVELS and kind != "datetime":
        spellings = cells.filter(parsed.is_not_null()).unique().sort()
        more["levels"] = _if_short([*filter(None, distinct(spellings))])
    return Column(name=name, type=kind, missing=missing, distinct=count, **more)


def _if_short(levels: list[str]) -> list[str] | None:
    return levels if all(len(level) <= _SHORT_LEVEL for level in levels) else None


def _describe_numbers(name: str, cells: pl.Series, numbers: pl.Series) -> tuple[Column, str | None]:
    finite = _finite(numbers)
    low, high = cast(float, finite.min()), cast(float, finite.max())
    whole = max(-low, high) < 1e17 and (finite == finite.floor()).all()
    column = _summary(
        name,
        "number",
        cells,
        finite,
        minimum=low,
        maximum=high,
        whole=whole,
        increasing=finite.is_sorted(),
    )
    infinite = numbers.is_infinite().sum()
    return column, f"has {infinite:,} infinite values, read as missing." if infinite else None


def _describe_dates(
    name: str, cells: pl.Series, day_first: bool | None
) -> tuple[Column, str | None] | None:
    sample = cells.drop_nulls().head(values.TRIAL_CELLS).str.to_lowercase()
    if not (sample.str.contains(_DATE_LIKE) | sample.is_in(values.MISSING_MARKS)).all():
        return None
    if sample.is_in(values.MISSING_MARKS).all() or not (readings := values.date_readings(cells)):
        return None
    preferred = "%m" if day_first is False else "%d"
    style = next((style for style in readings if style.startswith(preferred)), next(iter(readings)))
    column = _summary(name, "datetime", cells, readings[style], date_style=style)
    if day_first is None and not values.agree(readings):
        return column, (
            "has dates that could be day first or month first, and was read day first. "
            "Upload with day_first=true or day_first=false to settle it."
        )
    return column, None


def _nearly_numbers(cells: pl.Series) -> str | None:
    bad = values.misfits(cells, values.parse(cells, "number"))
    if not len(bad):
        return None
    doubt = f"is not read as numbers, because row {bad[0] + 1} has {quoted(cells[bad[0]])}."
    if cells.gather(bad).str.contains(_WITH_COMMAS).all():
        return f"{doubt} Its cells do not all use the same decimal mark."
    if cells.gather(bad).str.contains(_WITH_UNIT).all():
        return f"{doubt} Write numbers in plain digits, with no unit."
    return doubt if len(bad) <= (len(cells) - cells.null_count()) / 10 else None


def _nearly_dates(cells: pl.Series) -> str | None:
    """As when a last row holds a note."""
    present = cells.drop_nulls()
    middle = present.slice(len(present) // 10, min(len(present) * 8 // 10, values.TRIAL_CELLS))
    if not middle.str.contains(_DATE_LIKE).all() or not (readings := values.date_readings(middle)):
        return None
    faults = (values.misfits(cells, values.parse(cells, "datetime", style)) for style in readings)
    if not len(middle) or not len(bad := min(faults, key=len)):
        return None
    return f"is not read as dates, because row {bad[0] + 1} has {quoted(cells[bad[0]])}."
