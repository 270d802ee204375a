"""A symrt table inside a PyTorch model. This needs PyTorch: pip install "symrt[torch]"."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch

import symrt as mx
from symrt.data.batch import whole_number
from symrt.storage.errors import MXNetIndexError, MXNetTypeError, MXNetValueError

__all__ = ["EmbeddingBag"]

nd: Any = mx.nd
sym: Any = mx.sym

_TABLE = "table_weight"
_GROWING_HEIGHT = 2**63 - 1
_FORGOTTEN_STEP = 1000  # backward passes in a row


class EmbeddingBag(torch.nn.Module):
    """Like `torch.nn.EmbeddingBag`, with a float32 table on the CPU that a symrt optimizer updates in `step()`.

    With `num_embeddings=None` the table grows: ids are any integers from 0 to 2**63 - 2, and training adds their rows.
    `mode` is "mean" or "sum". `optimizer` and `optimizer_params` are those of `Module.init_optimizer`, except that the
    gradient is not rescaled, since a PyTorch loss takes its own mean. Rows are drawn from `initializer`, by default a
    standard normal one, with the generator that `mx.random.seed` sets.

    The table is not among a model's `parameters()`. `backward` keeps the gradient of each use, and `step` applies their
    sum and forgets them.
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
    ) -> None:
        super().__init__()
        if mode not in ("mean", "sum"):
            raise MXNetValueError(f"mode must be 'mean' or 'sum', not {mode!r}")
        self._grows = num_embeddings is None
        self._height = _GROWING_HEIGHT if self._grows else whole_number("num_embeddings", num_embeddings)
        if padding_idx is not None and whole_number("padding_idx", padding_idx, -self._height) >= self._height:
            raise MXNetIndexError(f"padding_idx is {padding_idx}, but the table has {self._height} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, whole_number("embedding_dim", embedding_dim)
        self.mode, self.include_last_offset = mode, include_last_offset
        self.padding_idx = None if padding_idx is None else padding_idx % self._height
        self._anchor = torch.empty(0, requires_grad=True)  # Autograd visits only what has such an input.
        self._uses: list[tuple[Any, np.ndarray]] = []  # the bags and their gradient, for each use since the last step
        self._latest: Any = None  # the bags that the module last ran on in training, since the table last changed

        growth: dict[str, Any] = {"grow": True} if self._grows else {}
        table = mx.sym.Variable(_TABLE, shape=(self._height, self.embedding_dim), stype="row_sparse", **growth)
        sums = sym.dot(mx.sym.Variable("bags", stype="csr"), table)
        self.module = mx.mod.Module(sums, ["bags"], None, context=mx.cpu())
        self.module.bind([("bags", (1, self._height))], fallback="error")
        self.module.init_params(initializer or mx.init.Normal(1.0))
        settings = {"rescale_grad": 1.0} if isinstance(optimizer, str) else {}
        self.module.init_optimizer(optimizer=optimizer, optimizer_params=settings | dict(optimizer_params or {}))

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}"

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """A row for each bag: each row of a matrix of ids, or each run of a vector that starts at one of `offsets`."""
        ids, bounds = self._ids_and_bounds(input, offsets)
        weights = per_sample_weights
        if weights is not None and (self.mode != "sum" or weights.shape != input.shape):
            raise MXNetValueError("per_sample_weights need mode='sum', and the shape of the ids")
        weights = None if weights is None else weights.reshape(-1)[: len(ids)].to("cpu", torch.float32)
        if self.padding_idx is not None:
            (kept,) = np.nonzero(ids != self.padding_idx)
            ids, bounds, weights = ids[kept], kept.searchsorted(bounds), None if weights is None else weights[kept]
        sizes = np.diff(bounds)
        if weights is None:
            shares = 1 / np.maximum(sizes, 1) if self.mode == "mean" else np.ones(len(sizes))
            sums = self._sums(shares.astype(np.float32).repeat(sizes), ids, bounds)
        elif not (weights.requires_grad and torch.is_grad_enabled()):
            sums = self._sums(weights.detach().numpy(), ids, bounds)
        else:  # The weights' gradient needs each id's own row.
            rows = self._sums(np.ones(len(ids), np.float32), ids, np.arange(len(ids) + 1)) * weights[:, None]
            owners = torch.from_numpy(np.arange(len(sizes)).repeat(sizes))
            sums = rows.new_zeros(len(sizes), self.embedding_dim).index_add(0, owners, rows)
        return sums.to(input.device)

    def step(self) -> None:
        """Take one step of the optimizer with the sum of the gradients since the last, if there are any."""
        if not self._uses:
            return
        (bags, gradient), *others = self._uses
        if others:  # One update for all the uses: only plain SGD would learn the same from one for each.
            bags = nd.concat(*(bags for bags, _ in self._uses), dim=0)
            gradient = np.concatenate([gradient for _, gradient in self._uses])
        if bags is not self._latest:
            self.module.forward(mx.io.DataBatch([bags]), is_train=True)
        self.module.backward([mx.nd.from_numpy(gradient)])
        self.module.update()
        self._uses, self._latest = [], None

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients without a step. The `zero_grad` of a model or of its optimizer does not call this."""
        self._uses = []

    def requires_grad_(self, requires_grad: bool = True) -> EmbeddingBag:
        """Freeze the table, or let it learn again."""
        self._anchor.requires_grad_(requires_grad)
        return self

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
        bags = mx.nd.array(matrix, mx.cpu())
        if self._anchor.requires_grad and torch.is_grad_enabled():
            return _Lookup.apply(self._anchor, self, bags)
        return self._run(bags, is_train=False)

    def _run(self, bags: Any, is_train: bool) -> torch.Tensor:
        self._latest = None
        if not bags.shape[0]:
            return torch.zeros(0, self.embedding_dim, dtype=torch.float32)
        self.module.forward(mx.io.DataBatch([bags]), is_train=is_train)
        self._latest = bags if is_train else None
        return torch.from_numpy(self.module.get_outputs()[0].asnumpy())  # a copy, which the next use leaves alone

    def _keep(self, bags: Any, gradient: torch.Tensor) -> None:
        if len(gradient):
            self._uses.append((bags, np.array(gradient.detach().numpy(), np.float32, order="C")))
        if len(self._uses) == _FORGOTTEN_STEP:
            warnings.warn(f"{self} holds {_FORGOTTEN_STEP} gradients: it learns only in its own step()", stacklevel=2)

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
        table, shape = state[keys[0]].detach().to("cpu", torch.float32).numpy(), (self._height, self.embedding_dim)
        try:
            if self._grows:
                table = mx.nd.sparse.row_sparse_array((table, _integers("ids", state[keys[1]])), shape, mx.cpu())
            self.module.set_params({_TABLE: table}, {})
        except mx.MXNetError as error:
            errors.append(f"cannot load {keys[0]}: {error}")
        self._latest = None


class _Lookup(torch.autograd.Function):
    """Each use remembers its own bags. The module's buffers hold only the latest, so backward must not rely on them."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, table: EmbeddingBag, bags: Any) -> torch.Tensor:
        ctx.table, ctx.bags = table, bags
        return table._run(bags, is_train=table.training)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, None, None]:
        ctx.table._keep(ctx.bags, gradient)
        return None, None, None


def _integers(name: str, tensor: Any) -> np.ndarray:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise MXNetTypeError(f"{name} must be a tensor of int32 or int64, not {getattr(tensor, 'dtype', type(tensor))}")
    return tensor.cpu().numpy().astype(np.int64, copy=False)
