"""Sets a spec against a dataset's columns. What this refuses is refused before a job is queued."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from tabkiln.errors import InvalidInputError, listed, quoted, suggestion
from tabkiln.model.target import FLOORS, Classes
from tabkiln.specs import MAX_CLASSES, ColumnType, MetricName, TargetTransform, Task, TrainSpec
from tabkiln.tables.columns import Column
from tabkiln.training.metrics import METRIC_TASKS, USUAL_METRICS

_MOST_NUMBERED_CLASSES = 10
_ID_NAME = re.compile(r"(?i:(^|[\W_])id([\W_]|$)|^(key|index|row)$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Problem:
    spec: TrainSpec
    columns: dict[str, Column]
    task: Task
    metric: MetricName
    transform: TargetTransform | None
    inputs: list[tuple[Column, ColumnType]]  # each with the type that it is read as
    left_out: dict[str, str]  # a reason for each column

    @property
    def target(self) -> Column:
        return self.columns[self.spec.target]


def pose(spec: TrainSpec, columns: Sequence[Column], rows: int) -> Problem:
    by_name = {column.name: column for column in columns}
    _check_names(spec, by_name)
    target = by_name[spec.target]
    labelled = rows - target.missing
    task = spec.task or _guess_task(target, spec.types.get(target.name), labelled)
    _check_target(target, task, labelled, spec.cv.folds or 2)
    _check_special_columns(spec, by_name)
    metric = spec.metric or USUAL_METRICS[task][0]
    _check_fit_for_task(spec, task, metric, target)
    _check_classes(spec, target)
    transform = spec.target_transform
    if metric == "log_rmse" and spec.params.recipe == "tuned":
        transform = transform or "log"

    features = [column for column in columns if column is not target]
    alone = len(features) == 1
    left_out = {c.name: why for c in features if (why := _why_left_out(c, spec, rows, alone))}
    inputs = [(c, _input_type(c, spec)) for c in features if c.name not in left_out]
    if not inputs:
        reasons = "".join(f" {quoted(name)} {why}." for name, why in list(left_out.items())[:10])
        raise InvalidInputError(f"No column is left to learn from.{reasons}")
    return Problem(spec, by_name, task, metric, transform, inputs, left_out)


def _check_names(spec: TrainSpec, columns: dict[str, Column]) -> None:
    roles: dict[str, Sequence[str | None]] = {
        "target": [spec.target],
        "ignore": spec.ignore,
        "include": spec.include,
        "types": list(spec.types),
        "weight_column": [spec.weight_column],
        "cv.group_column": [spec.cv.group_column],
        "cv.time_column": [spec.cv.time_column],
    }
    for role, names in roles.items():
        for name in names:
            if name is not None and name not in columns:
                hint = suggestion(name, columns) or f" It has {listed(columns)}."
                raise InvalidInputError(f"{role}: the dataset has no column {quoted(name)}.{hint}")
        if role not in ("target", "types") and spec.target in names:
            raise InvalidInputError(f"{role}: {quoted(spec.target)} is the target.")
    if both := set(spec.ignore) & set(spec.include):
        raise InvalidInputError(f"ignore and include both have {listed(sorted(both))}.")


def _guess_task(target: Column, declared: ColumnType | None, labelled: int) -> Task:
    if declared is not None:
        return "regression" if declared == "number" else "classification"
    if target.type != "number" or target.distinct <= 2:
        return "classification"
    few = target.distinct <= min(_MOST_NUMBERED_CLASSES, labelled / 2)
    return "classification" if target.whole and few else "regression"


def _check_target(target: Column, task: Task, labelled: int, folds: int) -> None:
    name = quoted(target.name)
    if target.distinct < 2:
        raise InvalidInputError(f"The target {name} needs at least two different values.")
    if labelled < max(4, folds):
        raise InvalidInputError(
            f"The target {name} has a value in {labelled} rows; "
            f"cross-validation with {folds} folds needs at least {max(4, folds)}."
        )
    if task == "regression" and target.type != "number":
        raise InvalidInputError(
            f"Regression needs numbers, but the target {name} is {target.type}."
        )
    too_many = target.distinct > min(MAX_CLASSES, max(50, labelled / 2))
    if task == "classification" and too_many:
        raise InvalidInputError(
            f"The target {name} has {target.distinct:,} different values in {labelled:,} rows, "
            "too many for classes. If it should hold numbers, see the dataset's warnings."
        )


def _check_special_columns(spec: TrainSpec, columns: dict[str, Column]) -> None:
    if spec.weight_column is not None:
        weights = columns[spec.weight_column]
        if weights.minimum is None or weights.minimum < 0 or weights.maximum == 0:
            raise InvalidInputError(
                f"weight_column: {quoted(weights.name)} must hold numbers, "
                "none below 0 and some above."
            )
    if spec.cv.time_column is not None:
        times = columns[spec.cv.time_column]
        if times.type not in ("number", "datetime"):
            raise InvalidInputError(
                f"cv.time_column: {quoted(times.name)} is {times.type}, not dates or numbers."
            )
    if spec.cv.group_column is not None:
        groups, folds = columns[spec.cv.group_column], spec.cv.folds or 2
        if groups.distinct < folds:
            raise InvalidInputError(
                f"cv.group_column: {quoted(groups.name)} has {groups.distinct} groups, "
                f"too few for {folds} folds."
            )


def _check_fit_for_task(spec: TrainSpec, task: Task, metric: MetricName, target: Column) -> None:
    needs: dict[str, Task] = {f"The metric {metric}": METRIC_TASKS[metric]}
    if spec.target_transform is not None:
        needs["target_transform"] = "regression"
    for setting in ("positive_class", "class_weights"):
        if getattr(spec, setting) is not None:
            needs[setting] = "classification"
    families = spec.search.space.get("family") if spec.search else None
    if "perceptron" in (families if isinstance(families, list) else [spec.params.family]):
        needs["The perceptron"] = "classification"
    for what, needed in needs.items():
        if needed != task:
            why = "" if spec.task else f", going by {quoted(target.name)}. `task` overrides that"
            raise InvalidInputError(f"{what} is for {needed}, but the task is {task}{why}.")
    floors = FLOORS | {"log_rmse": 0}
    for setting in (spec.target_transform or "", metric):
        if setting in floors and cast(float, target.minimum) <= floors[setting]:
            raise InvalidInputError(
                f"{setting} needs a target above {floors[setting]}, "
                f"but {quoted(target.name)} goes down to {target.minimum:g}."
            )


def _check_classes(spec: TrainSpec, target: Column) -> None:
    if spec.positive_class is not None and target.distinct != 2:
        raise InvalidInputError(f"positive_class needs two classes; there are {target.distinct}.")
    if target.levels is None:  # then only the cells can tell, when the job reads them
        return
    classes = Classes(name=target.name, labels=[*target.levels])
    if spec.positive_class is not None:
        classes.find(spec.positive_class, "positive_class")
    for label in spec.class_weights if isinstance(spec.class_weights, dict) else ():
        classes.find(label, "class_weights")


def _why_left_out(column: Column, spec: TrainSpec, rows: int, alone: bool) -> str | None:
    if column.name in spec.include:
        return None
    if column.name in spec.ignore:
        return "is in `ignore`"
    if column.name == spec.weight_column:
        return "holds the row weights"
    if column.name == spec.cv.group_column:
        return "holds the groups"
    return why_no_input(column, rows, spec.types.get(column.name), alone)


def why_no_input(
    column: Column, rows: int, declared: ColumnType | None = None, alone: bool = False
) -> str | None:
    if column.distinct == 0:
        return "is empty"
    if column.distinct == 1 and column.missing == 0:
        return "is the same in every row"
    if (declared or column.type) == "text":
        return "is text or an id: most of its values differ"
    if declared is None and not alone and _is_id(column, rows):
        return "looks like an id or a row counter"
    return None


def _is_id(column: Column, rows: int) -> bool:
    """Whole numbers that all differ, and that either have an id's name or count the rows."""
    if not column.whole or column.distinct < rows:
        return False
    if _ID_NAME.search(column.name):
        return True
    low, high = cast(float, column.minimum), cast(float, column.maximum)
    if rows < 20 or 1800 <= low <= high <= 2200:  # too few to tell, or years
        return False
    # A counter keeps its order when rows are dropped, and has no gaps when they are shuffled.
    return high - low < (2 * rows if column.increasing else rows)


def _input_type(column: Column, spec: TrainSpec) -> ColumnType:
    kind = spec.types.get(column.name, column.type)
    return "category" if kind == "text" else kind
