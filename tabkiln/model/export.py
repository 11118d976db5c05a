"""A trained model as an ONNX file that goes from raw columns to the answer."""

import math

import numpy as np
import onnx

from tabkiln.model import frozen
from tabkiln.model.graph import Graph, Value, indices
from tabkiln.model.model import Model
from tabkiln.model.target import Classes
from tabkiln.specs import label_text
from tabkiln.tables.encoding import LARGEST, Encoder, Input, calendar
from tabkiln.tables.levels import UNKNOWN

_f64 = np.float64
_CYCLE_DAYS = 146_097  # after which the calendar repeats


def export(model: Model) -> onnx.ModelProto:
    """Inputs are shaped [rows]: text for a category, and otherwise doubles, NaN if missing."""
    graph, encoder, target = Graph(), model.encoder, model.target
    for column in encoder.inputs:
        graph.input(column.name, object if column.type == "category" else float, ["rows"])
    numbers, codes = _numbers(graph, encoder), _codes(graph, encoder)
    is_classes = isinstance(target, Classes)
    blended = frozen.blend(graph, numbers, codes, model.networks, model.readout, is_classes)

    def free(name: str) -> str:
        return free(f"{name}_") if name in encoder.names else name

    if isinstance(target, Classes):
        factors = np.array(model.readout.class_factors or [1.0])
        picked = graph("ArgMax", graph("Mul", blended, factors), axis=1, keepdims=0)
        is_text = target.value_type is str
        labels = (
            np.array([*map(label_text, target.labels)], object)
            if is_text
            else np.array(target.labels)
        )
        graph.output(free("prediction"), graph("Gather", labels, picked), labels.dtype, ["rows"])
        graph.output(free("probabilities"), blended, float, ["rows", target.outputs])
        return graph.model()
    value = graph("Add", graph("Mul", blended, _f64(target.unit)), _f64(target.origin))
    if target.transform:
        value = graph("Exp", graph("Clip", value, _f64(-300), _f64(300)))
        value = graph("Add", value, _f64(target.floor))
    graph.output(free("prediction"), value, float, ["rows"])
    return graph.model()


def _numbers(graph: Graph, encoder: Encoder) -> Value:
    by_name = {column.name: column for column in encoder.inputs}
    raw: list[Value] = []
    for name in dict.fromkeys(measure.column for measure in encoder.measures):
        value = graph("Where", graph("IsInf", name), _f64(math.nan), name)
        for mark in encoder.gaps.numbers if by_name[name].type == "number" else ():
            value = graph("Where", graph("Equal", value, _f64(mark)), _f64(math.nan), value)
        raw += _date_measures(graph, value) if by_name[name].type == "datetime" else [value]
    if not raw:
        return _side_by_side(graph, [], encoder, np.float32)
    origins, units = encoder.origins_and_units.T
    x = graph("Div", graph("Sub", _side_by_side(graph, raw, encoder, float), origins), units)
    gaps = graph("IsNaN", x)
    x = graph("Where", gaps, x, graph("Clip", x, _f64(-LARGEST), _f64(LARGEST)))
    flags = graph("Gather", gaps, indices(encoder.flagged), axis=1)
    return graph("Concat", graph.cast(x, np.float32), graph.cast(flags, np.float32), axis=1)


def _date_measures(graph: Graph, seconds: Value) -> list[Value]:
    days = graph("Div", seconds, _f64(86_400))
    whole, is_gap = graph("Floor", days), graph("IsNaN", days)
    number = graph.cast(graph("Where", is_gap, _f64(0), whole), np.int64)
    tables = calendar(np.arange(_CYCLE_DAYS).astype("M8[D]"))
    place = graph("Mod", number, np.int64(_CYCLE_DAYS))
    of_month, of_year = (
        graph.cast(graph("Gather", x.astype(np.int16), place), float) for x in tables
    )
    weekday = graph("Mod", graph("Add", number, np.int64(3)), np.int64(7))
    turns = [
        graph("Div", of_year, _f64(366)),
        graph("Div", graph("Add", graph.cast(weekday, float), _f64(1)), _f64(7)),
        graph("Sub", days, whole),
    ]
    measures = [of_month]
    for turn in turns:
        for lead in (0, 0.25):  # a sine, and then a cosine
            wave = graph("Sin", graph("Mul", graph("Add", turn, _f64(lead)), _f64(math.tau)))
            measures.append(graph("Div", graph("Round", graph("Mul", wave, _f64(1e6))), _f64(1e6)))
    return [days, *(graph("Where", is_gap, days, each) for each in measures)]


def _codes(graph: Graph, encoder: Encoder) -> Value:
    codes = [_code(graph, column, encoder.missing) for column in encoder.categories]
    return _side_by_side(graph, codes, encoder, np.int32)


def _code(graph: Graph, column: Input, marks: list[str]) -> Value:
    """Empty text stands for a missing value."""
    codes = {level or "": code for code, level in enumerate(column.levels)}
    codes |= dict.fromkeys(marks, codes.get("", UNKNOWN))
    found = graph(
        "LabelEncoder",
        column.name,
        domain="ai.onnx.ml",
        keys_strings=[*codes],
        values_int64s=[*codes.values()],
        default_int64=UNKNOWN,
    )
    return graph.cast(found, np.int32)


def _side_by_side(graph: Graph, columns: list[Value], encoder: Encoder, kind: type) -> Value:
    """(rows, columns), even if there are none."""
    if columns:
        return graph("Concat", *(graph.reshape(column, -1, 1) for column in columns), axis=1)
    shape = graph("Concat", graph("Shape", encoder.names[0]), indices([0]), axis=0)
    return graph.cast(graph("ConstantOfShape", shape), kind)
