"""A fitted model as an ONNX graph that takes the raw columns: the encodings again, in ONNX's operators."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.encoder import Encoder
from symrt.models.encodings import TAIL_START, UNKNOWN, Bag, Binned, Category, Hashed, Matrix, Scaled, Vocabulary
from symrt.models.errors import BadValue
from symrt.models.frames import listed
from symrt.models.learner import Learner
from symrt.models.objectives import Classes, Objective

Graph = mx.onnx.GraphBuilder

_SECOND, _THIRD = np.array([1]), np.array([2])
_FLAT = np.array([-1])
_MISSING_WORDS = ("", "None", "nan", "<NA>")  # onnxruntime turns a None or a NaN among strings into its text.
_LEFT_OUT = -1  # the id of the blanks that pad a list


def export(encoder: Encoder, learner: Learner, objective: Objective, path: Any) -> None:
    hashed = [e.column for e in encoder.encodings if isinstance(e.items if isinstance(e, Bag) else e, Hashed)]  # type: ignore[union-attr]
    if hashed:
        raise BadValue(
            f"ONNX has no operator for symrt's hash, which encodes the columns {listed(hashed)}; "
            "to export the model, fit it with categories='vocabulary'"
        )
    graph, bags = Graph(), {bag.column for bag in encoder.bags.values() if isinstance(bag, Bag)}
    for name, dtype in encoder.dtypes.items():
        graph.input(name, dtype, ["batch", f"{name}_items"] if name in bags else ["batch"])
    inputs: dict[str, Any] = {}
    if encoder.id_fields:
        ids = [graph.op("Add", _ids(graph, e, encoder.dtypes[e.column]), np.int64(at)) for e, at in encoder.id_fields]
        inputs["ids"] = graph.cast(_side_by_side(graph, ids), encoder.no_rows()["ids"].dtype)
    if encoder.scaled:
        inputs["numbers"] = graph.cast(_side_by_side(graph, [_scaled(graph, e) for e in encoder.scaled]), np.float32)
    for name, bag in encoder.bags.items():
        inputs[name] = _bag(graph, bag) if isinstance(bag, Bag) else _matrix(graph, bag)
    shapes = {name: ("batch", array.shape[1]) for name, array in encoder.no_rows().items()}
    (predictions,) = graph.symbol(learner.symbol, learner.params(), inputs, shapes)
    _add_outputs(graph, predictions, objective)
    graph.save(path)


def _add_outputs(graph: Graph, predictions: str, objective: Objective) -> None:
    if not isinstance(objective, Classes):
        scaled = graph.op("Mul", graph.cast(graph.op("Reshape", predictions, _FLAT), float), np.float64(objective.unit))
        graph.output("prediction", graph.op("Add", scaled, np.float64(objective.mean)), float, ["batch"])
        return
    if objective.outputs == 1:
        predictions = graph.op("Concat", graph.op("Sub", np.float32(1), predictions), predictions, axis=1)
    classes = objective.classes
    classes = classes.astype(np.int64) if classes.dtype.kind in "iu" else classes
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str)
    label = graph.op("Gather", classes, graph.op("ArgMax", predictions, axis=1, keepdims=0))
    graph.output("label", label, classes.dtype, ["batch"])
    graph.output("probabilities", predictions, np.float32, ["batch", len(classes)])


def _side_by_side(graph: Graph, vectors: list[str]) -> str:
    return graph.op("Concat", *(graph.op("Unsqueeze", vector, _SECOND) for vector in vectors), axis=1)


def _ids(graph: Graph, encoding: Category | Binned, dtype: str) -> str:
    x = encoding.column
    if isinstance(encoding, Binned):
        is_above = graph.op("Greater", graph.op("Unsqueeze", x, _SECOND), np.append(encoding.edges, -np.inf))
        return graph.op("ReduceSum", graph.cast(is_above, np.int64), _SECOND, keepdims=0)  # NaN is above nothing.
    assert isinstance(encoding, Vocabulary)
    ids = {text: number for number, text in enumerate(encoding.values, 1)}
    missing = ids.get("", UNKNOWN)
    if dtype == "str":
        ids = _spellings(ids, missing)
        return graph.look_up(x, ids.keys(), ids.values(), UNKNOWN)
    wholes = {int(text): number for text, number in ids.items() if text}
    whole = graph.cast(x, np.int64)
    found = graph.look_up(whole, wholes.keys(), wholes.values(), UNKNOWN)
    if dtype == "int64":
        return found
    found = graph.op("Where", graph.op("Equal", graph.cast(whole, float), x), found, np.int64(UNKNOWN))
    return graph.op("Where", graph.op("IsNaN", x), np.int64(missing), found)


def _spellings(ids: dict[str, int], missing: int) -> dict[str, int]:
    """The ids, under the other ways to write a whole number and a missing value too."""
    as_floats = {f"{text}.0": number for text, number in ids.items() if re.fullmatch(r"-?[0-9]+", text)}
    return dict.fromkeys(_MISSING_WORDS, missing) | as_floats | ids


def _scaled(graph: Graph, encoding: Scaled) -> str:
    x = graph.op("Div", graph.op("Sub", encoding.column, np.float64(encoding.mean)), np.float64(encoding.deviation))
    x = graph.op("Where", graph.op("IsNaN", x), np.float64(0), x)
    body = graph.op("Clip", x, np.float64(-TAIL_START), np.float64(TAIL_START))
    tail = graph.op("Sub", x, body)
    drawn_in = graph.op("Log", graph.op("Add", graph.op("Abs", tail), np.float64(1)))
    return graph.op("Add", body, graph.op("Mul", graph.op("Sign", tail), drawn_in))


def _bag(graph: Graph, bag: Bag) -> tuple[str, str, str]:
    """Lists come padded with blanks to one length. A blank, and an id that has come before, gets the value 0."""
    assert isinstance(bag.items, Vocabulary)
    known = _spellings({text: number for number, text in enumerate(bag.items.values, 1) if text}, _LEFT_OUT)
    ids = graph.look_up(bag.column, known.keys(), known.values(), UNKNOWN)
    are_equal = graph.op("Equal", graph.op("Unsqueeze", ids, _THIRD), graph.op("Unsqueeze", ids, _SECOND))
    so_far = graph.op("ReduceSum", graph.op("Trilu", graph.cast(are_equal, np.float32), upper=0), _THIRD, keepdims=0)
    is_first = graph.op("Equal", so_far, np.float32(1))
    ones = graph.cast(graph.op("And", is_first, graph.op("Greater", ids, np.int64(_LEFT_OUT))), np.float32)
    values = graph.op(
        "Div", ones, graph.op("Sqrt", graph.op("Max", graph.op("ReduceSum", ones, _SECOND), np.float32(1)))
    )
    rows, length = (graph.op("Gather", graph.op("Shape", ids), np.int64(axis)) for axis in (0, 1))
    starts = graph.op("Range", np.int64(0), graph.op("Add", rows, np.int64(1)), np.int64(1))
    indices = graph.op("Reshape", graph.op("Max", ids, np.int64(0)), _FLAT)
    return graph.op("Reshape", values, _FLAT), indices, graph.op("Mul", starts, length)


def _matrix(graph: Graph, encoding: Matrix) -> tuple[str, str, str]:
    data, indices = graph.input("x_data", np.float32, ["entries"]), graph.input("x_indices", np.int64, ["entries"])
    places = graph.look_up(indices, encoding.large, range(len(encoding.large)), len(encoding.large))
    scales = graph.op("Gather", np.append(encoding.large_scales, encoding.scale).astype(np.float32), places)
    return graph.op("Div", data, scales), indices, graph.input("x_indptr", np.int64, ["rows_plus_1"])
