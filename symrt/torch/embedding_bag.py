"""`torch.nn.EmbeddingBag`'s interface, on a symrt table with an optimizer of its own."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch

import symrt as mx
from symrt.data.batch import whole_number
from symrt.storage.errors import MXNetError, MXNetIndexError, MXNetTypeError, MXNetValueError
from symrt.torch.gradient import TableGradient, Use, joined, take_uses, uses_of
from symrt.training.arrays import map_arrays
from symrt.training.checkpoints.states_file import load_states, write_states

sym: Any = mx.sym

_TABLE = "table_weight"
_GROWING_HEIGHT = 2**63 - 1
_MANY_USES = 1000


class EmbeddingBag(torch.nn.Module):
    """Like `torch.nn.EmbeddingBag`, with a table on the CPU that a symrt optimizer updates.

    The table takes a step whenever a PyTorch optimizer that has its `parameters()` does, or when `step` is called.

    Parameters
    ----------
    num_embeddings
        The number of rows. With None the table grows: ids are any integers from 0 to 2**63 - 2, and training adds
        their rows.
    embedding_dim
        The length of a row.
    mode
        "mean" or "sum": how the rows of a bag are combined.
    include_last_offset
        Whether `offsets` end with the number of ids, as a CSR matrix's do.
    padding_idx
        An id that is left out of every bag.
    optimizer, optimizer_params
        Those of `Module.init_optimizer`. The gradient is not rescaled, since a PyTorch loss takes its own mean.
    initializer
        A symrt initializer, by default a standard normal one. `torch.manual_seed` repeats what it draws.
    follow_schedule
        What to do when the PyTorch optimizer that steps the table changes its rate, as under a scheduler. With True,
        the table's rate changes by the same factor. With False it does not. By default that step raises.

    Attributes
    ----------
    module
        The symrt Module that holds the table and its optimizer.
    handle
        The only parameter. It is empty, and carries the table's `requires_grad`, dtype and gradient.
    """

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        optimizer: Any = "sgd",
        optimizer_params: Mapping[str, Any] | None = None,
        initializer: Any = None,
        follow_schedule: bool | None = None,
    ) -> None:
        super().__init__()
        if mode not in ("mean", "sum"):
            raise MXNetValueError(f"mode must be 'mean' or 'sum', not {mode!r}")
        self._grows = num_embeddings is None
        self._height = _GROWING_HEIGHT if self._grows else whole_number("num_embeddings", num_embeddings)
        if padding_idx is not None and whole_number("padding_idx", padding_idx, -self._height) >= self._height:
            raise MXNetIndexError(f"padding_idx is {padding_idx}, but the table has {self._height} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, whole_number("embedding_dim", embedding_dim)
        self.mode, self.include_last_offset, self.follow_schedule = mode, include_last_offset, follow_schedule
        self.padding_idx = None if padding_idx is None else padding_idx % self._height
        self.handle = torch.nn.Parameter(torch.empty(0))
        self._watch_handle()
        self._latest: Any = None  # the bags that the module last ran on in training, since the table last changed

        settings = {"rescale_grad": 1.0} if isinstance(optimizer, str) else {}
        self._optimizer = {"optimizer": optimizer, "optimizer_params": settings | dict(optimizer_params or {})}
        self._initializer, self._seed = initializer or mx.init.Normal(1.0), int(torch.randint(2**62, (), device="cpu"))
        self._build(None)

    def _build(self, rows: Any) -> None:
        """Make the module, in the dtype that the handle needs. Without `rows`, they are drawn."""
        self._dtype = _stored_dtype(self.handle.dtype)
        growth: dict[str, Any] = {"grow": True} if self._grows else {}
        shape = self._height, self.embedding_dim
        table = mx.sym.Variable(_TABLE, shape=shape, dtype=self._dtype, stype="row_sparse", **growth)
        sums = sym.dot(mx.sym.Variable("bags", dtype=self._dtype, stype="csr"), table)
        self.module: Any = mx.mod.Module(sums, ["bags"], None, context=mx.cpu())
        self.module.bind([mx.io.DataDesc("bags", (1, self._height), self._dtype)], fallback="error")
        with mx.random.own_generators(self._seed):
            self.module.init_params(self._initializer, None if rows is None else {_TABLE: rows.astype(self._dtype)})
        self.module.init_optimizer(**self._optimizer)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """A row for each bag.

        Parameters
        ----------
        input
            A matrix of ids with a row for each bag, or a vector of the ids of all bags.
        offsets
            For a vector of ids, where each bag starts.
        per_sample_weights
            With mode="sum", a factor for each id.
        """
        if torch.compiler.is_compiling():  # torch.compile then runs the table between its graphs
            return torch.compiler.disable(self._look_up)(input, offsets, per_sample_weights)
        return self._look_up(input, offsets, per_sample_weights)

    def _look_up(self, input: Any, offsets: Any, weights: Any) -> torch.Tensor:
        self._check_caller()
        self._check_handle()
        ids, bounds = self._ids_and_bounds(input, offsets)
        if weights is not None and (self.mode != "sum" or weights.shape != input.shape):
            raise MXNetValueError("per_sample_weights need mode='sum', and the shape of the ids")
        weights = None if weights is None else self._on_host(weights.reshape(-1)[: len(ids)])
        if self.padding_idx is not None:
            (kept,) = np.nonzero(ids != self.padding_idx)
            ids, bounds, weights = ids[kept], kept.searchsorted(bounds), None if weights is None else weights[kept]
        sizes = np.diff(bounds)
        if weights is None:
            shares = 1 / np.maximum(sizes, 1) if self.mode == "mean" else np.ones(len(sizes))
            sums = self._sums(shares.astype(self._dtype).repeat(sizes), ids, bounds)
        elif not (weights.requires_grad and torch.is_grad_enabled()):
            sums = self._sums(weights.detach().numpy(), ids, bounds)
        else:  # The weights' gradient needs each id's own row.
            rows = self._sums(np.ones(len(ids), self._dtype), ids, np.arange(len(ids) + 1)) * weights[:, None]
            owners = torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
            sums = rows.new_zeros(len(sizes), self.embedding_dim).index_add(0, owners, rows)
        return sums.to(input.device, self.handle.dtype)

    def step(self) -> None:
        """Take one step of the table's optimizer with the sum of the gradients since the last, if there are any."""
        with self.module._lock:
            self._learn(take_uses(self.handle))

    def _follow_rate(self, group: dict[str, Any]) -> None:
        """`group` is the one that has the handle, in a PyTorch optimizer that is about to step."""
        if self.follow_schedule is False or group.get("lr") is None:
            return
        # Kept in the group, the first rate is saved with the optimizer. Most schedulers note it there themselves.
        rate = float(group["lr"])
        first = float(group["initial_lr"] if "initial_lr" in group else group.setdefault("symrt_first_lr", rate))
        if rate != first and not self.follow_schedule:
            raise MXNetError(
                f"the PyTorch optimizer's rate has gone from {first:g} to {rate:g}, but {self} has a rate of its own. "
                "Give it follow_schedule=True to change that by the same factor, or False to keep it"
            )
        if self.follow_schedule:
            if not first:
                raise MXNetValueError("the first rate is 0, so later ones are no multiple of it: set `initial_lr`")
            self.module._optimizer.set_lr_mult({_TABLE: rate / first})

    def _learn(self, uses: list[Use]) -> None:
        if not any(len(use.gradient) for use in uses):
            return
        bags, gradient = joined(uses)  # One update for all: only plain SGD would learn the same from one for each.
        with self.module._lock:
            latest, self._latest = self._latest, None
            if bags is not latest:
                self.module.forward(mx.io.DataBatch([bags]), is_train=True)
            self.module.backward([mx.nd.from_numpy(gradient)])
            self.module.update()

    def _check_caller(self) -> None:
        if torch.jit.is_tracing():
            raise MXNetError(
                "a trace would record this table's output as a constant: load its state_dict() into a "
                "torch.nn.EmbeddingBag, and trace that"
            )
        is_replica = not isinstance(self.handle, torch.nn.Parameter)
        if is_replica or torch.nn.parallel.DistributedDataParallel._get_active_ddp_module() is not None:
            raise MXNetError(
                "DistributedDataParallel, DataParallel and torch.func act on parameters, and would miss this table's "
                "rows: use torch.nn.EmbeddingBag, or spread the table with symrt's kvstore 'dist_sync'"
            )

    def _watch_handle(self) -> None:
        """From now on, a write to the handle is taken to have been meant for the rows."""
        self._handle_writes = _writes_to(self.handle)

    def _check_handle(self) -> None:
        if _writes_to(self.handle) != self._handle_writes:
            raise MXNetError(
                f"the empty parameter of {self} was written to, as by an initializer or by averaging, but that does "
                "not reach its rows: give it an `initializer` or use load_state_dict, and skip empty parameters"
            )
        if self.handle.requires_grad and not self.handle._backward_hooks:  # A copy of a parameter has no hooks.
            self.handle.register_hook(_refuse_other_gradients)

    def _on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to("cpu", getattr(torch, self._dtype))

    def _ids_and_bounds(self, input: Any, offsets: Any) -> tuple[np.ndarray, np.ndarray]:
        ids = _integers("the ids", input)
        if ids.ndim == 2 and offsets is None:
            bounds = np.arange(len(ids) + 1) * ids.shape[1]
        elif ids.ndim == 1 and offsets is not None and (starts := _integers("offsets", offsets)).ndim == 1:
            bounds = starts if self.include_last_offset else np.append(starts, len(ids))
            if not len(bounds) or bounds[0] or bounds[-1] > len(ids) or (np.diff(bounds) < 0).any():
                raise MXNetValueError(f"offsets must start at 0, never fall, and stay within the {len(ids)} ids")
        else:
            raise MXNetValueError("give a matrix of ids alone, or a vector of ids with a vector of offsets")
        ids = ids.ravel()[: bounds[-1]]
        if len(ids) and not 0 <= ids.min() <= ids.max() < self._height:
            raise MXNetIndexError(f"the ids run from {ids.min()} to {ids.max()}, but the table has {self._height} rows")
        return ids, bounds

    def _sums(self, values: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> torch.Tensor:
        # The copy lets the caller reuse its tensors before `step`.
        matrix = scipy.sparse.csr_array((values, ids, bounds), shape=(len(bounds) - 1, self._height), copy=True)
        matrix.sum_duplicates()
        bags = mx.nd.array(matrix, mx.cpu(), self._dtype)
        if self.handle.requires_grad and torch.is_grad_enabled():
            return _Lookup.apply(self.handle, self, bags)
        return self._run(bags, is_train=False)

    def _run(self, bags: Any, is_train: bool) -> torch.Tensor:
        if not bags.shape[0]:
            return torch.from_numpy(np.zeros((0, self.embedding_dim), self._dtype))
        with self.module._lock:
            self._latest = None
            self.module.forward(mx.io.DataBatch([bags]), is_train=is_train)
            self._latest = bags if is_train else None
            return torch.from_numpy(self.module.get_outputs()[0].asnumpy())  # a copy, which the next use leaves alone

    def _keep(self, bags: Any, gradient: torch.Tensor, may_add_rows: bool) -> None:
        with self.module._lock:
            if self._grows and not may_add_rows:
                matrix = bags.asscipy()
                matrix.data[~np.isin(matrix.indices, self.module.get_table(_TABLE).ids())] = 0
                matrix.eliminate_zeros()
                bags = mx.nd.array(matrix, mx.cpu(), self._dtype)
            uses = TableGradient.of(self).uses
            uses.append(Use(bags, np.array(gradient.detach().numpy(), self._dtype, order="C")))
        if len(uses) == _MANY_USES:
            warnings.warn(f"{self} keeps {_MANY_USES} gradients in memory, until a step or zero_grad", stacklevel=2)

    def _apply(self, fn: Any, recurse: bool = True) -> EmbeddingBag:
        """What `to`, `double` and the like call."""
        uses = take_uses(self.handle)
        writes = _writes_to(self.handle)
        super()._apply(fn, recurse)
        self._handle_writes += _writes_to(self.handle) - writes
        if _stored_dtype(self.handle.dtype) != self._dtype:
            self._change_dtype()
            uses = [Use(bags.astype(self._dtype), gradient.astype(self._dtype)) for bags, gradient in uses]
        if uses:
            TableGradient.of(self).uses = uses
        return self

    def _change_dtype(self) -> None:
        self.module.save_optimizer_states(before := io.BytesIO())
        states = load_states(io.BytesIO(before.getvalue()))
        del states["params_digest"], states["random"]
        self._latest = None
        self._build(self.module.get_params()[0][_TABLE])
        write_states(after := io.BytesIO(), map_arrays(states, lambda array: array.astype(self._dtype)))
        self.module.load_optimizer_states(io.BytesIO(after.getvalue()))

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a parameter has no gradient, and a copy of the module has run no batch."""
        writes = self._handle_writes - _writes_to(self.handle)
        return super().__getstate__() | {"_latest": None, "uses": uses_of(self.handle), "_handle_writes": writes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        uses = state.pop("uses")
        super().__setstate__(state)
        self._handle_writes += _writes_to(self.handle)
        if uses:
            TableGradient.of(self).uses = uses

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        table = self.module.get_params()[0][_TABLE]
        parts = {"ids": table.indices, "weight": table.data} if self._grows else {"weight": table}
        destination.update({prefix + name: torch.from_numpy(part.asnumpy()) for name, part in parts.items()})

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, _: Any, strict: bool, missing: Any, unexpected: Any, errors: Any
    ) -> None:
        keys = [prefix + name for name in ("weight", "ids")[: 1 + self._grows]]
        unexpected += [key for key in state if key.startswith(prefix) and key not in keys]
        if absent := [key for key in keys if key not in state]:
            missing += absent
            return
        table, shape = self._on_host(state[keys[0]].detach()).numpy(), (self._height, self.embedding_dim)
        try:
            if self._grows:
                table = mx.nd.sparse.row_sparse_array(
                    (table, _integers("ids", state[keys[1]])), shape, mx.cpu(), self._dtype
                )
            with self.module._lock:
                self._latest = None
                self.module.set_params({_TABLE: table}, {})
            self._watch_handle()
        except mx.MXNetError as error:
            errors.append(f"cannot load {keys[0]}: {error}")


class _Lookup(torch.autograd.Function):
    """Each use remembers its own bags. The module's buffers hold only the latest, so backward must not rely on them."""

    @staticmethod
    def forward(ctx: Any, handle: torch.Tensor, table: EmbeddingBag, bags: Any) -> torch.Tensor:
        ctx.table, ctx.bags, ctx.is_train = table, bags, table.training
        return table._run(bags, is_train=table.training)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, None, None]:
        ctx.table._keep(ctx.bags, gradient, may_add_rows=ctx.is_train)
        return None, None, None


def _writes_to(handle: torch.Tensor) -> int:
    return 0 if handle.is_inference() else handle._version


@torch.utils.hooks.unserializable_hook
def _refuse_other_gradients(gradient: torch.Tensor | None) -> None:
    """A lookup gives the handle none."""
    if gradient is not None:
        raise MXNetError(
            "the loss uses a table's empty parameter, as a penalty does, but that does not reach its rows: "
            "give the table's optimizer a `wd`, and skip empty parameters"
        )


def _stored_dtype(dtype: torch.dtype) -> str:
    """Rows of 16 bits would lose small steps, so only the output is rounded to those."""
    return "float64" if dtype == torch.float64 else "float32"


def _integers(name: str, tensor: Any) -> np.ndarray:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise MXNetTypeError(f"{name} must be a tensor of int32 or int64, not {getattr(tensor, 'dtype', type(tensor))}")
    return tensor.cpu().numpy().astype(np.int64, copy=False)
