"""The Open Inference Protocol's tensors, as a table and from an answer."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, InstanceOf, WithJsonSchema

from tabkiln.errors import InvalidInputError, listed, quoted
from tabkiln.model.model import Prediction
from tabkiln.model.target import Classes, Target
from tabkiln.specs import label_text
from tabkiln.tables.table import RecordTable

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64", "INT8", "INT16", "INT32", "INT64",
    "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip
DATATYPES: dict[type, Datatype] = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}
Data = Annotated[InstanceOf[list[Any]], WithJsonSchema({"type": "array"})]


class Parameters(BaseModel):
    binary_data_size: int | None = Field(None, ge=0, description="If the data follows the JSON.")


class Tensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=2)
    datatype: Datatype
    data: Data | None = None
    parameters: Parameters | None = None

    def values(self, binary: "Binary") -> list[Any]:
        if self.parameters and (size := self.parameters.binary_data_size) is not None:
            values = binary.take(size, self.datatype)
        else:
            values = self.data or []
        if values and all(isinstance(row, list) for row in values):
            is_even = {len(row) for row in values} == {math.prod(self.shape[1:])}
            values = [*chain.from_iterable(values)] if is_even else []
        if len(values) != math.prod(self.shape):
            raise InvalidInputError(
                f"The data of {quoted(self.name)} does not have the shape {self.shape}."
            )
        return values


class Binary:
    """The bytes after the JSON, which is where Triton's clients put data unless told otherwise."""

    def __init__(self, content: bytes) -> None:
        self._content, self._start = content, 0

    def take(self, size: int, datatype: Datatype) -> list[Any]:
        piece = self._content[self._start : self._start + size]
        self._start += size
        try:
            if datatype == "BYTES":
                return [*_texts(piece)]
            values: list[Any] = np.frombuffer(
                piece, datatype.lower().replace("fp", "float")
            ).tolist()
        except ValueError:
            raise InvalidInputError(f"The binary data is not {datatype}.") from None
        return values


def _texts(content: bytes) -> Iterator[str]:
    start = 0
    while start < len(content):
        end = start + 4 + int.from_bytes(content[start : start + 4], "little")
        yield content[start + 4 : end].decode()
        start = end


def as_table(tensors: list[Tensor], binary: Binary, names: list[str]) -> RecordTable:
    """One tensor for each column, or one for them all, in the order of the model's inputs."""
    first = tensors[0]
    if len(tensors) == 1 and first.name not in names and len(first.shape) == 2:
        values, width = first.values(binary), first.shape[1]
        return RecordTable.from_rows(
            names, [values[i : i + width] for i in range(0, len(values), width)]
        )
    if wide := [tensor.name for tensor in tensors if tensor.shape[1:] not in ([], [1])]:
        raise InvalidInputError(
            f"A column's tensor is shaped [n] or [n, 1], unlike {listed(wide)}."
        )
    return RecordTable.from_columns({tensor.name: tensor.values(binary) for tensor in tensors})


def described_outputs(target: Target, rows: int) -> dict[str, dict[str, Any]]:
    outputs = {"predict": {"datatype": DATATYPES[target.value_type], "shape": [rows]}}
    if isinstance(target, Classes):
        outputs["predict_proba"] = {"datatype": "FP64", "shape": [rows, target.outputs]}
    return {name: {"name": name} | facts for name, facts in outputs.items()}


def as_outputs(target: Target, prediction: Prediction, wanted: list[str]) -> list[dict[str, Any]]:
    outputs, values = described_outputs(target, len(prediction.values)), prediction.values
    if unknown := [name for name in wanted if name not in outputs]:
        raise InvalidInputError(
            f"The model has no outputs {listed(unknown)}, only {listed(outputs)}."
        )
    outputs["predict"]["data"] = [*map(label_text, values)] if target.value_type is str else values
    if prediction.probabilities is not None:
        outputs["predict_proba"]["data"] = prediction.probabilities.ravel().tolist()
    return [outputs[name] for name in wanted or outputs]
