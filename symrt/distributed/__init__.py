"""Training on the ranks of an MPI job. The layers below reach it only through the interface of `KVStore`."""

from symrt.distributed.store import DistributedKVStore
from symrt.kvstore.local import KINDS

KINDS.update(dict.fromkeys(("dist_sync", "dist_device_sync", "dist_sync_device", "dist"), DistributedKVStore))
