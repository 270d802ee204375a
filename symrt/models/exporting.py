"""A fitted model as an ONNX graph that takes the raw columns: the encodings again, in ONNX's operators."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

import symrt as mx
from symrt.data.frames import listed
from symrt.data.values import WORDS
from symrt.models.categories import UNKNOWN, Hashed, Vocabulary
from symrt.models.encoder import Encoder
from symrt.models.encodings import HOUR, TAIL_START, Bag, BagEncoding, Binned, Calendar, IdEncoding, Matrix, Vector
from symrt.models.errors import BadValue
from symrt.models.label_means import LOG_SCALE, PAIR_FACTOR, LabelMeans
from symrt.models.learner import Learner
from symrt.models.objectives import Classes, Objective, Tweedie

_FIRST, _SECOND = np.array([0]), np.array([1])
_FLAT = np.array([-1])
_MISSING_WORDS = ("", "None", "nan", "<NA>")  # onnxruntime turns a None or a NaN among strings into its text.
_WHOLE = re.compile(r"-?[0-9]{1,40}")
_LEFT_OUT = -1  # the id of the blanks that pad a list


def export(encoder: Encoder, learner: Learner, objective: Objective, path: Any) -> None:
    _check_exportable(encoder)
    graph, widths = mx.onnx.GraphBuilder(), dict[str, Any]()
    for bag in encoder.bags.values():
        if not isinstance(bag, Matrix):
            widths[bag.column] = bag.size if isinstance(bag, Vector) else f"{bag.column}_items"
    for name, dtype in encoder.dtypes.items():
        graph.input(name, dtype, ["batch", widths[name]] if name in widths else ["batch"])
    inputs: dict[str, Any] = {name: _csr(graph, bag) for name, bag in encoder.bags.items()}
    if encoder.id_fields:
        ids = [graph.op("Add", _ids(graph, e, encoder.dtypes[e.column]), np.int64(at)) for e, at in encoder.id_fields]
        inputs["ids"] = graph.cast(_side_by_side(graph, ids), encoder.no_rows()["ids"].dtype)
    if encoder.label_means:
        inputs["means"] = _means(graph, encoder.label_means, graph.cast(inputs["ids"], np.int64))
    if scaled := [_scaled(graph, e.column, e.mean, e.deviation) for e in encoder.scaled]:
        inputs["numbers"] = graph.cast(_side_by_side(graph, scaled), np.float32)
    shapes = {name: ("batch", array.shape[1]) for name, array in encoder.no_rows().items()}
    (predictions,) = graph.symbol(learner.symbol, learner.params(), inputs, shapes)
    _add_outputs(graph, predictions, objective)
    graph.save(path)


def _check_exportable(encoder: Encoder) -> None:
    bags = [encoding for encoding in encoder.encodings if isinstance(encoding, Bag)]
    if texts := [bag.column for bag in bags if bag.is_text]:
        raise BadValue(
            f"ONNX has no operator that splits text into words as symrt does, for the columns {listed(texts)}; "
            "to export the model, fit them as lists of words, or with the role 'category' or 'drop'"
        )
    if hashed := [e.column for e in [*encoder.encodings, *(bag.items for bag in bags)] if isinstance(e, Hashed)]:
        raise BadValue(
            f"ONNX has no operator for symrt's hash, which encodes the columns {listed(hashed)}; "
            "to export the model, fit it with categories='vocabulary'"
        )


def _add_outputs(graph: mx.onnx.GraphBuilder, predictions: str, objective: Objective) -> None:
    if not isinstance(objective, Classes):
        scores = graph.cast(graph.op("Reshape", predictions, _FLAT), float)
        if isinstance(objective, Tweedie):
            logs = graph.op("Mul", scores, np.float64(objective.log_unit))
            logs = graph.op("Clip", logs, *map(np.float64, objective.log_limits))
            prediction = graph.op("Mul", graph.op("Exp", logs), np.float64(objective.mean))
        else:
            prediction = graph.op(
                "Add", graph.op("Mul", scores, np.float64(objective.unit)), np.float64(objective.mean)
            )
        graph.output("prediction", prediction, float, ["batch"])
        return
    if objective.outputs == 1:
        predictions = graph.op("Concat", graph.op("Sub", np.float32(1), predictions), predictions, axis=1)
    classes = objective.classes
    classes = classes.astype(np.int64) if classes.dtype.kind in "iu" and classes.max() < 2**63 else classes
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str)
    label = graph.op("Gather", classes, graph.op("ArgMax", predictions, axis=1, keepdims=0))
    graph.output("label", label, classes.dtype, ["batch"])
    graph.output("probabilities", predictions, np.float32, ["batch", len(classes)])


def _finite(graph: mx.onnx.GraphBuilder, x: str) -> str:
    return graph.refuse_if(graph.op("IsInf", x), x, f"column {x!r} holds infinity")


def _side_by_side(graph: mx.onnx.GraphBuilder, vectors: list[str]) -> str:
    return graph.op("Concat", *(graph.op("Unsqueeze", vector, _SECOND) for vector in vectors), axis=1)


def _ids(graph: mx.onnx.GraphBuilder, encoding: IdEncoding, dtype: str) -> str:
    x = encoding.column
    if isinstance(encoding, Binned):
        is_above = graph.op(
            "Greater", graph.op("Unsqueeze", _finite(graph, x), _SECOND), np.append(encoding.edges, -np.inf)
        )
        return graph.op("ReduceSum", graph.cast(is_above, np.int64), _SECOND, keepdims=0)  # NaN is above nothing.
    if isinstance(encoding, Calendar):
        return _calendar(graph, encoding)
    assert isinstance(encoding, Vocabulary)
    ids = dict(zip(encoding.values, encoding.value_ids.tolist()))
    missing = ids.get("", UNKNOWN)
    if dtype == "str":
        ids = _spellings(encoding, ids, missing)
        return graph.look_up(x, ids.keys(), ids.values(), UNKNOWN)
    wholes = {int(text): number for text, number in ids.items() if _WHOLE.fullmatch(text) and abs(int(text)) < 2**63}
    if dtype == "float64" and len(wholes) < len(ids) - ("" in ids):
        raise BadValue(f"ONNX cannot look up the categories of column {x!r}, since some are not whole numbers")
    whole = graph.cast(x, np.int64)
    found = graph.look_up(whole, wholes.keys(), wholes.values(), UNKNOWN)
    if dtype == "int64":
        return found
    found = graph.op("Where", graph.op("Equal", graph.cast(whole, float), x), found, np.int64(UNKNOWN))
    return graph.op("Where", graph.op("IsNaN", x), np.int64(missing), found)


def _means(graph: mx.onnx.GraphBuilder, means: LabelMeans, ids: str) -> str:
    first, second = (graph.op("Gather", ids, fields, axis=1) for fields in means.pairs.T.copy())
    keys = graph.op("Add", graph.op("Mul", first, np.int64(PAIR_FACTOR)), second)
    known = means.totals.keys
    totals = graph.op("Gather", means.totals.sums, graph.look_up(keys, known, range(len(known)), len(known)))
    one = np.float32(1)
    count = graph.op("Add", graph.op("Gather", totals, _FIRST, axis=2), one)
    parts = (
        graph.op("Div", graph.op("Gather", totals, np.arange(1, means.totals.sums.shape[1]), axis=2), count),
        graph.op("Sub", graph.op("Div", np.float32(2), count), one),
        graph.op("Sub", graph.op("Div", graph.op("Log", count), np.float32(LOG_SCALE)), one),
    )
    return graph.op("Reshape", graph.op("Concat", *parts, axis=2), np.array([-1, means.width]))


def _calendar(graph: mx.onnx.GraphBuilder, encoding: Calendar) -> str:
    def op(kind: str, x: str, number: int) -> str:
        return graph.op(kind, x, np.int64(number))

    is_missing = graph.op("IsNaN", encoding.column)
    seconds = graph.op("Where", is_missing, np.float64(0), encoding.column)
    length = HOUR if encoding.part == "hour" else 24 * HOUR
    count = graph.cast(graph.op("Floor", graph.op("Div", seconds, np.float64(length))), np.int64)
    if encoding.part == "weekday":
        count = op("Add", count, 3)
    elif encoding.part == "month":  # Howard Hinnant's civil_from_days, whose years start in March, in eras of 400.
        day = op("Mod", op("Add", count, 719_468), 146_097)
        leap_days = graph.op(
            "Add", graph.op("Sub", op("Div", day, 1460), op("Div", day, 36_524)), op("Div", day, 146_096)
        )
        year = op("Div", graph.op("Sub", day, leap_days), 365)
        start = graph.op("Sub", graph.op("Add", op("Mul", year, 365), op("Div", year, 4)), op("Div", year, 100))
        count = op("Add", op("Div", op("Add", op("Mul", graph.op("Sub", day, start), 5), 2), 153), 2)
    return graph.op("Where", is_missing, np.int64(UNKNOWN), op("Add", op("Mod", count, encoding.size - 1), 1))


def _spellings(vocabulary: Vocabulary, ids: dict[str, int], missing: int) -> dict[str, int]:
    """ONNX can only look text up, so these are the ids under each spelling that was fitted, and the usual others."""
    as_floats = {f"{text}.0": number for text, number in ids.items() if _WHOLE.fullmatch(text)}
    spellings = dict.fromkeys(_MISSING_WORDS, missing) | as_floats
    if vocabulary.folds_spelling:
        cases = str.lower, str.upper, str.title, str.capitalize
        spellings |= {case(text): number for text, number in ids.items() for case in cases}
    if vocabulary.is_tidy:
        by_text = ids | {"": missing}
        words = [
            (case(word), value.text) for word, value in WORDS.items() for case in (str.lower, str.upper, str.title)
        ]
        spellings |= {written: by_text[text] for written, text in [*words, *vocabulary.spellings] if text in by_text}
    return spellings | ids


def _scaled(graph: mx.onnx.GraphBuilder, x: str, mean: Any, deviation: Any) -> str:
    x = graph.op("Div", graph.op("Sub", _finite(graph, x), np.asarray(mean, float)), np.asarray(deviation, float))
    x = graph.op("Where", graph.op("IsNaN", x), np.float64(0), x)
    body = graph.op("Clip", x, np.float64(-TAIL_START), np.float64(TAIL_START))
    tail = graph.op("Sub", x, body)
    drawn_in = graph.op("Log", graph.op("Add", graph.op("Abs", tail), np.float64(1)))
    return graph.op("Add", body, graph.op("Mul", graph.op("Sign", tail), drawn_in))


def _csr(graph: mx.onnx.GraphBuilder, encoding: BagEncoding) -> tuple[str, str, str]:
    if isinstance(encoding, Matrix):
        return _matrix(graph, encoding)
    values, ids = _bag(graph, encoding) if isinstance(encoding, Bag) else _vector(graph, encoding)
    rows, length = (graph.op("Gather", graph.op("Shape", ids), np.int64(axis)) for axis in (0, 1))
    starts = graph.op("Range", np.int64(0), graph.op("Add", rows, np.int64(1)), np.int64(1))
    return graph.op("Reshape", values, _FLAT), graph.op("Reshape", ids, _FLAT), graph.op("Mul", starts, length)


def _bag(graph: mx.onnx.GraphBuilder, bag: Bag) -> tuple[str, str]:
    """Lists come padded with blanks to one length. Once they are sorted, a new id is above the one before it."""
    assert isinstance(bag.items, Vocabulary)
    known = {text: number for number, text in enumerate(bag.items.values, 1) if text}
    known = _spellings(bag.items, known, _LEFT_OUT)
    ids = graph.look_up(bag.column, known.keys(), known.values(), UNKNOWN)
    ids = graph.op("Pad", ids, np.array([0, 2, 0, 0]), np.int64(_LEFT_OUT))  # Even an empty list then has neighbours.
    ids, _ = graph.op_with_outputs("TopK", 2, ids, graph.op("Shape", ids, start=1), axis=1, largest=0)
    before = graph.op("Slice", ids, _FIRST, _FLAT, _SECOND)
    ids = graph.op("Slice", ids, _SECOND, np.array([2**62]), _SECOND)
    ones = graph.cast(graph.op("Greater", ids, before), np.float32)
    lengths = graph.op("Sqrt", graph.op("Max", graph.op("ReduceSum", ones, _SECOND), np.float32(1)))
    return graph.op("Div", ones, lengths), graph.op("Max", ids, np.int64(0))


def _vector(graph: mx.onnx.GraphBuilder, vector: Vector) -> tuple[str, str]:
    scaled = graph.op("Mul", _scaled(graph, vector.column, vector.means, vector.deviations), np.float64(vector.weight))
    return graph.cast(scaled, np.float32), graph.op("Expand", np.arange(vector.size), graph.op("Shape", scaled))


def _matrix(graph: mx.onnx.GraphBuilder, encoding: Matrix) -> tuple[str, str, str]:
    data, indices = graph.input("x_data", np.float32, ["entries"]), graph.input("x_indices", np.int64, ["entries"])
    places = graph.look_up(indices, encoding.large, range(len(encoding.large)), len(encoding.large))
    scales = graph.op("Gather", np.append(encoding.large_scales, encoding.scale).astype(np.float32), places)
    data = graph.op("Div", data, scales)
    if encoding.used is not None:
        indices = graph.look_up(indices, encoding.used, range(1, encoding.size), UNKNOWN)
        data = graph.op("Where", graph.op("Equal", indices, np.int64(UNKNOWN)), np.float32(0), data)
    return data, indices, graph.input("x_indptr", np.int64, ["rows_plus_1"])
