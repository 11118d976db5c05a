"""What a user can ask for, and every check that needs no data."""

import itertools
import json
import math
from collections.abc import Container
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from tabkiln.errors import listed, quoted

MAX_CLASSES = 1000
MAX_BATCH_ROWS = 100_000
MAX_COLUMNS = 10_000
MAX_TRIALS = 1000
MAX_HIDDEN_WEIGHTS = 20_000_000
LARGEST_VALUE = 1e100  # sums of its square stay finite

Task = Literal["classification", "regression"]
ColumnType = Literal["number", "category", "boolean", "datetime", "text"]
FeatureType = Literal["number", "category", "boolean", "datetime"]
Activation = Literal["relu", "tanh", "sigmoid", "silu"]
OptimizerName = Literal["sgd", "adam", "adamw"]
TargetTransform = Literal["log", "log1p"]
MetricName = Literal[
    "rmse", "mae", "r2", "log_rmse", "log_loss", "accuracy", "balanced_accuracy", "auc", "f1"
]
Label = bool | int | float | str
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
REFERENCE_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,200}$"


def label_text(label: Label) -> str:
    return label if isinstance(label, str) else json.dumps(label)


class Spec(BaseModel):
    # The length limit also makes pydantic refuse text that is not valid Unicode.
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, str_max_length=10_000
    )


class Params(Spec):
    """The network and how it is trained. The recipe chooses whatever is left unset."""

    family: Literal["mlp", "linear", "perceptron"] = "mlp"
    recipe: Literal["tuned", "plain"] = "tuned"
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] | None = Field(None, max_length=64)
    activation: Activation | None = None
    dropout: float | None = Field(None, ge=0, lt=1)
    optimizer: OptimizerName | None = None
    learning_rate: float | None = Field(None, ge=1e-12, le=1e12)
    weight_decay: float | None = Field(None, ge=0, le=1e12)
    epochs: int | None = Field(None, ge=1, le=1_000_000)
    batch_size: int | None = Field(None, ge=1, le=65_536)
    degree: int | None = Field(None, ge=1, le=30, description="Of polynomial features.")
    init: Literal["torch", "xavier", "he", "normal"] | None = None
    init_scale: float | None = Field(
        None, ge=0, le=1e6, description="A factor on the first weights; for `normal`, their SD."
    )
    gradient_clip: float | None = Field(None, gt=0, le=1e12, description="The largest norm.")
    early_stopping: int | None = Field(
        None, ge=1, description="Stop after this many epochs with no better validation loss."
    )
    frequency: float | None = Field(
        None, gt=0, le=1000, description="Of the tuned recipe's waves, in cycles a spread."
    )

    @field_validator("hidden")
    @classmethod
    def _fits_in_memory(cls, hidden: list[int] | None) -> list[int] | None:
        if sum(a * b for a, b in itertools.pairwise(hidden or [])) > MAX_HIDDEN_WEIGHTS:
            raise ValueError(f"the layers have more than {MAX_HIDDEN_WEIGHTS:,} weights")
        return hidden


WHOLE_PARAMS = {"epochs", "batch_size", "degree", "early_stopping"}


class Range(Spec):
    """Numbers from `low` to `high`. `step` is added, or with `log` multiplied."""

    low: float = Field(ge=0, le=1e12)
    high: float = Field(ge=0, le=1e12)
    log: bool = False
    step: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high")
        if self.log and self.low == 0:
            raise ValueError("a log range needs a low above 0")
        if self.log and self.step is not None and self.step <= 1:
            raise ValueError("the step of a log range is a factor, so it must be above 1")
        if self.step is not None and self._steps(self.step) >= MAX_TRIALS:
            raise ValueError(f"the step gives more than {MAX_TRIALS} values")
        return self

    def _steps(self, step: float) -> float:
        span = math.log(self.high / self.low, step) if self.log else (self.high - self.low) / step
        return span + 1e-9  # 0.3 / 0.1 is just under 3

    def points(self) -> list[float]:
        """The values that `step` visits or, with no step, the two ends."""
        if (step := self.step) is None:
            return [self.low, self.high]
        places = range(int(self._steps(step)) + 1)
        points = (self.low * step**i if self.log else self.low + step * i for i in places)
        return [float(f"{point:.12g}") for point in points]


Dimension = Annotated[
    Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_TRIALS), Tag("list")]
    | Annotated[Range, Tag("range")],
    Discriminator(lambda value: "range" if isinstance(value, dict | Range) else "list"),
]


def choices(name: str, dimension: list[JsonValue] | Range) -> list[Any]:
    if isinstance(dimension, list):
        return dimension
    points = dimension.points()
    return list(dict.fromkeys(map(round, points))) if name in WHOLE_PARAMS else points


class Search(Spec):
    method: Literal["grid", "random", "halving"] = "random"
    trials: int = Field(20, ge=1, le=MAX_TRIALS, description="How many to draw at random.")
    space: dict[str, Dimension] = Field({}, description="A list or a range for each parameter.")

    @field_validator("space")
    @classmethod
    def _holds_valid_params(cls, space: dict[str, Dimension]) -> dict[str, Dimension]:
        for name, dimension in space.items():
            if name not in Params.model_fields:
                known = ", ".join(Params.model_fields)
                raise ValueError(f"{quoted(name)} is not one of the parameters: {known}")
            for value in choices(name, dimension):
                try:
                    Params.model_validate({name: value})
                except ValidationError as error:
                    cause = error.errors()[0]["msg"]
                    raise ValueError(f"{name} cannot be {quoted(value)}: {cause}") from None
        return space

    @property
    def is_exhaustive(self) -> bool:
        """Halving starts from the whole grid, where there is one and `trials` is not set."""
        if self.method != "halving" or "trials" in self.model_fields_set or not self.space:
            return self.method == "grid"
        return all(isinstance(d, list) or d.step is not None for d in self.space.values())

    @model_validator(mode="after")
    def _grid_is_finite(self) -> Self:
        if not self.is_exhaustive:
            return self
        if not self.space:
            raise ValueError("a grid needs a space")
        for name, dimension in self.space.items():
            if isinstance(dimension, Range) and dimension.step is None:
                raise ValueError(f"the range of {name} needs a step in a grid")
        size = math.prod(len(choices(*item)) for item in self.space.items())
        if size > MAX_TRIALS:
            raise ValueError(f"the grid has {size:,} trials, and the limit is {MAX_TRIALS:,}")
        return self


class CrossValidation(Spec):
    folds: int | None = Field(None, ge=2, le=50)
    group_column: str | None = Field(None, description="Rows of one group share a fold.")
    time_column: str | None = Field(None, description="Each fold trains on earlier rows only.")

    @model_validator(mode="after")
    def _splits_one_way(self) -> Self:
        if self.group_column is not None and self.time_column is not None:
            raise ValueError("set group_column or time_column, not both")
        return self

    def within(self, columns: Container[str]) -> "CrossValidation":
        """The same way of splitting, as far as a table with these columns allows it."""
        return CrossValidation(**{role: x for role, x in self if role == "folds" or x in columns})


class TrainSpec(Spec):
    kind: Literal["train"]
    dataset: str = Field(pattern=NAME_PATTERN)
    target: str
    name: str | None = Field(None, pattern=NAME_PATTERN)
    task: Task | None = None
    metric: MetricName | None = None
    target_transform: TargetTransform | None = None
    ignore: list[str] = []
    include: list[str] = []
    types: dict[str, ColumnType] = {}
    weight_column: str | None = None
    class_weights: Literal["balanced"] | dict[str, Annotated[float, Field(gt=0, le=1e6)]] | None = (
        None
    )
    positive_class: Label | None = None
    seed: int = Field(0, ge=0, lt=2**63)
    time_limit: float | None = Field(None, gt=0, description="Seconds.")
    refit: bool = False
    promote: bool = False
    cv: CrossValidation = CrossValidation()
    params: Params = Params()
    search: Search | None = None
    effort: Literal["default", "best"] = "default"

    @model_validator(mode="after")
    def _searches_one_way(self) -> Self:
        if self.effort == "best" and self.search is not None:
            raise ValueError('"effort": "best" is a search of its own, so leave out `search`')
        if self.effort == "best" and (self.params.family, self.params.recipe) != ("mlp", "tuned"):
            raise ValueError('"effort": "best" needs the family mlp and the recipe tuned')
        return self


class FinetuneSpec(Spec):
    kind: Literal["finetune"]
    model: str = Field(pattern=REFERENCE_PATTERN)
    dataset: str = Field(pattern=NAME_PATTERN)
    learning_rate: float | None = Field(None, ge=1e-12, le=1e12)
    epochs: int | None = Field(None, ge=1, le=1_000_000)
    new_classes: bool = False
    seed: int = Field(0, ge=0, lt=2**63)
    time_limit: float | None = Field(None, gt=0, description="Seconds.")
    promote: bool = False


Share = Annotated[float, Field(ge=0, le=1)]


class ShiftSpec(Spec):
    kind: Literal["shift"]
    model: str = Field(pattern=REFERENCE_PATTERN)
    dataset: str | None = Field(
        None, pattern=NAME_PATTERN, description="The new rows; by default, the watched traffic."
    )
    correction: Literal["auto", "none", "covariate", "label"] = "auto"
    method: Literal["em", "confusion", "mlp", "logistic"] | None = None
    clip: float = Field(10, ge=1, le=1e6, description="The largest covariate weight.")
    class_shares: dict[str, Share] | list[Share] | None = Field(
        None, description="The new shares, if they are known: by label, or in the classes' order."
    )
    retrain: bool = Field(False, description="Correct label shift by training with the weights.")
    ignore: list[str] = Field([], description="Columns that are not to be compared.")
    seed: int = Field(0, ge=0, lt=2**63)
    promote: bool = False

    @property
    def wanted(self) -> str:
        """The correction, given that known shares can only be meant for label shift."""
        return "label" if self.class_shares is not None else self.correction

    @model_validator(mode="after")
    def _suits_its_correction(self) -> Self:
        others = {"covariate": ("em", "confusion"), "label": ("mlp", "logistic")}
        if self.method in others.get(self.correction, ()):
            raise ValueError(f"the method {self.method} is not for {self.correction} shift")
        if self.correction == "covariate" and self.class_shares is not None:
            raise ValueError("class_shares is for label shift")
        return self


class PredictSpec(Spec):
    kind: Literal["predict"]
    model: str = Field(pattern=REFERENCE_PATTERN)
    dataset: str = Field(pattern=NAME_PATTERN)
    keep: list[str] = Field([], description="Columns to copy, such as an id.")
    probabilities: bool = True
    interval: float | None = Field(None, gt=0, lt=1)


class EvaluateSpec(Spec):
    kind: Literal["evaluate"]
    model: str = Field(pattern=REFERENCE_PATTERN)
    dataset: str = Field(pattern=NAME_PATTERN)
    seed: int = Field(0, ge=0, lt=2**63)


class ExportSpec(Spec):
    kind: Literal["export"]
    model: str = Field(pattern=REFERENCE_PATTERN)


class WatchSpec(Spec):
    rows: int = Field(5000, ge=30, le=50_000, description="The size of the sample.")
    every_seconds: float | None = Field(
        None, ge=1, le=1e9, description="How often to run a shift report on it."
    )


# The columns of an exported log, besides the policy's features.
LOG_COLUMNS = (
    *("decision_id", "decided_at", "action", "probability", "reward"),
    *("defaulted", "waiting", "allowed_actions"),
)
Actions = Annotated[list[Label], Field(min_length=1, max_length=MAX_CLASSES)]
Amount = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]


def _are_not_the_logs_own(features: dict[str, FeatureType]) -> dict[str, FeatureType]:
    if taken := [name for name in features if name in LOG_COLUMNS]:
        raise ValueError(f"the log has columns of its own named {listed(taken)}")
    if not all(name and name == name.strip() for name in features):
        raise ValueError("a name cannot be empty, or have outer spaces")
    return features


Features = Annotated[
    dict[str, FeatureType],
    Field(max_length=MAX_COLUMNS - len(LOG_COLUMNS)),
    AfterValidator(_are_not_the_logs_own),
]


class PolicySettings(Spec):
    name: str = Field(pattern=NAME_PATTERN)
    exploration: Share = Field(0.01, description="The share of decisions that are made at random.")
    wait_seconds: float | None = Field(None, gt=0, le=1e9, description="For a decision's reward.")
    default_reward: Amount = Field(0, description="Of a decision whose wait has ended.")

    @model_validator(mode="after")
    def _default_can_apply(self) -> Self:
        if self.default_reward and self.wait_seconds is None:
            raise ValueError("default_reward applies after wait_seconds, so set that too")
        return self


class PolicySpec(PolicySettings):
    actions: Actions
    features: Features = {}


class Reward(Spec):
    id: str = Field(description="Of a decision.")
    reward: Amount | bool = Field(description="On any scale. More is better.")


class LogColumns(Spec):
    action_column: str = "action"
    reward_column: str = "reward"
    seed: int = Field(0, ge=0, lt=2**63)


class StartPolicySpec(PolicySettings, LogColumns):
    kind: Literal["start_policy"]
    dataset: str = Field(pattern=NAME_PATTERN)
    actions: Actions | None = Field(None, description="By default, those in the log.")
    features: Features | None = Field(None, description="By default, the log's other columns.")


class ExportDecisionsSpec(Spec):
    kind: Literal["export_decisions"]
    policy: str = Field(pattern=NAME_PATTERN)


class OffPolicySpec(LogColumns):
    kind: Literal["off_policy"]
    policy: str | None = Field(None, pattern=NAME_PATTERN, description="Whose log to use.")
    dataset: str | None = Field(None, pattern=NAME_PATTERN, description="Or a log as a table.")
    candidate: str | None = Field(None, pattern=NAME_PATTERN, description="The policy to judge.")
    action: Label | None = Field(None, description="Or one action, taken every time.")
    last: int | None = Field(None, ge=1, lt=2**31, description="Use only this many decisions.")
    probability_column: str = "probability"

    @model_validator(mode="after")
    def _names_a_log_and_a_choice(self) -> Self:
        if (self.policy is None) == (self.dataset is None):
            raise ValueError("name the log by one of `policy` and `dataset`")
        if (self.candidate is None) == (self.action is None):
            raise ValueError("name what to judge by one of `candidate` and `action`")
        return self


ModelJobSpec = FinetuneSpec | ShiftSpec | PredictSpec | EvaluateSpec | ExportSpec
PolicyJobSpec = StartPolicySpec | ExportDecisionsSpec | OffPolicySpec
JobSpec = Annotated[TrainSpec | ModelJobSpec | PolicyJobSpec, Field(discriminator="kind")]
JOB_KINDS = [get_args(x.model_fields["kind"].annotation)[0] for x in get_args(get_args(JobSpec)[0])]


class BlankModel(Spec):
    """A model that will learn everything from its stream."""

    name: str = Field(pattern=NAME_PATTERN)
    task: Task
    target: str
    features: dict[str, FeatureType] = Field(min_length=1, max_length=MAX_COLUMNS)
    classes: list[Label] | None = Field(None, min_length=1, max_length=MAX_CLASSES)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.target in self.features:
            raise ValueError(f"the target {quoted(self.target)} is also among the features")
        if (self.classes is None) == (self.task == "classification"):
            raise ValueError("classification needs `classes`, and regression takes none")
        return self


class LateLabel(Spec):
    id: str = Field(description="From a prediction with `remember`.")
    label: Label
