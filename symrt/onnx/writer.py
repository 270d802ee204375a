"""An ONNX graph under construction. Its values are known by their names."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.storage.atomic import Path, atomic_write
from symrt.storage.errors import MXNetError, MXNetValueError

_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8
_MOST_BYTES = 2**31 - 2**24  # A protobuf message holds less than 2 GiB, and the nodes need some of that.
_PREFIX = "symrt/"  # of the values that are neither inputs nor outputs


class Writer:
    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise MXNetError("exporting needs the onnx package; run pip install 'symrt[onnx]'") from None
        self._onnx, self._numbers, self._bytes = onnx, itertools.count(), 0
        self._graph = onnx.GraphProto(name="symrt")

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> str:
        """Declare an input. `dtype` is NumPy's, or `str`. A size that is a name is free."""
        self._graph.input.append(self._described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int | str | None]) -> None:
        """Make a value an output."""
        self._graph.output.append(self._described(name, dtype, shape))
        self._graph.node.append(self._onnx.helper.make_node("Identity", [value], [name]))

    def constant(self, value: Any) -> str:
        """An array as a value of the graph."""
        array = np.asarray(value)
        self._reserve(array.nbytes)
        array = array.astype(object) if array.dtype.kind in "UT" else array
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(array, name := self._new_name("constant")))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Apply an ONNX operator with one output. An input is the name of a value, or else an array."""
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def op_with_outputs(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Apply an ONNX operator with several outputs."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [self._new_name(kind) for _ in range(count)]
        self._graph.node.append(self._onnx.helper.make_node(kind, names, outputs, name=outputs[0], **attributes))
        return outputs

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=self._element_type(dtype))

    def look_up(self, value: str, keys: Any, numbers: Any, default: int) -> str:
        """For each element of `value` the int64 number that goes with it. The keys are all text or all int64."""
        keys, numbers = (items.tolist() if isinstance(items, np.ndarray) else list(items) for items in (keys, numbers))
        if not keys:
            return self.op("Expand", np.int64(default), self.op("Shape", value))
        if isinstance(keys[0], str):
            keys = [key.encode(errors="backslashreplace") for key in keys]
            self._reserve(sum(map(len, keys)))
        self._reserve(20 * len(keys))
        table = {"keys_strings" if isinstance(keys[0], bytes) else "keys_int64s": keys, "values_int64s": numbers}
        return self.op("LabelEncoder", value, domain="ai.onnx.ml", default_int64=default, **table)

    def save(self, path: Path) -> None:
        """Write the model, atomically."""
        helper, domains = self._onnx.helper, {"", *(node.domain for node in self._graph.node)}
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in domains]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="symrt")
        _drop_unused(model.graph)
        content = model.SerializeToString()
        with atomic_write(path) as stream:
            stream.write(content)

    def _reserve(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise MXNetValueError(f"the model takes over {self._bytes:,} bytes, and an ONNX file holds under 2 GiB")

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


def _drop_unused(graph: Any) -> None:
    """Runtimes warn about a constant that nothing reads."""
    used = {output.name for output in graph.output}
    for place in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[place].output):
            del graph.node[place]
        else:
            used.update(graph.node[place].input)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in used:
            del graph.initializer[place]
