"""Rings when misses have lately been more common than chance can explain."""

import math
from typing import Self

from pydantic import BaseModel

_WINDOWS = (32, 128, 512, 4096)  # in rows; the last is what the others are compared with
_THRESHOLD = 9.0
_INHERITED_ROWS = 300


class Alarm(BaseModel):
    """Counts that fade over each window. Chernoff's bound holds however rare the misses are."""

    rows: list[float] = [0.0] * len(_WINDOWS)
    misses: list[float] = [0.0] * len(_WINDOWS)

    @classmethod
    def expecting(cls, rate: float) -> Self:
        """For a trained model, whose stream may have drifted before its first row."""
        alarm = cls()
        alarm.rows[-1], alarm.misses[-1] = _INHERITED_ROWS, rate * _INHERITED_ROWS
        return alarm

    def rings_after(self, rows: int, misses: int, least: float = 0) -> bool:
        """The usual rate is taken to be no lower than `least`."""
        for place, window in enumerate(_WINDOWS):
            kept = math.exp(-rows / window)
            self.rows[place] = kept * self.rows[place] + rows
            self.misses[place] = kept * self.misses[place] + misses
        usual = max(least, (self.misses[-1] + 1) / (self.rows[-1] + 2))
        return any(
            missed > usual * seen and seen * _divergence(missed / seen, usual) > _THRESHOLD
            for seen, missed in zip(self.rows[:-1], self.misses[:-1], strict=True)
        )


def _divergence(rate: float, usual: float) -> float:
    rest = max(1 - rate, 1e-12)
    return rate * math.log(rate / usual) + rest * math.log(rest / (1 - usual))
