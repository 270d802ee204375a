"""NDArray, and operators applied to arrays at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from symrt.frontend import foreign, indexing, numpy_calls, operand
from symrt.frontend.context import Context, context_of, device_of
from symrt.frontend.functions import Arguments, Flavour
from symrt.frontend.operand import Binary, Operand, is_number
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.inference import Dtypes
from symrt.ops.core.masks import operand_dtypes, result_is_of_masks
from symrt.ops.core.record import OPERATORS, Operator
from symrt.runtime.eager import invoke
from symrt.storage.buffers import DENSE, Buffer, Csr, Dense
from symrt.storage.device import CPU, Device, Shape
from symrt.storage.dtypes import BOOL, as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.storage.exact import check_exact, check_fits
from symrt.storage.guarded import view_for_life
from symrt.storage.writes import note_shared, note_write


def apply(
    op: Operator, attrs: Attrs, inputs: Sequence[Any], out: Any = None, ctx: Any = None, share: bool = False
) -> Any:
    """Run an operator on arrays of any library. One result is an NDArray, and several are a list."""
    targets = None
    if out is not None:
        targets = [writable_buffer(array, "out") for array in (out if isinstance(out, list | tuple) else [out])]
    ours = [value._buffer for value in inputs if isinstance(value, NDArray)]
    device = ours[0].device if ours else targets[0].device if targets and not ctx else device_of(ctx)
    buffers = ours if len(ours) == len(inputs) else _read_inputs(op, attrs, inputs, device)
    of_masks = [isinstance(value, NDArray) and value._is_of_masks for value in inputs]
    if op.takes_counts or any(of_masks):
        dtypes = operand_dtypes(op, attrs, [buffer.dtype for buffer in buffers], of_masks)
        with device.current():
            buffers = [one if one.dtype == dtype else one.copy(dtype=dtype) for one, dtype in zip(buffers, dtypes)]
    results = invoke(op, attrs, buffers, device, targets, share)
    if out is not None:
        return out
    is_of_masks = result_is_of_masks(op, of_masks)
    first = NDArray._wrap(results[0], is_of_masks)
    keeps_masks = op.name in operand.MOVES_ELEMENTS or op.name == operand.MULTIPLY.broadcast
    first._is_mask = op.gives_mask or (is_of_masks and keeps_masks and all(one._holds_truths() for one in inputs))
    if results[0].stype != DENSE:
        stypes = [getattr(value, "_mxnet_stype", buffer.stype) for value, buffer in zip(inputs, buffers)]
        if mxnet_stype(op, attrs, stypes, [buffer.shape for buffer in buffers]) == DENSE:
            first._dense_on_demand()
    return first if len(results) == 1 else [first, *(NDArray._wrap(one, is_of_masks) for one in results[1:])]


def mxnet_stype(op: Operator, attrs: Attrs, stypes: Sequence[str], shapes: Sequence[Shape | None]) -> str:
    """The storage type that MXNet gives an operator's first output."""
    rule = op.storage_rule(attrs, stypes, shapes)
    return rule.output if rule and not rule.dense_in_mxnet else DENSE


def _read_inputs(op: Operator, attrs: Attrs, inputs: Sequence[Any], device: Device) -> list[Buffer]:
    names = op.input_names(attrs)
    for position, value in enumerate(inputs):
        if not foreign.is_array(value):
            raise MXNetTypeError(f"{op.name}: {names[position]} must be an array, not {type(value).__name__}")
        if position in (*op.mutated_inputs(attrs), *op.aux_inputs(attrs)) and not isinstance(value, NDArray):
            raise MXNetTypeError(f"{op.name} writes to {names[position]}, so it must be an NDArray; see nd.from_numpy")

    def infer(known: foreign.Dtypes) -> tuple[foreign.Dtypes, foreign.Dtypes]:
        facts = Dtypes(attrs, names, list(known), [None] * len(op.output_names(attrs)))
        try:
            op.dtype(facts)
        except MXNetError as error:
            raise type(error)(f"{op.name}: {error}") from None
        return facts.inputs, facts.outputs

    dtypes = foreign.choose_dtypes(inputs, [dtype_if_ours(value) for value in inputs], infer)
    return [
        exact_buffer(value, dtype, device, f"{op.name}: {name}") for name, value, dtype in zip(names, inputs, dtypes)
    ]


def _run(call: Arguments) -> Any:
    numpy_calls.adapt(call, NDArray)
    op, given, out = call.op, call.attrs, call.options["out"]
    call.count_inputs()
    ctx = given.pop("ctx", None)
    if "dtype" not in op.attrs and given.get("dtype", "") is None:
        del given["dtype"]  # np.mean(x) calls x.mean(dtype=None)
    if isinstance(out, NDArray) and op.inputs == ():
        for name in {"shape", "dtype"} & op.attrs.keys():
            if given.get(name) is None:
                given[name] = getattr(out, name)
    attrs = op.parse(given)
    return apply(op, attrs, call.inputs(attrs), out, ctx)


def _call(name: str, *inputs: Any, out: NDArray | None = None, share: bool = False, **attrs: Any) -> Any:
    op = OPERATORS[name]
    return apply(op, op.parse(attrs), inputs, out, share=share)


def combine(rule: Binary, left: Any, right: Any, out: NDArray | None = None, broadcast: bool = True) -> Any:
    """A function of two arrays or numbers. Unless `broadcast`, arrays of one shape go to the same-shape operator."""
    if is_number(right):
        return rule.on_numbers(left, right) if is_number(left) else _call(rule.scalar, left, scalar=right, out=out)
    if is_number(left):
        return _call(rule.reflected, right, scalar=left, out=out)
    same_shape = not broadcast and getattr(left, "shape", None) == getattr(right, "shape", None)
    return _call(rule.same_shape if same_shape else rule.broadcast, left, right, out=out)


def dtype_if_ours(value: Any) -> np.dtype | None:
    return value._buffer.dtype if isinstance(value, NDArray) else None


def as_buffer(value: Any, dtype: np.dtype, device: Device) -> Buffer:
    """An NDArray's own buffer, whatever its dtype and device, or a copy of any other array in the given ones."""
    return value._buffer if isinstance(value, NDArray) else foreign.copy_in(value, dtype, device)


def exact_buffer(
    value: Any, dtype: np.dtype, device: Device, what: str = "the array", cure: str = "", earlier: Csr | None = None
) -> Buffer:
    """`as_buffer`, for a value that is to become `dtype`. It raises if that would change an id.

    For `earlier`, see `csr_from_scipy`.
    """
    if isinstance(value, NDArray):
        check_fits(value._buffer, dtype, what, cure)
        return value._buffer
    foreign.check_readable(value, dtype, what, cure)
    return foreign.copy_in(value, dtype, device, earlier)


def scalar_for(value: Any, dtype: np.dtype) -> Any:
    """A number that is assigned to an array of `dtype`."""
    number = foreign.host_array(value)
    if dtype.kind != "f" or (number.dtype.kind != "f" and value > 0):  # -2**32 + 1, which masks scores, is no id
        check_exact(number.reshape(1), dtype, "the value")
    with CPU.current():
        return number.astype(dtype)[()]


def writable_buffer(value: Any, what: str) -> Buffer:
    """The buffer through which results reach `value`."""
    return value._buffer if isinstance(value, NDArray) else foreign.share(value, what)


def assign(target: Buffer, source: Buffer) -> None:
    note_write(target)
    with target.device.current():
        target.assign(source)


def _in_place(rule: Binary) -> Any:
    return lambda self, other: self._combine(rule, self, other, self)


class NDArray(Operand):
    """A dense array on a CPU or a GPU. Make one with `nd.array`, `nd.zeros` or an operator."""

    __slots__ = ("_buffer", "_is_bound", "_is_mask", "_is_of_masks", "_turns")
    _buffer: Any  # of the class that the storage type implies
    _is_bound: bool  # set once an executor holds the buffer
    _is_mask: bool  # set for the result of a comparison, which as an index has two meanings
    _is_of_masks: bool  # it comes from masks alone, so operators may convert it
    _turns: Any  # set once threads share the executor whose output this is
    _classes: ClassVar[dict[str, type[NDArray]]] = {}
    _on_demand_classes: ClassVar[dict[str, type[NDArray]]] = {}  # see dense_on_demand.py
    _flavour = Flavour(
        "symrt.ndarray",
        "an NDArray, or a NumPy or SciPy array",
        {"out": "the array, or list of arrays, to write the result to", "name": "ignored"},
        foreign.is_array,
        _run,
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise MXNetTypeError("arrays are made by functions such as nd.array, nd.zeros and nd.sparse.csr_matrix")

    @staticmethod
    def _wrap(buffer: Buffer, is_of_masks: bool = False) -> NDArray:
        array = object.__new__(NDArray._classes.get(buffer.stype, NDArray))
        array._buffer, array._is_of_masks = buffer, is_of_masks or buffer.dtype == BOOL
        return array

    def _dense_on_demand(self) -> Self:
        """If this array is sparse, let it be used as a dense one too."""
        self.__class__ = NDArray._on_demand_classes.get(self.stype, NDArray)  # type: ignore[assignment]
        return self

    @property
    def _mxnet_stype(self) -> str:
        return self._buffer.stype

    @property
    def shape(self) -> Shape:
        return self._buffer.shape

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return math.prod(self._buffer.shape)

    @property
    def ndim(self) -> int:
        return len(self._buffer.shape)

    @property
    def dtype(self) -> type:
        """The class of the elements, such as `np.float32`."""
        return self._buffer.dtype.type

    @property
    def stype(self) -> str:
        """The storage type: "default" (dense), "csr" or "row_sparse"."""
        return self._buffer.stype

    @property
    def context(self) -> Context:
        return context_of(self._buffer.device)

    ctx = context

    @property
    def T(self) -> NDArray:
        """A transposed copy. A vector is returned as it is."""
        return self if self.ndim < 2 else self.transpose()

    def __repr__(self) -> str:
        values = f"\n{self.asnumpy()}" if self.stype == DENSE else ""
        return f"{values}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def asnumpy(self) -> np.ndarray:
        """A dense copy, as a NumPy array."""
        buffer = self._buffer
        if buffer.device.kind == "cpu" and buffer.stype == DENSE:
            return buffer.array.copy()
        return self._converted(DENSE, None, CPU)._buffer.array

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise MXNetValueError(f"an array of shape {self.shape} is not one number")
        return self.asnumpy().flat[0]

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __bool__(self) -> bool:
        return self.size > 0 and bool(self.asscalar())

    def wait_to_read(self) -> None:
        """Wait until the device has computed the array."""
        self._buffer.device.synchronize()

    def _converted(self, stype: str | None, dtype: np.dtype | None, device: Device) -> Self:
        with device.current():
            return NDArray._wrap(self._buffer.copy(stype, dtype, device), self._is_of_masks)  # type: ignore[return-value]

    def copy(self) -> Self:
        """A copy with the same storage type and context."""
        return self._converted(None, None, self._buffer.device)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """A copy in another dtype. This is the way to round, truncate or wrap values on purpose.

        Parameters
        ----------
        dtype : the new dtype.
        copy : if False, an array that has that dtype is returned as it is.
        """
        dtype = as_dtype(dtype)
        return self if not copy and dtype == self._buffer.dtype else self._converted(None, dtype, self._buffer.device)

    def tostype(self, stype: str) -> NDArray:
        """A copy in another storage type.

        Parameters
        ----------
        stype : "default" (dense), "csr" or "row_sparse".
        """
        return _call("cast_storage", self, stype=stype)

    def copyto(self, other: Any) -> Any:
        """Copy into an array, or to a context.

        Parameters
        ----------
        other : an array of the same shape, which keeps its dtype and storage type, or a Context.
        """
        if isinstance(other, Context):
            return self._converted(None, None, other._device)
        target = writable_buffer(other, "the target of copyto, unless it is a context,")
        check_fits(self._buffer, target.dtype, "the array")
        assign(target, self._buffer)
        return other

    def as_in_context(self, context: Context) -> Self:
        """This array if it is in `context`, or else a copy there.

        Parameters
        ----------
        context : a CPU or a GPU.
        """
        device = device_of(context)
        return self if device is self._buffer.device else self._converted(None, None, device)

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> NDArray:
        """The same memory in another shape. The sizes 0 to -4 mean what they do to the `reshape` operator.

        Parameters
        ----------
        *sizes : the new shape, as numbers or as one tuple.
        shape : the same, by keyword.
        reverse : match the special sizes from the right.
        """
        if bool(sizes) == (shape is not None):
            raise MXNetTypeError("reshape needs one shape: reshape(2, 3), reshape((2, 3)) or reshape(shape=(2, 3))")
        shape = sizes[0] if len(sizes) == 1 else sizes or shape
        try:
            return _call("Reshape", self, share=True, shape=shape, reverse=reverse)
        except MXNetError as error:
            raise MXNetValueError(str(error)) from None

    def flatten(self, inplace: bool = False) -> NDArray:
        """A matrix with the same first dimension.

        Parameters
        ----------
        inplace : share this array's memory, instead of copying it.
        """
        return _call("Flatten", self, share=inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> NDArray:
        """The array with a new axis of size 1.

        Parameters
        ----------
        axis : where the new axis is.
        inplace : share this array's memory, instead of copying it.
        """
        return _call("expand_dims", self, share=inplace, axis=axis)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> NDArray:
        """The array without some axes of size 1.

        Parameters
        ----------
        axis : one axis or several; by default all of that size.
        inplace : share this array's memory, instead of copying it.
        """
        return _call("squeeze", self, share=inplace, axis=axis)

    def broadcast_to(self, shape: Sequence[int]) -> NDArray:
        """A copy that is stretched to `shape`, which may add leading axes.

        Parameters
        ----------
        shape : the new shape. Only axes of size 1 can grow.
        """
        added = len(shape) - self.ndim
        padded = _call("_view", self, share=True, shape=(1,) * added + self.shape) if added > 0 else self
        try:
            return _call("broadcast_to", padded, shape=shape)
        except MXNetError as error:
            raise MXNetValueError(str(error)) from None

    def broadcast_like(self, other: Any, **kwargs: Any) -> NDArray:
        """A copy that is stretched to the shape of `other`.

        Parameters
        ----------
        other : any array.
        **kwargs : the attributes of the `broadcast_like` operator.
        """
        return self._function("broadcast_like")(self, other, **kwargs)

    def _combine(self, rule: Binary, left: Any, right: Any, out: NDArray | None = None) -> Any:
        return combine(rule, left, right, out)

    def _matmul(self, left: Any, right: Any) -> Any:
        return _call("_npi_matmul", left, right)

    def _holds_truths(self) -> bool:
        return self._buffer.dtype.kind == "b" or getattr(self, "_is_mask", False)

    __iadd__, __isub__ = _in_place(operand.ADD), _in_place(operand.SUBTRACT)
    __imul__, __itruediv__ = _in_place(operand.MULTIPLY), _in_place(operand.DIVIDE)
    __ifloordiv__, __imod__ = _in_place(operand.FLOOR_DIVIDE), _in_place(operand.MODULO)

    def __len__(self) -> int:
        return self._buffer.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> NDArray:
        part = NDArray._wrap(indexing.read(self._buffer, key), self._is_of_masks)
        part._is_mask = self._holds_truths()
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._buffer
        device = target.device
        if is_number(value):
            indexing.write(target, key, scalar_for(value, target.dtype))
            return
        source = exact_buffer(value, target.dtype, device)
        if indexing.is_everything(key) and source.shape == target.shape:
            assign(target, source)
        else:
            is_ready = isinstance(source, Dense) and source.device is device
            with device.current():
                indexing.write(target, key, (source if is_ready else source.copy(DENSE, None, device)).dense_array())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.asnumpy(), self.context)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # By default a copy: an executor overwrites its outputs, and that must not reach what the user has kept.
        if copy is not False:
            return np.asarray(self.asnumpy(), dtype)
        if self.stype != DENSE or self._buffer.device.kind != "cpu":
            raise MXNetValueError("only a dense array on a CPU can share its memory with NumPy")
        return np.asarray(self._exported().view(), dtype, copy=False)

    def _exported(self) -> Any:
        if self.stype != DENSE:
            raise MXNetTypeError(f"only a dense array can share its memory, and this one is {self.stype}")
        note_shared(self._buffer)
        return self._buffer.array

    def __dlpack__(self, **options: Any) -> Any:
        with self._buffer.device.current():
            return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return foreign.dlpack_device(self._buffer.device)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule that shares this array's memory, once it is computed."""
        self.wait_to_read()
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.stype != DENSE or self._buffer.device.kind != "gpu":
            raise AttributeError("only a dense array on a GPU has __cuda_array_interface__")
        note_shared(self._buffer)
        return view_for_life(self._buffer).__cuda_array_interface__


def _unpickle(values: np.ndarray, ctx: Context) -> NDArray:
    return NDArray._wrap(foreign.copy_in(values, values.dtype, ctx._device))
