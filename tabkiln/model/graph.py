"""Writes ONNX graphs as expressions: `graph("Add", x, array)` adds a node and names its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Value = str  # the name of a tensor in the graph
_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8


class Graph:
    def __init__(self) -> None:
        self._graph = helper.make_graph([], "tabkiln", [], [])
        self._count = 0

    def __call__(
        self, operator: str, *inputs: Value | NDArray[Any] | np.generic, **attributes: Any
    ) -> Value:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._graph.node.append(
            helper.make_node(operator, names, [name := self._name()], **attributes)
        )
        return name

    def cast(self, value: Value, kind: DTypeLike) -> Value:
        return self("Cast", value, to=_element(kind))

    def reshape(self, value: Value, *shape: int) -> Value:
        return self("Reshape", value, indices(shape))

    def input(self, name: str, kind: DTypeLike, shape: Sequence[int | str]) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, _element(kind), shape))
        return name

    def output(self, name: str, value: Value, kind: DTypeLike, shape: Sequence[int | str]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _element(kind), shape))

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        return helper.make_model(
            self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tabkiln"
        )

    def _constant(self, array: NDArray[Any] | np.generic) -> Value:
        self._graph.initializer.append(
            numpy_helper.from_array(np.asarray(array), name := self._name())
        )
        return name

    def _name(self) -> Value:
        self._count += 1
        return f" {self._count}"  # no column's name begins with a space


def indices(numbers: Sequence[int]) -> NDArray[np.int64]:
    return np.array(numbers, np.int64)


def _element(kind: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))
