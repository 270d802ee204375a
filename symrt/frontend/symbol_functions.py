"""The functions of `sym` that are not one operator each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from symrt.frontend import nodes, operand
from symrt.frontend.scopes import scoped_attributes
from symrt.frontend.symbol import Symbol, combine
from symrt.frontend.symbol_building import symbol_of
from symrt.frontend.symbol_json import read_json
from symrt.graph.lines import line_of_caller
from symrt.graph.symbolic import Entry
from symrt.storage.atomic import Path, file_errors
from symrt.storage.buffers import ROW_SPARSE, STYPES
from symrt.storage.dtypes import DTYPES, as_dtype
from symrt.storage.errors import MXNetTypeError, MXNetValueError


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    *,
    sparse_grad: bool = False,
    grow: bool = False,
    min_count: int | None = None,
    max_rows: int | None = None,
    max_counts: int | None = None,
    **kwargs: Any,
) -> Symbol:
    """A variable: a place for data or for a parameter.

    Parameters
    ----------
    name : the name by which it is bound and saved.
    attr : notes on it, as strings.
    shape, dtype : by default these are inferred. So is a size of 0.
    lr_mult, wd_mult : factors on the optimizer's learning rate and weight decay.
    init : an initializer that overrides the Module's.
    stype : "default" (dense), "csr" or "row_sparse".
    sparse_grad : makes it a table: its gradient is row_sparse through every use, and it is updated lazily. A csr
        variable then gets a gradient on its own pattern, which updates keep.
    grow : makes it a row_sparse table that holds only the rows that training has met.
    min_count : with `grow`, how often an id is seen before it gets a row.
    max_rows : with `grow`, the most rows. Beyond it, those that have been unused for longest are dropped.
    max_counts : with `grow`, how many ids are counted at a time.
    **kwargs : notes with underscores around their names, such as `__unit__`.
    """
    if not isinstance(name, str):
        raise MXNetTypeError(f"a variable's name is a string, not {name!r:.100}")
    if stype is not None and stype not in STYPES:
        raise MXNetValueError(f"variable {name!r}: unknown storage type {stype!r}; use one of {', '.join(STYPES)}")
    for key in kwargs:
        if not (key.startswith("__") and key.endswith("__")):
            raise MXNetValueError(f"variable {name!r} has no setting {key!r}; write a note of your own as __{key}__")
    growth = {"__min_count__": min_count, "__max_rows__": max_rows, "__max_counts__": max_counts}
    if not grow and (given := [key.strip("_") for key, value in growth.items() if value is not None]):
        raise MXNetValueError(f"variable {name!r}: {given[0]} is a setting of a growing table, so it needs grow=True")
    stype = ROW_SPARSE if grow and stype is None else stype
    settings = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else DTYPES.index(as_dtype(dtype)),
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "__storage_type__": None if stype is None else STYPES.index(stype),
        "__sparse_grad__": True if sparse_grad else None,
        "__grow__": True if grow else None,
        **growth,
    }
    text = {key: nodes.render(value) for key, value in (settings | kwargs).items() if value is not None}
    return Symbol([Entry(nodes.variable_node(name, scoped_attributes(attr) | text, line_of_caller()))], is_list=False)


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all of `symbols`.

    Parameters
    ----------
    symbols : a list of one or more symbols.
    """
    symbols = list(symbols) if isinstance(symbols, Iterable) else []
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise MXNetTypeError("Group needs a list of one or more symbols")
    return Symbol(head for symbol in symbols for head in symbol._heads)


def load(fname: Path) -> Symbol:
    """The symbol in a JSON file.

    Parameters
    ----------
    fname : the file's path.
    """
    with file_errors("read", fname) as name, open(name, "rb") as stream:
        return symbol_of(read_json(stream.read(), name), Symbol)


def _create(op_name: str, dtype: Any, /, **attrs: Any) -> Symbol:
    return Symbol._function(op_name)(dtype="float32" if dtype is None else dtype, **attrs)


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    """An array of zeros.

    Parameters
    ----------
    shape : the size of each axis.
    dtype : the elements' type; by default float32.
    **kwargs : the node's `name` and `attr`.
    """
    return _create("_zeros", dtype, shape=shape, **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    """An array of ones.

    Parameters
    ----------
    shape : the size of each axis.
    dtype : the elements' type; by default float32.
    **kwargs : the node's `name` and `attr`.
    """
    return _create("_ones", dtype, shape=shape, **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    """An array with `val` everywhere.

    Parameters
    ----------
    shape : the size of each axis.
    val : the number.
    dtype : the elements' type; by default float32.
    **kwargs : the node's `name` and `attr`.
    """
    return _create("_full", dtype, shape=shape, value=float(val) if abs(val) < 2**53 else val, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    """Numbers a step apart.

    Parameters
    ----------
    start, stop : the bounds. `stop` is left out, and one bound alone is `stop`.
    step : the distance between numbers.
    repeat : how many times each number stands.
    infer_range : with no `stop`, take the length from the rest of the graph.
    name : the node's name; by default one is made up.
    dtype : the elements' type; by default float32.
    """
    return _create(
        "_arange", dtype, start=start, stop=stop, step=step, repeat=repeat, infer_range=infer_range, name=name
    )


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Symbol:
    """Evenly spaced numbers.

    Parameters
    ----------
    start, stop : the bounds.
    num : how many numbers.
    endpoint : whether `stop` is the last of them.
    name : the node's name; by default one is made up.
    dtype : the elements' type; by default float32.
    """
    return _create("_linspace", dtype, start=start, stop=stop, num=num, endpoint=endpoint, name=name)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Parameters
    ----------
    N, M : the rows and the columns. An M of 0 makes it square.
    k : how far the diagonal is above the main one.
    dtype : the elements' type; by default float32.
    **kwargs : the node's `name` and `attr`.
    """
    return _create("_eye", dtype, N=N, M=M, k=k, **kwargs)


def maximum(left: Any, right: Any) -> Any:
    """The larger of each pair.

    Parameters
    ----------
    left, right : symbols, which are broadcast, or numbers.
    """
    return combine(operand.MAXIMUM, left, right)


def minimum(left: Any, right: Any) -> Any:
    """The smaller of each pair.

    Parameters
    ----------
    left, right : symbols, which are broadcast, or numbers.
    """
    return combine(operand.MINIMUM, left, right)


def hypot(left: Any, right: Any) -> Any:
    """`sqrt(left**2 + right**2)`.

    Parameters
    ----------
    left, right : symbols, which are broadcast, or numbers.
    """
    return combine(operand.HYPOT, left, right)


def power(base: Any, exp: Any) -> Any:
    """`base ** exp`.

    Parameters
    ----------
    base, exp : symbols, which are broadcast, or numbers.
    """
    return combine(operand.POWER, base, exp)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    """Split into a list of parts.

    Parameters
    ----------
    ary : the symbol.
    indices_or_sections : a number of equal parts, or a tuple of the positions at which to cut.
    axis : the axis to cut.
    squeeze_axis : drop that axis from the parts, in which it must have the size 1.
    """
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def concatenate(arrays: Sequence[Any], axis: int = 0, name: str | None = None) -> Symbol:
    """Join symbols end to end.

    Parameters
    ----------
    arrays : a list of symbols.
    axis : the axis along which they are joined.
    name : the node's name; by default one is made up.
    """
    return Symbol._function("concat")(list(arrays), dim=axis, name=name)


def einsum(subscripts: str, *operands: Any, name: str | None = None) -> Symbol:
    """NumPy's einsum: a sum of products, with a letter for each axis.

    Parameters
    ----------
    subscripts : such as "bld,bkd->blk". Axes that share a letter must have one size.
    *operands : the symbols.
    name : the node's name; by default one is made up.
    """
    return Symbol._function("_npi_einsum")(*operands, subscripts=subscripts, name=name)
