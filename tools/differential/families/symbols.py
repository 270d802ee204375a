"""The methods of Symbol, on random graphs."""

import copy
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.families._draw import Rng, choose, integer
from tools.differential.families._graphs import SHAPE, build_graph, draw_graph
from tools.differential.observe import attempt

WEIGHT = 3


def draw(rng: Rng) -> dict[str, Any]:
    return draw_graph(rng) | {"index": integer(rng, 0, 5), "dtype": choose(rng, ["float32", "float64"])}


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    net, index = build_graph(mx, case), case["index"]
    internals = net.get_internals()
    names = internals.list_outputs()
    yield "description", [repr(net), len(net), net.list_attr(), net.attr("lr_mult"), net.attr("num_hidden")]
    yield "outputs", list(net)
    yield "children", net.get_children()
    yield "by number", attempt(lambda: internals[index])
    yield "by name", attempt(lambda: internals[names[index % len(names)]])
    yield "by slice", attempt(lambda: internals[index % len(names) :: 2])
    yield "by an unknown name", attempt(lambda: internals["unknown"])
    yield "copies", [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), mx.sym.load_json(net.tojson())]
    inputs = [name for name in ("x", "y") if name in net.list_arguments()]
    yield "composed", attempt(lambda: net(**{inputs[0]: mx.sym.var("z").exp()}))
    shapes = dict.fromkeys(inputs, SHAPE)
    yield "shapes", attempt(lambda: net.infer_shape(**shapes))
    yield "dtypes", attempt(lambda: net.infer_type(**dict.fromkeys(inputs, case["dtype"])))
    executor = net.simple_bind(mx.cpu(), grad_req="null", **shapes)
    rng = np.random.RandomState(0)
    for array in executor.arg_arrays + executor.aux_arrays:
        array[:] = rng.uniform(0.5, 1, array.shape).astype(array.dtype)
    executor.forward()
    yield "results", executor.outputs
