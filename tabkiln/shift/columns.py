"""The model's input columns on both sides: which can be compared, and what they look like."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tabkiln.shift.bins import Bins
from tabkiln.shift.report import Distribution
from tabkiln.shift.sides import Sides
from tabkiln.tables.columns import Column
from tabkiln.tables.encoding import Input
from tabkiln.tables.table import Floats

_TIME_NAME = re.compile(r"(?i:(^|[\W_])(year|yr|date|time|timestamp|epoch)([\W_]|$))")
_BARS = 20


@dataclass(frozen=True)
class Compared:
    input: Input
    old: Floats  # values in the column's own units, days for a date, or codes
    new: Floats
    bins: Bins
    common: Sequence[int] = ()  # the codes of the levels that have a bin each

    @classmethod
    def each(cls, sides: Sides) -> Iterator["Compared"]:
        encoder = sides.encoder
        firsts = {
            measure.column: place for place, measure in reversed([*enumerate(encoder.measures)])
        }
        categories = {column.name: place for place, column in enumerate(encoder.categories)}
        for column in encoder.inputs:
            if (place := categories.get(column.name)) is not None:
                old, new = sides.old.codes[:, place], sides.new.codes[:, place]
                pooled, common = sides.pooled(place), sides.common_levels(place).tolist()
                bins = Bins(pooled[old], pooled[new], len(common) + 1, is_ordered=False)
                yield cls(column, old.astype(float), new.astype(float), bins, common)
            else:
                measure = encoder.measures[place := firsts[column.name]]
                encoded = [side.numbers[:, place].astype(float) for side in (sides.old, sides.new)]
                own = [each * measure.unit + measure.origin for each in encoded]
                yield cls(column, own[0], own[1], Bins.of_numbers(*encoded))

    def why_left_out(
        self, ignored: Sequence[str], columns: Mapping[str, Column], time_column: str | None
    ) -> str | None:
        name, column = self.input.name, columns.get(self.input.name)
        if name in ignored:
            return "is in `ignore`"
        old, new = self.old[~np.isnan(self.old)], self.new[~np.isnan(self.new)]
        if self.input.type == "category" or not len(old) or not len(new):
            return None
        is_time = self.input.type == "datetime" or name == time_column
        is_time |= bool(column and _TIME_NAME.search(name) and (column.whole or column.increasing))
        is_counter = bool(column and column.whole and column.increasing and column.distinct > 2)
        is_counter &= bool(new.min() <= old.max() + np.ptp(old))  # it goes on from where it was
        has_advanced = np.quantile(new, 0.1) >= np.quantile(old, 0.9) and new.mean() > old.mean()
        return "only advances" if has_advanced and (is_time or is_counter) else None

    def outside(self, spreads: float) -> float:
        """The share of new rows more than this many standard deviations beyond the old range."""
        if self.input.type == "category" or not len(old := self.old[~np.isnan(self.old)]):
            return 0
        margin = spreads * old.std()
        return float(np.mean((self.new < old.min() - margin) | (self.new > old.max() + margin)))

    def distribution(self) -> Distribution:
        if self.input.type == "category":
            return self._by_level()
        sides = [x[np.isfinite(x)] for x in (self.old, self.new)]
        ends = [np.quantile(x, [0.005, 0.995]) for x in sides if len(x)] or [np.zeros(1)]
        edges = np.linspace(np.min(ends), np.max(ends), _BARS + 1)
        old, new = (
            np.bincount(np.searchsorted(edges[1:-1], x, "right"), minlength=_BARS) / len(whole)
            for x, whole in zip(sides, (self.old, self.new), strict=True)
        )
        is_date = self.input.type == "datetime"
        return Distribution(
            edges=[_date(days) for days in edges] if is_date else edges.tolist(),
            old=old.tolist(),
            new=new.tolist(),
            old_missing=1 - len(sides[0]) / len(self.old),
            new_missing=1 - len(sides[1]) / len(self.new),
        )

    def _by_level(self) -> Distribution:
        levels, codes = self.input.levels, [x.astype(np.int64) for x in (self.old, self.new)]
        old, new = (np.bincount(x, minlength=len(levels)) / len(x) for x in codes)
        gap = [code for code, level in enumerate(levels) if level is None]
        shown = [code for code in self.common if code not in gap]
        bars = [[*x[shown], max(0, 1 - x[shown + gap].sum())] for x in (old, new)]
        return Distribution(
            levels=[str(levels[code]) for code in shown],
            old=bars[0],
            new=bars[1],
            old_missing=old[gap].sum(),
            new_missing=new[gap].sum(),
        )


def _date(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s"))
