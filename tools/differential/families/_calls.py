"""A random call of any operator: its inputs, their storage and its attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tools.differential.families import _draw as draw
from tools.differential.families._draw import Rng, chance, choose, integer, some

COMPARISONS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
Shape = tuple[int, ...]


class Call:
    """Collects one call. A drawer adds the inputs in order and returns the attributes."""

    def __init__(self, rng: Rng, op: str) -> None:
        self.rng, self.op = rng, op
        self.dtype = draw.dtype(rng)
        self.is_sparse = chance(rng, 0.25)
        self.inputs: list[dict[str, Any]] = []

    def floats_only(self) -> None:
        if self.dtype not in draw.FLOATS:
            self.dtype = "float32"

    def shape(self, min_rank: int = 1, max_rank: int = 5) -> Shape:
        if self.is_sparse and min_rank <= 2 <= max_rank and chance(self.rng, 0.8):
            min_rank = max_rank = 2
        return draw.shape(self.rng, min_rank, max_rank)

    def add(self, values: np.ndarray, stype: str = "default", wants_gradient: bool = True) -> None:
        self.inputs.append({"values": values, "stype": stype, "wants_gradient": wants_gradient})

    def data(self, shape: Shape | None = None, stype: str | None = None, positive: bool = False) -> Shape:
        shape = self.shape() if shape is None else shape
        if stype is None:
            stypes = ["default", "row_sparse", "row_sparse"] + ["csr", "csr"] * (len(shape) == 2)
            stype = choose(self.rng, stypes) if self.is_sparse else "default"
        values = draw.values(self.rng, shape, self.dtype, 1 if stype == "default" else choose(self.rng, [0, 0.5, 0.9]))
        self.add(abs(values) if positive else values, stype)
        return shape

    def distinct(self) -> Shape:
        """An input without ties, whose order is therefore defined."""
        shape = self.shape(1, 3)
        self.add(self.rng.permutation(np.prod(shape)).reshape(shape).astype(self.dtype))
        return shape

    def ids(self, shape: Shape, low: Any, high: Any, dtype: str | None = None) -> None:
        dtype = dtype or choose(self.rng, ["float32", "float32", "float64", "int32", "int64"])
        self.add(self.rng.randint(low, high, shape).astype(dtype), wants_gradient=False)

    def axis(self, shape: Shape) -> int:
        """Now and then one too many."""
        return len(shape) if chance(self.rng, 0.03) else integer(self.rng, -len(shape), len(shape) - 1)

    def axes(self, shape: Shape) -> Shape:
        chosen = self.rng.permutation(len(shape))[: integer(self.rng, 1, len(shape))]
        return tuple(int(axis) - len(shape) * chance(self.rng, 0.3) for axis in chosen)

    def squashed(self, shape: Shape) -> Shape:
        """A shape of the same rank that broadcasts to `shape`."""
        return tuple(1 if chance(self.rng, 0.4) else size for size in shape)


Drawer = Callable[[Call, Rng], dict[str, Any] | None]
DRAWERS: dict[str, Drawer] = {}
SHARES: list[str] = []


def draws(names: str, share: int = 3) -> Callable[[Drawer], Drawer]:
    def register(drawer: Drawer) -> Drawer:
        DRAWERS.update(dict.fromkeys(names.split(), drawer))
        SHARES.extend(names.split() * share)
        return drawer

    return register


def find(namespace: Any, op: str) -> Callable[..., Any]:
    """The function of `mx.nd` or `mx.sym` for an operator."""
    for prefix in ("contrib", "sparse"):
        if op.startswith(f"_{prefix}_"):
            return getattr(getattr(namespace, prefix), op.removeprefix(f"_{prefix}_"))
    return getattr(namespace._internal if op.startswith("_") else namespace, op)


@draws(
    "abs sign negative square sqrt relu tanh log1p expm1 zeros_like identity BlockGrad stop_gradient exp log sigmoid "
    "ones_like round rint ceil floor trunc fix cbrt sin tan arcsin arctan sinh arcsinh arctanh degrees radians log2 "
    "log10 cos cosh arccos arccosh rsqrt rcbrt reciprocal gamma gammaln erf softsign logical_not make_loss Flatten "
    "flatten shape_array size_array argmax_channel",
    share=1,
)
def _unary(call: Call, rng: Rng) -> None:
    call.data()


@draws("clip")
def _clip(call: Call, rng: Rng) -> dict[str, Any]:
    call.data()
    return {"a_min": choose(rng, [-1, -0.5, 0, 0.5]), "a_max": choose(rng, [0.5, 1, 2.5])}


@draws("hard_sigmoid")
def _hard_sigmoid(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    call.data()
    return some(rng, alpha=[0.5, 1], beta=[0, 0.25])


@draws("Cast cast")
def _cast(call: Call, rng: Rng) -> dict[str, Any]:
    dtype = choose(rng, draw.FLOATS + draw.INTEGERS)
    call.data(positive=dtype == "uint8")
    return {"dtype": dtype}


@draws("cast_storage")
def _cast_storage(call: Call, rng: Rng) -> dict[str, Any]:
    call.is_sparse = True
    return {"stype": choose(rng, ["default", "row_sparse"] + ["csr"] * (len(call.data()) == 2))}


@draws("_sparse_retain")
def _retain(call: Call, rng: Rng) -> None:
    rows = call.data(stype="row_sparse")[0]
    call.add(np.unique(rng.randint(0, rows, 3)).astype(choose(rng, ["float32", "int64"])), wants_gradient=False)


@draws("_contrib_getnnz")
def _getnnz(call: Call, rng: Rng) -> dict[str, Any]:
    call.data(call.shape(2, 2), "csr")
    call.inputs[0]["wants_gradient"] = False
    return some(rng, axis=[None, 0, 1])


@draws("elemwise_add elemwise_sub elemwise_mul elemwise_div _maximum _minimum _power _hypot _mod")
@draws(" ".join(f"_{name}" for name in COMPARISONS), share=1)
def _binary(call: Call, rng: Rng) -> None:
    shape = call.data()
    call.data(call.shape() if chance(rng, 0.03) else shape)


@draws("add_n ElementWiseSum")
def _add_n(call: Call, rng: Rng) -> None:
    shape = call.data()
    for _ in range(integer(rng, 0, 4)):
        call.data(shape)


@draws("broadcast_add broadcast_sub broadcast_mul broadcast_div broadcast_power broadcast_mod broadcast_hypot")
@draws(" ".join(f"broadcast_{name}" for name in COMPARISONS), share=1)
@draws("broadcast_plus broadcast_minus broadcast_maximum broadcast_minimum", share=1)
@draws("broadcast_logical_and broadcast_logical_or broadcast_logical_xor", share=1)
def _broadcasting(call: Call, rng: Rng) -> None:
    shape = call.shape()
    for _ in range(2):
        call.data(call.squashed(shape)[integer(rng, 0, len(shape) - 1) * chance(rng, 0.3) :])


@draws(" ".join(f"_{name}_scalar" for name in COMPARISONS), share=1)
@draws("_plus_scalar _minus_scalar _mul_scalar _div_scalar _rminus_scalar _rdiv_scalar _power_scalar", share=2)
@draws("_maximum_scalar _minimum_scalar _hypot_scalar _mod_scalar _rmod_scalar _rpower_scalar", share=2)
def _with_scalar(call: Call, rng: Rng) -> dict[str, Any]:
    call.data()
    return {"scalar": choose(rng, [0, 1, 2, 1.5, 0.5] + [-1, -2.5] * (call.dtype != "uint8"))}


@draws("smooth_l1")
def _smooth_l1(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    call.data()
    return some(rng, scalar=[0.5, 1, 2])


@draws("where")
def _where(call: Call, rng: Rng) -> None:
    shape = call.shape()
    stype = "csr" if call.is_sparse and len(shape) == 2 else "default"
    by_row = stype == "default" and chance(rng, 0.3)
    call.add(draw.values(rng, shape[:1] if by_row else shape, draw.dtype(rng), 0.7), stype)
    call.data(shape)
    call.data(shape)


@draws("sum mean max min prod nansum nanprod _square_sum", share=5)
def _reduction(call: Call, rng: Rng) -> dict[str, Any]:
    if call.op == "_square_sum":
        call.data(call.shape(2, 2), "row_sparse")
        return {"axis": choose(rng, [0, 1])} | some(rng, keepdims=[True, False])
    shape = call.data(call.shape(1, 3) if "prod" in call.op else None)
    if call.op.startswith("nan") and call.dtype in draw.FLOATS:
        call.inputs[0]["values"][rng.rand(*shape) < 0.2] = np.nan
    axes = [None, (), call.axis(shape), call.axis(shape), call.axes(shape), call.axes(shape)]
    return {"axis": choose(rng, axes)} | some(rng, keepdims=[True, False], exclude=[True, False])


@draws("norm", share=5)
def _norm(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    shape = call.data()
    attrs = some(rng, ord=[1, 2], axis=[None, call.axis(shape), call.axes(shape)], keepdims=[True, False])
    return attrs | ({"out_dtype": choose(rng, draw.FLOATS)} if chance(rng, 0.1) else {})


@draws("moments")
def _moments(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    return {"axes": call.axes(call.data())} | some(rng, keepdims=[True, False])


@draws("cumsum")
def _cumsum(call: Call, rng: Rng) -> dict[str, Any]:
    rank = len(call.data())
    return some(rng, axis=[None, integer(rng, 0, rank - 1), integer(rng, 0, rank - 1)])


@draws("argmax argmin")
def _argmax(call: Call, rng: Rng) -> dict[str, Any]:
    return {"axis": choose(rng, [call.axis(call.data())] * 4 + [None])} | some(rng, keepdims=[True, False])


@draws("sort argsort topk", share=6)
def _ordering(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.distinct() if chance(rng, 0.8) else call.data()
    attrs = some(rng, axis=[None, call.axis(shape), call.axis(shape)], is_ascend=[True, False])
    if call.op != "sort":
        attrs |= some(rng, dtype=["float32", "float64", "int32", "int64"])
    if call.op == "topk":
        attrs |= some(rng, k=[0, 1, 2, 3]) | {"ret_typ": choose(rng, ["value", "indices", "mask", "both"])}
    return attrs


@draws("dot", share=15)
@draws("batch_dot")
def _dot(call: Call, rng: Rng) -> dict[str, Any]:
    call.floats_only()
    attrs = some(rng, transpose_a=[True, False], transpose_b=[True, False])
    inner = (integer(rng, 1, 5),)
    if call.op == "batch_dot":
        batch, left, right = draw.shape(rng, 1, 2), draw.shape(rng, 1, 1), draw.shape(rng, 1, 1)
    else:
        call.is_sparse = chance(rng)
        ranks = (1, 1) if call.is_sparse else (0, 2)
        batch, left, right = (), draw.shape(rng, *ranks), draw.shape(rng, *ranks)
        if call.is_sparse and chance(rng, 0.3):
            attrs["forward_stype"] = choose(rng, ["default", "row_sparse", "csr"])
    call.data(batch + (inner + left if attrs.get("transpose_a") else left + inner))
    call.data(batch + (right + inner if attrs.get("transpose_b") else inner + right))
    return attrs


@draws("take", share=8)
def _take(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    attrs = some(rng, axis=[call.axis(shape)], mode=["clip", "wrap", "raise"])
    call.ids(draw.shape(rng, 1, 2), *choose(rng, [(0, min(shape)), (-6, 6)]))
    return attrs


@draws("Embedding _contrib_SparseEmbedding", share=5)
def _embedding(call: Call, rng: Rng) -> dict[str, Any]:
    rows, width = draw.shape(rng, 2, 2)
    call.floats_only()
    call.ids(draw.shape(rng, 1, 3), *choose(rng, [(0, rows)] * 4 + [(-2, 6)]))
    call.data((rows, width), choose(rng, ["default", "row_sparse"]))
    attrs = {"input_dim": rows, "output_dim": width, "dtype": call.dtype}
    return attrs | (some(rng, sparse_grad=[True, False]) if call.op == "Embedding" else {})


@draws("one_hot")
def _one_hot(call: Call, rng: Rng) -> dict[str, Any]:
    call.ids(call.shape(1, 4), -1, 5)
    dtypes = draw.FLOATS + draw.INTEGERS
    return {"depth": integer(rng, 1, 5)} | some(rng, on_value=[2, 0.5], off_value=[1, 0.25], dtype=dtypes)


@draws("pick choose_element_0index")
def _pick(call: Call, rng: Rng) -> dict[str, Any]:
    shape = call.data()
    attrs = some(rng, axis=[call.axis(shape)], keepdims=[True, False], mode=["clip", "wrap"])
    axis = attrs.get("axis", -1) % len(shape)
    call.ids(shape[:axis] + (1,) * chance(rng, 0.3) + shape[axis + 1 :] or (1,), -3, 6)
    return attrs


@draws("batch_take")
def _batch_take(call: Call, rng: Rng) -> None:
    call.ids(call.data(call.shape(2, 2))[:1], -1, 5, "int32")


def _coordinates(call: Call, shape: Shape, points: Shape, negative: bool = False) -> None:
    limits = np.reshape(shape, (-1,) + (1,) * len(points))
    call.ids((len(shape),) + points, -limits * negative, limits + chance(call.rng, 0.03) * (call.op == "gather_nd"))


@draws("gather_nd")
def _gather_nd(call: Call, rng: Rng) -> None:
    shape = call.data()
    _coordinates(call, shape[: integer(rng, 1, len(shape))], draw.shape(rng, 1, 2), chance(rng, 0.3))


@draws("scatter_nd")
def _scatter_nd(call: Call, rng: Rng) -> dict[str, Any]:
    shape, points = draw.shape(rng, 1, 4), draw.shape(rng, 1, 2)
    depth = integer(rng, 1, len(shape))
    call.data(points + shape[depth:])
    _coordinates(call, shape[:depth], points)
    return {"shape": shape}


@draws("ravel_multi_index unravel_index")
def _ravel(call: Call, rng: Rng) -> dict[str, Any]:
    shape = draw.shape(rng)
    if call.op == "unravel_index":
        call.ids(draw.shape(rng, 1, 2), 0, np.prod(shape))
    else:
        _coordinates(call, shape, draw.shape(rng, 1, 1))
    return {"shape": (-1,) + shape[1:] if chance(rng, 0.2) else shape}


@draws("_zeros _ones _full _arange _eye _linspace", share=2)
def _creation(call: Call, rng: Rng) -> dict[str, Any]:
    attrs = some(rng, dtype=draw.FLOATS + draw.INTEGERS)
    if call.op == "_arange":
        start, stop = choose(rng, [0, 1, 2.5, 9]), choose(rng, [None, 0, 4, 7.5])
        return attrs | {"start": start, "stop": stop} | some(rng, step=[0.5, 2, -1, 0], repeat=[1, 3])
    if call.op == "_linspace":
        span = {"start": choose(rng, [0, 1, 2.5]), "stop": choose(rng, [0, 4, 7.5]), "num": integer(rng, 1, 6)}
        return attrs | span | some(rng, endpoint=[True, False])
    if call.op == "_eye":
        return attrs | {"N": integer(rng, 1, 4)} | some(rng, M=[0, 2, 5], k=[-5, -1, 1, 2])
    return attrs | {"shape": draw.shape(rng)} | ({"value": choose(rng, [0, 2.5, 7])} if call.op == "_full" else {})
