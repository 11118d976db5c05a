"""A user's own marks for a missing value, such as -999."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl


class Gaps:
    """A mark that is a number stands for that number, however it is spelled."""

    def __init__(self, marks: Sequence[str]) -> None:
        self.marks = [*marks]
        texts = pl.Series(self.marks, dtype=pl.String).str.replace(",", ".")
        self.numbers: list[float] = texts.cast(pl.Float64, strict=False).drop_nulls().to_list()

    def blanked(self, cells: pl.Expr) -> pl.Expr:
        is_number = cells.cast(pl.Float64, strict=False).is_in(self.numbers).fill_null(False)
        return pl.when(~cells.is_in(self.marks) & ~is_number).then(cells)

    def __contains__(self, value: object) -> bool:
        if isinstance(value, str):
            if value.strip() in self.marks:
                return True
            with suppress(ValueError):
                value = float(value)
        return not isinstance(value, bool) and value in self.numbers
