"""The two ways to export: a symbol alone, or a symbol inside a graph of one's own."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend import array_files, symbol_functions
from symrt.frontend.creation import as_shape
from symrt.frontend.foreign import is_array
from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Entry
from symrt.onnx.translation import Network
from symrt.onnx.values import Csr, Shape, Value
from symrt.onnx.writer import Writer
from symrt.storage.atomic import Path
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError


class GraphBuilder(Writer):
    """An ONNX model made of ONNX's own operators and of symbols, such as a network behind the code that feeds it."""

    def symbol(self, sym: Any, params: Any, inputs: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[str]:
        """Apply a symbol to values of this graph, and return its outputs.

        `inputs` gives the value for each input variable; for a CSR one, a tuple of `data`, `indices` and `indptr`.
        Each has its variable's dtype. In `shapes`, a size that is a name is free.
        """
        network = Network(_load_symbol(sym)._heads, _load_params(params))
        if missing := [name for name in network.inputs if name not in inputs or name not in shapes]:
            raise MXNetValueError(f"{missing} are in neither `params` nor both of `inputs` and `shapes`")
        values = {name: value if isinstance(value, str) else Csr(*value) for name, value in inputs.items()}
        return network.write(self, values, network.shapes(shapes), network.dtypes({}))


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = np.float32,
    onnx_file_path: Path = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> Path:
    """Write a symbol and its parameters as an ONNX model that predicts, and return the path.

    `sym` and `params` are a Symbol and a dict, or the names of their files. The inputs are the variables that `params`
    lacks, less the labels. `in_shapes` and `in_types` list them in the order of `list_arguments`, or give them by name.
    One dtype serves all inputs that declare none. A CSR input `x` becomes `x_data`, `x_indices` and `x_indptr`.

    The batch axis is free. With `dynamic`, the free sizes are those that are None in `dynamic_input_shapes`.
    `input_shape` and `input_type` are older names. Output shapes are always written, whatever `run_shape_inference` is.
    """
    graph, symbol = Writer(), _load_symbol(sym)
    network = Network(symbol._heads, _load_params(params))
    names = list(network.inputs)
    given = _per_input("in_shapes", in_shapes if input_shape is None else input_shape, names)
    examples = {name: as_shape(shape) for name, shape in given.items()}
    if dynamic and dynamic_input_shapes is not None:
        shapes = _as_marked(network, examples, _per_input("dynamic_input_shapes", dynamic_input_shapes, names))
    else:
        shapes = _with_free_batch(network, examples)
    in_types = in_types if input_type is None else input_type
    if not isinstance(in_types, list | tuple | Mapping):
        in_types = [in_types if node.dtype is None else node.dtype for node in network.inputs.values()]
    dtypes = network.dtypes({name: as_dtype(dtype) for name, dtype in _per_input("in_types", in_types, names).items()})

    inputs: dict[str, Value] = {}
    for name, node in network.inputs.items():
        shape, dtype = shapes[Entry(node)], dtypes[Entry(node)]
        inputs[name] = _csr_input(graph, name, dtype) if node.stype == "csr" else graph.input(name, dtype, shape)
    for name, head, value in zip(symbol.list_outputs(), network.heads, network.write(graph, inputs, shapes, dtypes)):
        graph.output(name.removesuffix("_output"), value, dtypes[head], shapes[head])
    graph.save(onnx_file_path)
    if verbose:
        print(f"wrote {os.fsdecode(onnx_file_path)}, with the inputs {names} and the outputs {symbol.list_outputs()}")
    return onnx_file_path


def _load_symbol(sym: Any) -> Symbol:
    return sym if isinstance(sym, Symbol) else symbol_functions.load(sym)


def _load_params(params: Any) -> dict[str, Any]:
    """The arrays by name, from a file, a dict, or the pair of dicts that `get_params` returns."""
    params = array_files.load(params) if isinstance(params, Path) else params
    parts = params if isinstance(params, list | tuple) else [params]
    if not all(isinstance(part, Mapping) and all(map(is_array, part.values())) for part in parts):
        raise MXNetTypeError("params must be a dict of arrays by name, a pair of such dicts, or a file that holds one")
    return {name.removeprefix("arg:").removeprefix("aux:"): array for part in parts for name, array in part.items()}


def _per_input(role: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, Mapping) and all(name in given for name in names):
        return {name: given[name] for name in names}
    if isinstance(given, list | tuple | None) and len(given or ()) == len(names):
        return dict(zip(names, given or ()))
    raise MXNetValueError(f"{role} needs an item for each variable that params lacks, {names}, but is {given!r:.200}")


def _csr_input(graph: Writer, name: str, dtype: Any) -> Csr:
    return Csr(
        graph.input(f"{name}_data", dtype, [f"{name}_entries"]),
        graph.input(f"{name}_indices", np.int64, [f"{name}_entries"]),
        graph.input(f"{name}_indptr", np.int64, [f"{name}_rows_plus_1"]),
    )


def _as_marked(network: Network, examples: Mapping[str, Shape], marked: Mapping[str, Any]) -> dict[Entry, Shape]:
    """Free the sizes that are marked None. Those that are equal in the examples are taken to be one size."""
    names: dict[Any, str] = {}

    def name_of(size: Any) -> str:
        return names.setdefault(size, f"size{len(names)}" if names else "batch")

    if wrong := [name for name, shape in examples.items() if len(marked[name]) != len(shape)]:
        raise MXNetValueError(f"in_shapes and dynamic_input_shapes give {wrong} different numbers of axes")
    shapes = {
        name: tuple(name_of(size) if mark is None else size for size, mark in zip(shape, marked[name]))
        for name, shape in examples.items()
    }
    return network.shapes(shapes, [names[size] for size in sorted(names)])


def _with_free_batch(network: Network, examples: Mapping[str, Shape]) -> dict[Entry, Shape]:
    fixed = network.shapes(examples)
    first_axes = {name: (None, *shape[1:]) for name, shape in examples.items()}
    # The matrix of a graph has a column for each row of some input.
    heights = {shape[0] for shape in examples.values()}
    alike = {name: [None if size in heights else size for size in shape] for name, shape in examples.items()}
    for marked in (first_axes, alike):
        try:
            return _as_marked(network, examples, marked)
        except MXNetError as error:
            cause = error
    warnings.warn(f"the batch size is fixed, because the symbol does not fit others: {cause}", stacklevel=3)
    return fixed
