"""Key-value stores, which sum gradients over contexts or processes and apply an optimizer: the names of `mx.kv`."""

from symrt.kvstore.local import KINDS as _KINDS
from symrt.kvstore.local import KVStore
from symrt.storage.errors import MXNetTypeError, MXNetValueError

__all__ = ["KVStore", "create"]


def create(name: str = "local") -> KVStore:
    """Make a key-value store.

    Parameters
    ----------
    name
        'local' or 'device', which are the same, for the contexts of one process; 'dist_sync' for the ranks of an MPI
        job.
    """
    if not isinstance(name, str):
        raise MXNetTypeError(f"the kind of a kvstore is a string, not {type(name).__name__}")
    kind = name.lower()
    if kind in _KINDS:
        return _KINDS[kind]._create(kind)
    if kind == "nccl":
        raise MXNetValueError(
            "symrt does not use NCCL: the kvstore 'device' sums the gradients of one process's GPUs by copying them, "
            "and 'dist_sync' those of an MPI job's ranks"
        )
    reason = "is out of symrt's scope" if "async" in kind else "is unknown"
    raise MXNetValueError(f"the kvstore {name!r} {reason}; use 'local', 'device' or 'dist_sync'")
