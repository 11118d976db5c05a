"""Trained networks as an ONNX graph, which is how they are both served and exported.

Training's forward pass makes about fifty calls, and for a few rows the calls are nearly all of its
time. The graph is one call, and holds no GIL. Tests hold it to `Network.forward`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from tabkiln.model.graph import Graph, Value, indices
from tabkiln.model.network import CHUNK_ROWS, FURTHEST, Architecture, Network, Polynomial, Scaling
from tabkiln.model.readout import Readout
from tabkiln.tables.encoding import LARGEST
from tabkiln.tables.table import Floats

_f32 = np.float32


class Session:
    def __init__(self, networks: Sequence[Network], readout: Readout, is_classes: bool) -> None:
        graph, shape = Graph(), networks[0].architecture
        numbers = graph.input("numbers", _f32, ["rows", shape.numbers])
        codes = graph.input("codes", np.int32, ["rows", len(shape.levels)])
        blended = blend(graph, numbers, codes, networks, readout, is_classes)
        graph.output("blended", blended, float, ["rows", shape.outputs] if is_classes else ["rows"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests run side by side, and a worker forks
        options.log_severity_level = 3
        options.enable_cpu_mem_arena = False  # or each cached model would keep its own
        self._session = onnxruntime.InferenceSession(
            graph.model().SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __call__(self, numbers: NDArray[np.floating[Any]], codes: NDArray[np.int32]) -> Floats:
        if len(codes) <= CHUNK_ROWS:
            inputs = {"numbers": numbers, "codes": codes}
            blended: Floats = self._session.run(["blended"], inputs)[0]
            return blended
        chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(codes), CHUNK_ROWS))
        return np.concatenate([self(numbers[rows], codes[rows]) for rows in chunks])


def blend(
    graph: Graph,
    numbers: Value,
    codes: Value,
    networks: Sequence[Network],
    readout: Readout,
    is_classes: bool,
) -> Value:
    """From encoded rows to probabilities (rows, classes), or values (rows,) in network units."""
    numbers, codes = graph("Transpose", numbers), graph("Transpose", codes)
    by_shape: dict[Architecture, list[Network]] = {}
    shares: dict[Architecture, list[float]] = {}
    for network, share in zip(networks, readout.shares, strict=True):
        count = len(network.weights)
        by_shape.setdefault(network.architecture, []).append(network)
        shares.setdefault(network.architecture, []).extend([share / count] * count)
    outputs = []
    for shape, alike in by_shape.items():
        weights = torch.cat([network.weights for network in alike])
        joined = Network(shape, weights, Scaling.join([network.scaling for network in alike]))
        outputs.append(_forward(graph, numbers, codes, joined))
    x = graph("Concat", *outputs, axis=0)  # (members, outputs, rows)
    x = graph.cast(graph("Clip", _without_nan(graph, x), _f32(-1e38), _f32(1e38)), float)
    x = graph("Transpose", x, perm=[2, 0, 1])
    x = graph("Softmax", x, axis=2) if is_classes else x
    x = graph("Mul", x, np.concatenate([*shares.values()])[:, None])
    x = graph("ReduceSum", x, indices([1] if is_classes else [1, 2]), keepdims=0)
    if readout.temperature != 1:
        x = graph("Div", x, graph("ReduceMax", x, axes=[1]))
        x = graph("Pow", x, np.float64(1 / readout.temperature))
    if readout.shift_factors:
        x = graph("Mul", x, np.array(readout.shift_factors))
    if readout.temperature != 1 or readout.shift_factors:
        x = graph("Div", x, graph("ReduceSum", x, indices([1])))
    return x


def _forward(graph: Graph, numbers: Value, codes: Value, network: Network) -> Value:
    shape, scaling = network.architecture, network.scaling
    given = {name: tensor.numpy() for name, tensor in network.parameters.items()}
    x = _first_layer(graph, numbers, codes, network, given)
    for depth in range(1, len(shape.hidden) + 1):
        if shape.activation == "silu":
            x = graph("Mul", x, graph("Sigmoid", x))
        else:
            x = graph(shape.activation.capitalize(), x)
        x = graph("MatMul", given[f"dense{depth}.weight"], x)
        x = graph("Add", x, given[f"dense{depth}.bias"])
    return graph(
        "Add", graph("Mul", x, scaling.target_spread.numpy()), scaling.target_center.numpy()
    )


def _first_layer(
    graph: Graph, numbers: Value, codes: Value, network: Network, given: dict[str, NDArray[Any]]
) -> Value:
    shape, weight = network.architecture, given["dense0.weight"]
    members, units, _ = weight.shape
    if "scale" in given:
        weight = weight * given["scale"].mT
    levels = np.arange(shape.terms, shape.terms + sum(shape.one_hot.values()))
    parts, terms = [], []
    if shape.terms:
        parts = [z := _scaled(graph, numbers, network)]
        if shape.embedding and shape.embedding.continuous:
            parts.append(_waves(graph, z, shape.embedding.continuous, given))
    if shape.embedded:
        parts.append(_vectors(graph, codes, shape, given["vectors"]))
    if parts:
        terms.append(
            graph("MatMul", np.delete(weight, levels, axis=2), graph("Concat", *parts, axis=1))
        )
    if not shape.one_hot:
        return graph("Add", *terms, given["dense0.bias"])
    # The indicators are the same for every member, so one product serves them all.
    table, indicators = _one_hot(
        graph, codes, shape, weight[:, :, levels], network.scaling.shares.numpy()
    )
    first = next(iter(shape.one_hot.values())) + 1  # indicators, of which exactly one is on
    table[:, :, :first] += given["dense0.bias"]
    looked_up = graph("MatMul", table.reshape(members * units, -1), indicators)
    looked_up = graph.reshape(looked_up, members, units, -1)
    return graph("Add", looked_up, *terms) if terms else looked_up


def _scaled(graph: Graph, numbers: Value, network: Network) -> Value:
    shape, scaling, degrees = network.architecture, network.scaling, [numbers]
    for terms, lasts in Polynomial(shape.numbers, shape.degree).factors:
        factors = (
            graph("Gather", degrees[-1], terms.numpy()),
            graph("Gather", numbers, lasts.numpy()),
        )
        product = graph("Mul", *factors)
        degrees.append(graph("Clip", product, _f32(-LARGEST), _f32(LARGEST)))
    z = graph("Sub", graph("Concat", *degrees, axis=0), scaling.center.numpy())
    z = _without_nan(graph, graph("Mul", z, scaling.gain.numpy()))
    z = graph("Clip", z, _f32(-FURTHEST), _f32(FURTHEST))
    if shape.embedding:
        bend = graph("Add", graph("Mul", graph("Mul", z, z), _f32(1 / 9)), _f32(1))
        z = graph("Div", z, graph("Sqrt", bend))
    return z


def _waves(
    graph: Graph, z: Value, continuous: Sequence[int], given: dict[str, NDArray[Any]]
) -> Value:
    mix = given["waves.mix.weight"]
    members, count, features, _ = mix.shape
    x = graph("Gather", z, indices(continuous)[:, None], axis=1)  # (members, numbers, 1, rows)
    angles = graph(
        "Add", graph("MatMul", given["waves.frequency"] * _f32(math.tau), x), given["waves.phase"]
    )
    mixed = graph("Add", graph("MatMul", mix, graph("Cos", angles)), given["waves.mix.bias"])
    return graph.reshape(mixed, members, count * features, -1)


def _vectors(graph: Graph, codes: Value, shape: Architecture, vectors: NDArray[Any]) -> Value:
    members, size, _ = vectors.shape
    widths = np.array([*shape.embedded.values()], np.int32)[:, None]
    mine = graph("Min", graph("Gather", codes, indices([*shape.embedded])), widths - 1)
    slots = graph("Add", mine, (widths.cumsum()[:, None] - widths + 1).astype(np.int32))
    slots = graph("Where", graph("Less", mine, np.int32(0)), np.int32(0), slots)
    found = graph("Gather", np.ascontiguousarray(vectors.reshape(members * size, -1).T), slots)
    return graph.reshape(graph("Transpose", found, perm=[2, 0, 1]), members, size * len(widths), -1)


def _one_hot(
    graph: Graph, codes: Value, shape: Architecture, weight: NDArray[Any], shares: NDArray[Any]
) -> tuple[NDArray[Any], Value]:
    """Each category's weights, after a column for an unknown level, and the indicators for them."""
    widths = [*shape.one_hot.values()]
    ends, columns = np.cumsum(widths)[:-1], []
    for own, share in zip(np.split(weight, ends, 2), np.split(shares, ends, 1), strict=True):
        mix = own @ share
        columns += [mix, np.where(share.mT > 0, own, mix)]
    mine = graph("Gather", codes, indices([*shape.one_hot]))
    mine = graph("Min", mine, np.array(widths, np.int32)[:, None] - 1)
    repeated = graph("Gather", mine, np.repeat(np.arange(len(widths)), np.add(widths, 1)))
    wanted = np.concatenate([np.arange(-1, width, dtype=np.int32) for width in widths])[:, None]
    return np.concatenate(columns, axis=2), graph.cast(graph("Equal", repeated, wanted), _f32)


def _without_nan(graph: Graph, x: Value) -> Value:
    return graph("Where", graph("IsNaN", x), _f32(0), x)
