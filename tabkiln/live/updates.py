"""What is asked of an online model, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabkiln.specs import LateLabel
from tabkiln.storage.replies import Claim
from tabkiln.tables.table import Record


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
