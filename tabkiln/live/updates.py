"""What is asked of an online model, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from tabkiln.online.scores import Metrics
from tabkiln.specs import LateLabel
from tabkiln.storage.replies import Claim
from tabkiln.tables.table import Record

MOST_ROWS = 100_000  # in one batch


@dataclass(frozen=True)
class Update:
    rows: Sequence[Record] = ()
    labels: Sequence[LateLabel] = ()
    new_classes: bool = False
    stream: str | None = None
    offset: int = 0  # of the first row, in that stream
    digests: Sequence[int] = ()  # of the stream up to each row, where a repeat must match
    claim: Claim | None = None
    # The rows of a batch are all scored before any is learned. Flowing rows are not a batch.
    is_flowing: bool = False

    def __len__(self) -> int:
        return len(self.rows) + len(self.labels)


class Receipt(BaseModel):
    model: str
    version: int
    step: int
    learned: int = Field(description="The rows of this update that had not been learned before.")
    loss: float | None = Field(description="Their mean log-loss or squared error, as predicted.")
    metrics: Metrics = Field(description="Running metrics of the version that predicted them.")
    drift: bool = Field(description="Whether these rows set off the alarm.")
    offset: int | None = Field(description="The rows of the named stream that are committed.")

    def after(self, earlier: "Receipt") -> "Receipt":
        """One receipt that stands for both."""
        learned = earlier.learned + self.learned
        losses = sum((each.loss or 0) * each.learned for each in (earlier, self))
        joined = {"learned": learned, "loss": losses / learned if learned else None}
        return self.model_copy(update=joined | {"drift": earlier.drift or self.drift})
