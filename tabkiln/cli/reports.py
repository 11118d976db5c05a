"""Each kind of result, as people read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tabkiln.cli import printing
from tabkiln.cli.printing import facts, remark, say, table, text

if TYPE_CHECKING:
    from pydantic import BaseModel

    from tabkiln.client.results import Evaluated, Finetuned, Judged, Shifted, Trained
    from tabkiln.decisions.report import Counted, PolicyMetrics, PolicyState
    from tabkiln.resources import Alias, Dataset, Job, Key, Receipt, Version

Shown = TypeVar("Shown", bound="BaseModel | Sequence[BaseModel]")


def show(content: Shown, describe: Callable[[Shown], None], as_json: bool) -> None:
    if as_json:
        printing.as_json(content)
        return
    describe(content)
    for warning in getattr(content, "warnings", ()):
        remark(f"warning: {warning}")


def trained(report: Trained) -> None:
    cv, diagnosis = report.cv, report.diagnosis
    facts(
        {
            "model": f"{report.model}@{report.version}",
            "task": f"{report.task}, from {report.rows:,} rows",
            report.metric: f"{text(cv.mean)} (SD {text(cv.std)}) in cross-validation",
            "baselines": dict(report.baselines),
            "fit": diagnosis.fit,
            "gradients": diagnosis.gradients,
            "left out": [f"{each.column} ({each.reason})" for each in report.left_out],
            "advice": " ".join(diagnosis.advice) or None,
            "job": report.job,
        }
    )


def finetuned(report: Finetuned) -> None:
    facts(
        {
            "model": f"{report.model}@{report.version}",
            "held back": f"{report.held_back.rows:,} rows",
            "before": report.held_back.old,
            "after": report.held_back.new,
            "improved": report.improved,
            "job": report.job,
        }
    )


def shifted(report: Shifted) -> None:
    shares = report.class_shares and dict(
        zip(map(str, report.classes or ()), report.class_shares, strict=True)
    )
    facts(
        {
            "verdict": report.verdict,
            "reason": report.reason,
            "class shares": shares,
            "validated": report.validated,
            "estimated": report.estimated,
            "observed": report.observed,
            "corrected": report.version and f"{report.model}@{report.version}",
            "job": report.job,
        }
    )
    if moved := [column for column in report.columns if column.shifted]:
        say("")
        moved.sort(key=lambda column: -column.distance)
        table(["shifted column", "distance"], ((each.name, each.distance) for each in moved))


def evaluated(report: Evaluated) -> None:
    metrics = {str(name): value for name, value in report.metrics.items()}
    facts({"model": f"{report.model}@{report.version}", "rows": report.rows} | metrics)
    say("")
    table(["column", "importance"], ((each.name, each.importance) for each in report.importance))


def receipt(told: Receipt) -> None:
    known = {"model": f"{told.model}@{told.version}", "learned": told.learned, "step": told.step}
    facts(known | dict(told.metrics) | {"drift": told.drift})


def model(version: Version) -> None:
    report = version.model_extra or {}
    facts(
        {
            "model": f"{version.name}@{version.version}",
            "kind": version.kind,
            "task": version.task,
            "target": version.target,
            "classes": [*map(str, version.classes or ())],
            "inputs": [f"{each.name} ({each.type})" for each in version.inputs],
            "score": _score(version),
            "baselines": report.get("baselines"),
            "step": version.step or None,
            "parent": version.parent,
            "versions": version.versions,
            "aliases": version.aliases,
            "frozen": version.frozen,
            "shift": version.shift and version.shift.verdict,
            "created": version.created_at,
        }
    )


def models(versions: list[Version]) -> None:
    table(
        ["name", "version", "kind", "target", "score", "step", "created"],
        ((v.name, v.version, v.kind, v.target, _score(v), v.step, v.created_at) for v in versions),
    )


def _score(version: Version) -> dict[str, float] | None:
    report = version.model_extra or {}
    return {report["metric"]: report["cv"]["mean"]} if "cv" in report else None


def alias(moved: Alias) -> None:
    say(f"{moved.model}@{moved.alias} is version {moved.version}{', frozen' * moved.frozen}.")


def job(found: Job) -> None:
    """With its report, where its kind has one."""
    from tabkiln.client.results import Evaluated, Finetuned, Judged, Shifted, Trained

    facts(
        {
            "id": found.id,
            "kind": found.kind,
            "status": _status(found),
            "created": found.created_at,
            "finished": found.finished_at,
            "error": found.error and found.error.detail,
        }
    )
    if found.result is None:
        return
    say("")
    match found.kind:
        case "train":
            show(Trained.of(found), trained, False)
        case "finetune":
            show(Finetuned.of(found), finetuned, False)
        case "shift":
            show(Shifted.of(found), shifted, False)
        case "evaluate":
            show(Evaluated.of(found), evaluated, False)
        case "off_policy":
            show(Judged.of(found), judged, False)
        case _:
            facts(found.result)


def jobs(found: list[Job]) -> None:
    def subject(each: Job) -> object:
        known = each.spec | (each.result or {})
        return known.get("model") or known.get("policy") or known.get("name")

    rows = ((x.id, x.kind, _status(x), subject(x), x.created_at) for x in found)
    table(["id", "kind", "status", "for", "created"], rows)


def _status(found: Job) -> str:
    return f"running, {found.progress:.0%}" if found.status == "running" else found.status


def dataset(found: Dataset) -> None:
    read_as = found.reading.model_dump(exclude_none=True)
    facts({"id": found.id, "name": found.name, "rows": found.rows, "read as": read_as})
    say("")
    rows = ((each.name, each.type, each.missing, each.distinct) for each in found.columns)
    table(["column", "type", "missing", "distinct"], rows)


def datasets(found: list[Dataset]) -> None:
    rows = ((x.id, x.name, x.rows, len(x.columns), x.created_at) for x in found)
    table(["id", "name", "rows", "columns", "created"], rows)


def keys(found: list[Key]) -> None:
    rows = ((x.id, x.name, x.scope, x.created_at, x.revoked_at) for x in found)
    table(["id", "name", "scope", "created", "revoked"], rows)


def policy(state: PolicyState) -> None:
    known = dict(state) | {"actions": [*map(str, state.actions)]}
    facts({"name": state.name} | {name.replace("_", " "): x for name, x in known.items()})


def policies(found: list[PolicyState]) -> None:
    rows = ((x.name, len(x.actions), x.decisions, x.rewards, x.mean_reward) for x in found)
    table(["name", "actions", "decisions", "rewards", "mean reward"], rows)


def actions(metrics: PolicyMetrics) -> None:
    rows = ((str(x.action), x.decisions, x.rewards, x.mean_reward) for x in metrics.actions)
    table(["action", "decisions", "rewards", "mean reward"], rows)


def counted(told: Counted) -> None:
    facts(dict(told))


def judged(report: Judged) -> None:
    facts(
        {
            "decisions": report.decisions,
            "effective rows": report.effective_rows,
            "logged reward": report.logged,
        }
    )
    say("")
    rows = ((name.replace("_", " "), x.value, *x.interval) for name, x in report.estimates)
    table(["estimate", "reward", "95% from", "to"], rows)
