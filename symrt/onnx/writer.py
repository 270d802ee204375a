"""An ONNX graph under construction. Its values are known by their names."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from symrt.storage.atomic import UNIQUE_NAME, File, atomic_write, is_open, name_of, reading, remove_files, unique_name
from symrt.storage.errors import MXNetError, MXNetValueError

_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8
_MOST_BYTES = 2**31 - 2**24  # A protobuf message holds less than 2 GiB, and the nodes need some of that.
_EXTERNAL_FROM = 1024  # bytes. Shape inference reads the smaller constants, so they stay in the model.
_ALIGNMENT = 1 << 16  # of external data, so that a runtime can map it into memory
_PREFIX = "symrt/"  # of the values that are neither inputs nor outputs


class GraphWriter:
    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise MXNetError("exporting needs the onnx package; run pip install 'symrt[onnx]'") from None
        self._onnx, self._numbers = onnx, itertools.count()
        self._graph = onnx.GraphProto(name="symrt")
        self._constants: dict[str, np.ndarray] = {}
        self._key_bytes = 0  # of text and of the tables of `look_up`, which cannot be external data

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> str:
        """Declare an input, and return it as a value.

        Parameters
        ----------
        name
            Its name in the file.
        dtype
            One of NumPy's, or `str`.
        shape
            Its sizes. One that is a name is free.
        """
        self._graph.input.append(self._described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int | str | None]) -> None:
        """Make a value an output.

        Parameters
        ----------
        value
            A value of this graph.
        name, dtype, shape
            As for `input`.
        """
        self._graph.output.append(self._described(name, dtype, shape))
        self._graph.node.append(self._onnx.helper.make_node("Identity", [value], [name]))

    def constant(self, value: Any, copy: bool = True) -> str:
        """An array as a value of the graph.

        Parameters
        ----------
        value
            Numbers or text.
        copy
            If False, the array is read only by `save`, and must not change until then.
        """
        array = np.array(value, copy=copy or None)
        if array.dtype.kind in "UTO":
            array = array.astype(object)
            self._reserve(sum(len(str(text).encode(errors="replace")) + 6 for text in array.flat))
        self._constants[name := self._new_name("constant")] = array
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Apply an ONNX operator with one output.

        Parameters
        ----------
        kind
            Its name in opset 18, such as "Add".
        *inputs
            Values of this graph, or arrays, which become constants.
        **attributes
            The operator's attributes.
        """
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def op_with_outputs(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Apply an ONNX operator with several outputs.

        Parameters
        ----------
        count
            The number of outputs.
        kind, *inputs, **attributes
            As for `op`.
        """
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self._new_name(kind) for _ in range(count)]
        self._graph.node.append(self._onnx.helper.make_node(kind, names, outputs, name=outputs[0], **attributes))
        return outputs

    def cast(self, value: str, dtype: Any) -> str:
        """Convert a value.

        Parameters
        ----------
        value
            A value of this graph.
        dtype
            One of NumPy's, or `str`.
        """
        return self.op("Cast", value, to=self._element_type(dtype))

    def refuse_if(self, is_bad: str, value: str, cause: str) -> str:
        """The same value, behind a check that makes the runtime raise.

        Parameters
        ----------
        is_bad
            A value of booleans, of any shape. If any is true, the check fails.
        value
            What must not be used then. The check runs only if the result is used.
        cause
            A few words for the runtime's error.
        """
        # ONNX has no assertion, but an index out of range is an error, and runtimes name its node.
        count = self.op("ReduceSum", self.cast(is_bad, np.int64), keepdims=0)
        zero = self.op("Gather", np.zeros(1, np.int64), count)
        self._graph.node[-1].name += f": {cause}"
        return self.op("Reshape", value, self.op("Add", self.op("Shape", value), zero), allowzero=1)

    def look_up(self, value: str, keys: Any, numbers: Any, default: int) -> str:
        """For each element of `value` the int64 number that goes with it.

        Parameters
        ----------
        value
            A value of text or of int64.
        keys, numbers
            What its elements may be, and the number for each.
        default
            The number for any other element.
        """
        keys, numbers = (items.tolist() if isinstance(items, np.ndarray) else list(items) for items in (keys, numbers))
        if not keys:
            return self.op("Expand", np.int64(default), self.op("Shape", value))
        if isinstance(keys[0], str):
            keys = [key.encode(errors="backslashreplace") for key in keys]
            self._reserve(sum(map(len, keys)))
        self._reserve(20 * len(keys))
        table = {"keys_strings" if isinstance(keys[0], bytes) else "keys_int64s": keys, "values_int64s": numbers}
        return self.op("LabelEncoder", value, domain="ai.onnx.ml", default_int64=default, **table)

    def save(self, path: File) -> None:
        """Write the model, atomically. From 2 GiB on, its arrays go into a file of external data beside it.

        Parameters
        ----------
        path
            A path or, for a model under 2 GiB, a binary file object.
        """
        helper, domains = self._onnx.helper, {"", *(node.domain for node in self._graph.node)}
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in domains]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="symrt")
        used = _drop_unused(model.graph)
        constants = {name: array for name, array in self._constants.items() if name in used}
        numbers = {name: array for name, array in constants.items() if array.dtype != object}
        is_large = self._key_bytes + sum(array.nbytes for array in numbers.values()) > _MOST_BYTES
        if is_large and is_open(path):
            raise MXNetValueError("a model of 2 GiB or more needs a second file: save it to a path")
        external = {name: array for name, array in numbers.items() if is_large and array.nbytes >= _EXTERNAL_FROM}
        for name in filter(lambda name: name not in external, constants):
            model.graph.initializer.append(self._onnx.numpy_helper.from_array(constants[name], name))

        # Each save's data has a new name, so replacing the model commits both, and no model meets another's data.
        data_path, replaced_data = f"{name_of(path)}.{unique_name()}.data", _data_files(path)
        try:
            with atomic_write(path) as stream:
                if external:
                    with atomic_write(data_path, like=[name_of(path)]) as data:
                        location = os.path.basename(data_path)
                        model.graph.initializer.extend(self._external(data, location, *one) for one in external.items())
                stream.write(model.SerializeToString())
        except BaseException:
            remove_files({data_path} - set(_data_files(path)))
            raise
        remove_files(replaced_data)

    def _external(self, stream: BinaryIO, location: str, name: str, array: np.ndarray) -> Any:
        """Write an array to the file of external data, and return the tensor that refers to it."""
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        tensor = self._onnx.TensorProto(name=name, dims=array.shape, data_type=self._element_type(array.dtype))
        tensor.data_location = tensor.EXTERNAL
        for key, value in {"location": location, "offset": stream.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        stream.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        return tensor

    def _reserve(self, size: int) -> None:
        self._key_bytes += size
        if self._key_bytes > _MOST_BYTES:
            raise MXNetValueError(
                f"the model's ids and words take over {self._key_bytes:,} bytes, and ONNX holds under 2 GiB of those"
            )

    def _new_name(self, kind: str) -> str:
        return f"{_PREFIX}{kind}_{next(self._numbers)}"

    def _element_type(self, dtype: Any) -> int:
        dtype = np.dtype(dtype)
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(object) if dtype.kind in "UT" else dtype)

    def _described(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> Any:
        if not name or name.startswith(_PREFIX):
            raise MXNetValueError(f"an ONNX input or output cannot be called {name!r}")
        if any(name == other.name for other in (*self._graph.input, *self._graph.output)):
            raise MXNetValueError(f"two of the ONNX model's inputs and outputs would be called {name!r}; rename one")
        return self._onnx.helper.make_tensor_value_info(name, self._element_type(dtype), list(shape))


def _drop_unused(graph: Any) -> set[str]:
    """Remove the nodes that no output needs, and return the values that remain. Runtimes warn about others."""
    used = {output.name for output in graph.output}
    for place in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[place].output):
            del graph.node[place]
        else:
            used.update(graph.node[place].input)
    return used


def _data_files(path: File) -> list[str]:
    """The external data of the model that is now at a path. Other such files belong to models that were moved away."""
    found = [] if is_open(path) else glob.glob(f"{glob.escape(name_of(path))}.{UNIQUE_NAME}.data")
    if not (found and os.path.isfile(name_of(path))):
        return []
    with reading(path) as (stream, _):
        model = stream.read()
    return [name for name in found if os.fsencode(os.path.basename(name)) in model]
