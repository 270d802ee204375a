"""Scenarios in which a rank fails or ends early."""

import os
import signal
import sys
from unittest import mock

import symrt as mx
from symrt.distributed import saving
from symrt.training.checkpoints import shard_files
from tests.mpi import scenarios
from tests.mpi.models import new_module, values, wide_deep


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def train(kv, folder, in_second_epoch=None, in_second_save=None):
    """Every epoch is saved over the same checkpoint. The last rank makes the trouble."""
    module, is_culprit = new_module(wide_deep()), kv.rank == kv.num_workers - 1

    def after_batch(param):
        if is_culprit and in_second_epoch and (param.epoch, param.nbatch) == (1, 1):
            in_second_epoch()

    def after_epoch(epoch, *_):
        if epoch == 1 and in_second_save:
            in_second_save(is_culprit).start()
        module.save_checkpoint(folder / "latest", 0, save_optimizer_states=True)

    scenarios.fit_epochs(kv, "wide_deep", 0, 3, module, batch_end_callback=after_batch, epoch_end_callback=after_epoch)


def raises(kv, folder):
    train(kv, folder, lambda: 1 / 0)


def exits(kv, folder):
    train(kv, folder, lambda: sys.exit(3))


def killed_in_training(kv, folder):
    train(kv, folder, die)


def killed_writing_its_shard(kv, folder):
    def write_half(stream, *_):
        stream.write(b"PK" * 100)
        stream.flush()
        die()

    train(kv, folder, None, lambda is_culprit: _patch(is_culprit, saving, "write_shard", write_half))


def killed_before_the_commit(kv, folder):
    def replace(source, target, really=os.replace):
        (die if target.endswith("manifest.json") else really)(source, target)

    train(kv, folder, None, lambda _: _patch(True, os, "replace", replace))


def killed_after_the_commit(kv, folder):
    train(kv, folder, None, lambda _: _patch(True, shard_files, "_remove_files", lambda *_, **__: die()))


def _patch(really, owner, name, replacement):
    return mock.patch.object(owner, name, replacement if really else getattr(owner, name))


def resume_all(kv, folder):
    """Finish each run that was cut short in a neighbouring folder, and save over its checkpoint."""
    found = {}
    for prefix in sorted(path.parent / "latest" for path in folder.parent.glob("*/latest-0000.shards")):
        module = scenarios.load(prefix, 0, "wide_deep")
        done = module._state.waiting.states["num_update"] // 3
        found[prefix.parent.name] = done, values(scenarios.fit_epochs(kv, "wide_deep", done, 3, module))
        module.save_checkpoint(prefix, 0)
    return found


def full_disk(kv, folder):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    module = scenarios.fit_epochs(kv, "wide_deep", 0, 1)
    module.save_checkpoint(folder / "full", 0)
    before = sorted(os.listdir(folder / "full-0000.shards"))
    with _patch(kv.rank == 1, saving, "write_shard", refuse):
        message = scenarios.message_of(module.save_checkpoint, folder / "full", 0)
    kv.barrier()
    return message, before, sorted(os.listdir(folder / "full-0000.shards"))


def outlives_the_others(kv, folder):
    """This must be a job's last scenario."""
    module = scenarios.fit_epochs(kv, "wide_deep", 0, 1)
    if kv.rank == 0:
        module.save_checkpoint(folder / "last", 0, save_optimizer_states=True)
        return values(module)


def never_meet(kv, folder):
    kv.init(0, mx.nd.ones(1)) if kv.rank else kv.barrier()
