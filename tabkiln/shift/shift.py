"""The whole of a shift job: a model and new rows go in, and a report comes out, perhaps with a
corrected model."""

from dataclasses import dataclass, replace

import numpy as np

from tabkiln.errors import listed, quoted
from tabkiln.model.model import Model
from tabkiln.model.target import Classes
from tabkiln.model.validation import Validation
from tabkiln.shift import estimates
from tabkiln.shift.columns import Compared
from tabkiln.shift.corrections import Corrected, Corrector
from tabkiln.shift.ratios import Ratios
from tabkiln.shift.report import ColumnShift, ShiftReport, WeightSummary
from tabkiln.shift.shares import Calibrated, Shares, given_shares
from tabkiln.shift.sides import Sides
from tabkiln.shift.verdicts import LEAST_ROWS, Evidence, Finding, is_shifted
from tabkiln.specs import ShiftSpec
from tabkiln.tables.columns import Column
from tabkiln.tables.table import Floats, FrameTable, Table
from tabkiln.training import folds
from tabkiln.training.examples import Rows, gather
from tabkiln.training.hardware import Hardware
from tabkiln.training.metrics import Metric, effective_rows
from tabkiln.training.report import LeftOut
from tabkiln.training.runner import Monitor, Runner
from tabkiln.training.shelf import Shelf
from tabkiln.training.study import Study
from tabkiln.training.train import watched


@dataclass(frozen=True)
class Trained:
    """A model, and what it was trained on."""

    model: Model
    validation: Validation
    table: Table
    columns: dict[str, Column]


@dataclass(frozen=True)
class Outcome:
    report: ShiftReport
    weights: Floats | None = None  # for each row of the training table; NaN for one that was unused
    corrected: Corrected | None = None


def examine(
    spec: ShiftSpec,
    trained: Trained,
    table: Table,
    shelf: Shelf,
    monitor: Monitor,
    hardware: Hardware,
) -> Outcome:
    model = trained.model
    table, trained = _adopted(model, table), replace(trained, table=_adopted(model, trained.table))
    examples = gather(
        model.encoder, model.target, watched(trained.table, monitor), model.brief.weight_column
    )
    if min(len(examples), table.rows) < LEAST_ROWS:
        reason = (
            f"There are {table.rows:,} new rows and {len(examples):,} training rows. "
            f"A comparison needs at least {LEAST_ROWS} of each."
        )
        rows = {"old_rows": len(examples), "new_rows": table.rows}
        return Outcome(ShiftReport(verdict="too_little_data", reason=reason, **rows))
    if model.readout.class_weights:
        examples = examples.with_class_weights(np.array(model.readout.class_weights))
    homes = trained.validation.homes[examples.source_rows].astype(np.int64)
    split = folds.by_home(homes, forward=model.brief.cv.time_column is not None)
    metric = Metric(model.brief.metric, model.brief.positive)
    study = Study(examples, split, metric, spec.seed, hardware.device)
    job = _Job(spec, trained, homes, Runner(study, shelf, monitor, hardware.lanes))
    return job.run(table)


def _adopted(model: Model, table: Table) -> Table:
    return model.encoder.adopt(table, model.target.name)


@dataclass(frozen=True)
class _Job:
    spec: ShiftSpec
    trained: Trained
    homes: Rows
    runner: Runner

    def run(self, table: Table) -> Outcome:
        spec, model, examples = self.spec, self.trained.model, self.runner.study.examples
        warnings: list[str] = []
        sides = self._sides(table, warnings)
        columns, left_out = self._columns(sides)
        ratios = Ratios.learn(
            sides, examples, left_out, spec.method == "logistic", self.runner, progress=0.3
        )
        self.runner.progress = 0.3
        row_weights = ratios.weights(spec.clip)
        calibrated = Calibrated.of(sides) if isinstance(model.target, Classes) else None
        shares = self._shares(calibrated, sides, warnings) if calibrated else None
        evidence = Evidence(
            sides, model.target, columns, ratios, row_weights[sides.old.rows], calibrated, shares
        )
        finding = evidence.finding()

        class_weights = self._class_weights(finding, shares)
        is_label = class_weights is not None
        weights = row_weights if class_weights is None else class_weights[examples.targets.numpy()]
        report = self._report(evidence, finding, table.rows)
        report.left_out = [LeftOut(column=name, reason=why) for name, why in left_out.items()]
        report.weights = WeightSummary(
            kind="label" if is_label else "covariate",
            effective_rows=effective_rows(weights),
            clipped_share=0 if is_label else np.mean(weights >= spec.clip),
        )
        report.warnings = warnings + report.warnings
        corrected = self._correct(evidence, finding, weights, class_weights, report)
        by_row = np.full(self.trained.table.rows, np.nan)
        by_row[examples.source_rows] = weights
        return Outcome(report, by_row, corrected)

    def _sides(self, table: Table, warnings: list[str]) -> Sides:
        trained, target = self.trained, self.trained.model.target
        examples, table = self.runner.study.examples, watched(table, self.runner.monitor)
        folds_model = trained.validation.folds_of(trained.model)
        sides = Sides.of(folds_model, examples, self.homes, table, self.spec.seed)
        if not isinstance(table, FrameTable) or target.name not in table.names:
            return sides
        truth = target.truth(table)
        if not isinstance(target, Classes):
            return sides.with_labels(np.where(truth > target.floor, truth, np.nan))
        if unknown := target.strangers(table, truth):
            warnings.append(
                f"{quoted(target.name)} has labels that are not among the model's classes, whose "
                f"rows count as unlabelled: {listed(unknown, 5)}. A finetune job can add classes."
            )
        return sides.with_labels(truth)

    def _columns(self, sides: Sides) -> tuple[list[Compared], dict[str, str]]:
        trained, every = self.trained, list(Compared.each(sides))
        time_column = trained.model.brief.cv.time_column
        reasons = {
            c.input.name: c.why_left_out(self.spec.ignore, trained.columns, time_column)
            for c in every
        }
        if all(reasons.values()):  # then they are all that there is to go by
            return every, {}
        kept = [column for column in every if not reasons[column.input.name]]
        return kept, {name: why for name, why in reasons.items() if why}

    def _shares(self, calibrated: Calibrated, sides: Sides, warnings: list[str]) -> Shares | None:
        spec, target, truth = self.spec, self.trained.model.target, sides.new.truth
        if spec.class_shares is not None and isinstance(target, Classes):
            given = given_shares(spec.class_shares, target)
            return Shares(calibrated.shares, given, np.zeros(len(given)))
        if spec.method not in ("em", "confusion") and np.mean(~np.isnan(truth)) > 0.95:
            return Shares.counted(calibrated.shares, truth[~np.isnan(truth)], sides.new.size())
        estimate = Shares.by_confusion if spec.method == "confusion" else Shares.by_em
        if (shares := estimate(calibrated, sides)) is None:
            warnings.append(
                "The class shares cannot be identified: the model never predicts some class, or "
                "predicts two of them alike. If you know the shares, give them as class_shares."
            )
        return shares

    def _class_weights(self, finding: Finding, shares: Shares | None) -> Floats | None:
        """None if the correction, and the weights to download, are by the inputs."""
        if self.spec.wanted == "covariate" or shares is None:
            return None
        if self.spec.wanted == "label":
            return shares.weights
        is_stale = finding.verdict == "none" and self.trained.model.is_label_corrected
        return np.ones(len(shares.old)) if is_stale else finding.class_weights

    def _report(self, evidence: Evidence, finding: Finding, new_rows: int) -> ShiftReport:
        model, sides, shares = self.trained.model, evidence.sides, evidence.shares
        old, own = sides.old, self.runner.study.examples.row_weights[sides.old.rows]
        columns = [
            ColumnShift(
                name=c.input.name,
                shifted=is_shifted(gap),
                distribution=c.distribution(),
                **gap._asdict(),
            )
            for c, gap in zip(evidence.columns, evidence.gaps(), strict=True)
        ]
        report = ShiftReport(
            verdict=finding.verdict,
            reason=finding.reason,
            old_rows=len(self.runner.study.examples),
            new_rows=new_rows,
            columns=sorted(columns, key=lambda column: -column.distance),
            validated=estimates.scores(model, old.truth, old.answers, own),
        )
        if isinstance(model.target, Classes) and evidence.calibrated:
            report.classes = model.target.labels
            report.old_class_shares = evidence.calibrated.shares.tolist()
        labelled = ~np.isnan(sides.new.truth)
        if labelled.any():
            served = model.blend(sides.new.numbers[labelled], sides.known_codes[labelled])
            ones = np.ones(len(served))
            report.observed = estimates.scores(model, sides.new.truth[labelled], served, ones)
        overlaps = finding.verdict != "no_overlap"
        if not overlaps and evidence.is_far_off:
            return report
        if shares and overlaps:
            report.class_shares = shares.new.tolist()
            report.class_share_intervals = shares.intervals().tolist()
        is_averaged = self.trained.validation.networks is None
        estimator = estimates.Estimator(model, is_averaged, sides, own * finding.weights)
        if evidence.calibrated:
            report.estimated = found = estimator.for_classes(
                evidence.calibrated, finding.class_weights
            )
        else:
            report.estimated = found = estimator.for_values()
        if not overlaps:
            report.warnings.append(
                "With no overlap, `estimated` is only a guess, and has no interval."
            )
            return report
        doubted = None if finding.class_weights is None else shares
        report.estimated_intervals = estimator.intervals(found, doubted, self.spec.seed)
        return report

    def _correct(
        self,
        evidence: Evidence,
        finding: Finding,
        weights: Floats,
        class_weights: Floats | None,
        report: ShiftReport,
    ) -> Corrected | None:
        spec, trained, old = self.spec, self.trained, evidence.sides.old
        is_forced = spec.wanted != "auto"
        is_undoing = finding.verdict == "none" and class_weights is not None
        is_due = finding.is_correctable or (is_undoing and trained.model.is_label_corrected)
        if is_forced:
            is_due |= spec.class_shares is not None or finding.verdict in ("concept", "mixed")
        if spec.correction == "none" or finding.verdict == "no_overlap" or not is_due:
            return None
        if spec.wanted == "label" and class_weights is None:
            return None
        like_new = weights[old.rows] if is_forced else finding.weights
        own = self.runner.study.examples.row_weights[old.rows]
        corrector = Corrector(trained.model, trained.validation, old, own * like_new, self.runner)
        if class_weights is None:
            corrected = corrector.retrain(weights, (0.5, 1.0))
        elif spec.retrain:
            corrected = corrector.retrain(weights, (1.0,), class_weights)
        else:
            corrected = corrector.adjust(class_weights)
        if not (is_forced or corrector.helps(corrected)):
            report.reason += " A correction was tried, and did not clearly help."
            return None
        report.correction = corrector.describe(corrected, class_weights is not None)
        return corrected
