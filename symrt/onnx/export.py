"""The two ways to export: a symbol alone, or a symbol inside a graph of one's own."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend import array_files, symbol_functions
from symrt.frontend.creation import as_shape
from symrt.frontend.foreign import is_array
from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Entry
from symrt.onnx.translation import Translation
from symrt.onnx.values import CsrArrays, Exported, Shape
from symrt.onnx.writer import GraphWriter
from symrt.storage.atomic import File, Path, name_of
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError


class GraphBuilder(GraphWriter):
    """An ONNX model made of ONNX's own operators and of symbols, such as a network behind the code that feeds it."""

    def symbol(self, sym: Any, params: Any, inputs: Mapping[str, Any], shapes: Mapping[str, Shape]) -> list[str]:
        """Apply a symbol to values of this graph, and return its outputs.

        Parameters
        ----------
        sym, params
            As for `export_model`.
        inputs
            The value for each input variable, in its dtype. For a CSR one, a tuple of `data`, `indices` and `indptr`.
        shapes
            The shape of each input. A size that is a name is free.
        """
        translation = Translation(_load_symbol(sym, params)._heads, _load_params(params))
        if missing := [name for name in translation.inputs if name not in inputs or name not in shapes]:
            raise MXNetValueError(f"{missing} are in neither `params` nor both of `inputs` and `shapes`")
        values = {name: value if isinstance(value, str) else CsrArrays(*value) for name, value in inputs.items()}
        return translation.write(self, values, translation.shapes(shapes), translation.dtypes({}))


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = np.float32,
    onnx_file_path: File = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> File:
    """Write a symbol and its parameters as an ONNX model that predicts, and return the path.

    The inputs are the variables that `params` lacks, less the labels. A CSR input `x` becomes `x_data`, `x_indices` and
    `x_indptr`.

    Parameters
    ----------
    sym
        A Symbol, or the name of its file.
    params
        A dict of arrays, the pair from `get_params`, or the name of a .params file.
    in_shapes
        An example shape for each input: a list in the order of `list_arguments`, or a dict by name.
    in_types
        The inputs' dtypes, likewise. A single dtype serves all inputs that declare none.
    onnx_file_path
        Where to write. From 2 GiB on, the arrays go into a second file beside it.
    verbose
        Whether to print the file's inputs and outputs.
    dynamic, dynamic_input_shapes
        With `dynamic`, the free sizes are those that are None in these shapes. Otherwise the batch axis is free.
    run_shape_inference
        Has no effect: output shapes are always written.
    input_type, input_shape
        MXNet's older names for `in_types` and `in_shapes`.
    """
    graph, symbol = GraphWriter(), _load_symbol(sym, params)
    translation = Translation(symbol._heads, _load_params(params))
    names = list(translation.inputs)
    given = _per_input("in_shapes", in_shapes if input_shape is None else input_shape, names)
    examples = {name: as_shape(shape) for name, shape in given.items()}
    if dynamic and dynamic_input_shapes is not None:
        shapes = _as_marked(translation, examples, _per_input("dynamic_input_shapes", dynamic_input_shapes, names))
    else:
        shapes = _with_free_batch(translation, examples)
    in_types = in_types if input_type is None else input_type
    if not isinstance(in_types, list | tuple | Mapping):
        in_types = [in_types if node.dtype is None else node.dtype for node in translation.inputs.values()]
    dtypes = translation.dtypes(
        {name: as_dtype(dtype) for name, dtype in _per_input("in_types", in_types, names).items()}
    )

    inputs: dict[str, Exported] = {}
    for name, node in translation.inputs.items():
        shape, dtype = shapes[Entry(node)], dtypes[Entry(node)]
        inputs[name] = _csr_input(graph, name, dtype) if node.stype == "csr" else graph.input(name, dtype, shape)
    for name, head, value in zip(
        symbol.list_outputs(), translation.heads, translation.write(graph, inputs, shapes, dtypes)
    ):
        graph.output(name.removesuffix("_output"), value, dtypes[head], shapes[head])
    graph.save(onnx_file_path)
    if verbose:
        print(f"wrote {name_of(onnx_file_path)}, with the inputs {names} and the outputs {symbol.list_outputs()}")
    return onnx_file_path


def _load_symbol(sym: Any, params: Any) -> Symbol:
    if isinstance(sym, Symbol):
        return sym
    if isinstance(sym, Path) and isinstance(params, Path):
        # An epoch has a symbol file of its own once another network has been saved under its prefix.
        epoch = re.fullmatch(r"(.*)(-[0-9]{4,})\.params", os.path.abspath(name_of(params)))
        is_shared = epoch and os.path.abspath(name_of(sym)) == f"{epoch[1]}-symbol.json"
        if epoch and is_shared and os.path.exists(own := f"{epoch[1]}{epoch[2]}.symbol.json"):
            return symbol_functions.load(own)
    return symbol_functions.load(sym)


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


def _csr_input(graph: GraphWriter, name: str, dtype: Any) -> CsrArrays:
    return CsrArrays(
        graph.input(f"{name}_data", dtype, [f"{name}_entries"]),
        graph.input(f"{name}_indices", np.int64, [f"{name}_entries"]),
        graph.input(f"{name}_indptr", np.int64, [f"{name}_rows_plus_1"]),
    )


def _as_marked(
    translation: Translation, examples: Mapping[str, Shape], marked: Mapping[str, Any]
) -> dict[Entry, Shape]:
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
    return translation.shapes(shapes, [names[size] for size in sorted(names)])


def _with_free_batch(translation: Translation, examples: Mapping[str, Shape]) -> dict[Entry, Shape]:
    fixed = translation.shapes(examples)
    first_axes = {name: (None, *shape[1:]) for name, shape in examples.items()}
    # The matrix of a graph has a column for each row of some input.
    heights = {shape[0] for shape in examples.values()}
    alike = {name: [None if size in heights else size for size in shape] for name, shape in examples.items()}
    for marked in (first_axes, alike):
        with contextlib.suppress(MXNetError):
            return _as_marked(translation, examples, marked)
    return fixed  # The symbol fits no other size, and the runtime will refuse them as symrt does.
