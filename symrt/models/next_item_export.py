"""A next-item recommender as an ONNX graph, from histories of the user's own ids to the best items."""

from __future__ import annotations

from typing import Any

import numpy as np

import symrt as mx
from symrt.models.ids import UNKNOWN, Ids
from symrt.models.transformer import Predictor

sym: Any = mx.sym

_ZERO, _COLUMN = np.int64(0), np.array([1])
_SHAPES = {"items": ("tokens",), "offsets": ("batch",)}


def export(predictor: Predictor, ids: Ids, popularity: np.ndarray, k: int, excludes: bool, path: Any) -> None:
    graph, is_text = mx.onnx.GraphBuilder(), ids.values.dtype == object
    dtype = str if is_text else np.int64
    items = graph.look_up(graph.input("history", dtype, ["tokens"]), ids.values, range(len(ids)), UNKNOWN)
    given = {"items": items, "offsets": graph.input("offsets", np.int64, ["batch"])}
    known, lengths = _kept(graph, given, graph.op("GreaterOrEqual", items, _ZERO))
    from_the_end = _applied(graph, sym.history_positions, known, reverse=True)
    recent, _ = _kept(graph, known, graph.op("Less", from_the_end, np.int64(predictor.max_length)))
    (vectors,) = graph.symbol(predictor.symbol, predictor.params, recent, _SHAPES)
    is_empty = graph.op("Unsqueeze", graph.op("Equal", lengths, _ZERO), _COLUMN)
    scores = graph.op("Where", is_empty, popularity, graph.op("MatMul", vectors, predictor.item_vectors.T))
    if excludes:
        seen = (
            graph.op("Unsqueeze", x, _COLUMN) for x in (_applied(graph, sym.history_numbers, known), known["items"])
        )
        lowest = graph.op("Expand", np.float32(-np.inf), graph.op("Shape", known["items"]))
        scores = graph.op("ScatterND", scores, graph.op("Concat", *seen, axis=1), lowest)
    best, places = graph.op_with_outputs("TopK", 2, scores, np.array([k]))
    places = graph.op("Where", graph.op("IsInf", best), np.int64(len(ids)), places)
    names = np.array([*ids.values.tolist(), "" if is_text else -1], ids.values.dtype)
    graph.output("items", graph.op("Gather", names, places), dtype, ["batch", k])
    graph.output("scores", best, np.float32, ["batch", k])
    graph.save(path)


def _applied(graph: Any, operator: Any, histories: dict[str, str], dtype: str = "int64", **settings: Any) -> str:
    symbol = operator(sym.Variable("items", dtype=dtype), sym.Variable("offsets", dtype="int64"), **settings)
    return graph.symbol(symbol, {}, histories, _SHAPES)[0]


def _kept(graph: Any, histories: dict[str, str], is_kept: str) -> tuple[dict[str, str], str]:
    """The histories with only some of their tokens, and their new lengths."""
    marks = histories | {"items": graph.cast(is_kept, np.float64)}
    lengths = graph.cast(_applied(graph, sym.history_sum, marks, "float64"), np.int64)
    items = graph.op("Compress", histories["items"], is_kept, axis=0)
    return {"items": items, "offsets": graph.op("CumSum", lengths, _ZERO, exclusive=1)}, lengths
