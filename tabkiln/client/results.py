"""What each kind of job gives: the server's report, and whose it is."""

from typing import Self

from pydantic import BaseModel

from tabkiln.decisions.report import OffPolicyReport
from tabkiln.resources import Evaluation, Job
from tabkiln.shift.report import ShiftReport
from tabkiln.training.report import FinetuneReport, Report


class Result(BaseModel, extra="allow"):
    job: str

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls.model_validate({**(job.result or {}), "job": job.id})


class NewVersion(Result):
    model: str
    version: int


class Trained(Report, NewVersion):
    pass


class Finetuned(FinetuneReport, NewVersion):
    parent: int


class Evaluated(Evaluation, Result):
    model: str
    version: int
    step: int


class Shifted(ShiftReport, Result):
    model: str
    parent: int  # the version that was checked
    version: int | None  # the corrected one, if any was made


class Judged(OffPolicyReport, Result):
    pass
