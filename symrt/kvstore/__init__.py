"""Key-value stores, which sum gradients over contexts or processes and apply an optimizer: the names of `mx.kv`."""

from symrt.kvstore import job as _job
from symrt.kvstore.distributed import DistributedKVStore as _DistributedKVStore
from symrt.kvstore.local import KVStore
from symrt.storage.errors import MXNetTypeError, MXNetValueError

__all__ = ["KVStore", "create"]

_LOCAL = ("local", "device", "nccl", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")
_DISTRIBUTED = ("dist_sync", "dist_device_sync", "dist_sync_device", "dist")


def create(name: str = "local") -> KVStore:
    """A store for one process ('local' and 'device' are the same), or for the ranks of an MPI job ('dist_sync')."""
    if not isinstance(name, str):
        raise MXNetTypeError(f"the kind of a kvstore is a string, not {type(name).__name__}")
    kind = name.lower()
    if kind in _LOCAL:
        return KVStore(kind)
    if kind in _DISTRIBUTED:
        job = _job.start()
        return _DistributedKVStore(kind, job) if job.ranks.size > 1 else KVStore(kind)
    reason = "is out of symrt's scope" if "async" in kind else "is unknown"
    raise MXNetValueError(f"the kvstore {name!r} {reason}; use 'local', 'device' or 'dist_sync'")
