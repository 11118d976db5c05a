"""Where trained members are put down, a file each.

Keeping them out of memory lets a search be any size. It also lets a job go on after a crash, and
lets several workers share one: a member's result is the same whoever trains it, so two workers
that train the same one waste time but cannot disagree.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import safetensors.torch
from safetensors import safe_open

from tabkiln.training.fitting import Fitted
from tabkiln.training.records import Record, Result
from tabkiln.training.report import TrialReport
from tabkiln.training.study import Leg, Member


class Shelf:
    def __init__(self, folder: Path, attempt: int = 1) -> None:
        self._folder = folder
        self._sketches = folder / "sketches"
        self._attempt = attempt  # an earlier attempt's claims do not count

    def claim(self, member: Member) -> bool:
        """Whether this is the first call to say that it will train the member."""
        try:
            (self._folder / f"{member.key}.claim{self._attempt}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def put(self, member: Member, fitted: Fitted) -> None:
        tensors = {name: tensor.cpu().clone() for name, tensor in fitted.tensors.items()}
        draft = self._folder / uuid4().hex
        with draft.open("wb") as file:
            file.write(safetensors.torch.save(tensors, {"record": fitted.record.model_dump_json()}))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path(member))

    def has(self, member: Member) -> bool:
        return self._path(member).exists()

    def get(self, member: Member) -> Fitted:
        return Fitted(self._record(member), safetensors.torch.load_file(self._path(member)))

    def result(self, leg: Leg) -> Result:
        return Result(leg, [self._record(member) for member in leg.members])

    def put_sketch(self, leg: Leg, report: TrialReport) -> None:
        self._sketches.mkdir(exist_ok=True)
        draft = self._folder / uuid4().hex
        draft.write_text(report.model_dump_json())
        draft.replace(self._sketches / leg.key)

    def take_sketches(self) -> Iterator[tuple[str, TrialReport]]:
        """Those put down since the last call, each with its leg's key."""
        for path in self._sketches.glob("*"):
            # A sketch is not synced, so a power cut can leave half of one.
            with suppress(FileNotFoundError, ValueError):
                text = path.read_bytes()
                path.unlink()
                yield path.name, TrialReport.model_validate_json(text)

    def _record(self, member: Member) -> Record:
        with safe_open(self._path(member), "pt") as file:
            return Record.model_validate_json(file.metadata()["record"])

    def _path(self, member: Member) -> Path:
        return self._folder / f"{member.key}.safetensors"
