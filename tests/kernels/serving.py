"""What test_first_requests.py runs, each in a process of its own. Each prints a line of JSON."""

import json
import os
import shutil
import signal
import sys

import numpy as np

import symrt as mx
from symrt.ops.cpu import cache, waiting, workers

if cache.CAN_CLAIM:
    import fcntl

HEIGHT = 5000
TABLE = np.random.default_rng(0).normal(size=(HEIGHT, 4)).astype("f")


def network():
    rows = mx.sym.take(mx.sym.Variable("table", shape=TABLE.shape), mx.sym.Variable("data"))
    return mx.sym.tanh(mx.sym.sum(rows, axis=1))


def predictor():
    module = mx.mod.Module(network(), label_names=None)
    module.bind([("data", (1, 3))], for_training=False)
    module.set_params({"table": TABLE}, {})
    return module


def runs_on_kernels(module, rows=5):
    ids = np.random.default_rng(rows).integers(HEIGHT, size=(rows, 3))
    np.testing.assert_allclose(module.predict(ids.astype("f")).asnumpy(), np.tanh(TABLE[ids].sum(1)), atol=1e-6)
    return not any("reference" in row.kernel for row in module.explain().rows)


def outlive_workers(folder=None):
    for path in (folder or cache.cache_folder()).glob(".seat*"):
        with open(path, "ab") as seat:
            fcntl.flock(seat, fcntl.LOCK_EX)


def has_children():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def hold_workers():
    """Before they read their orders, until what this returns is called or this process ends."""
    gate = os.open(path := os.path.abspath("gate"), os.O_CREAT | os.O_WRONLY)
    fcntl.flock(gate, fcntl.LOCK_EX)
    wait = f"import fcntl; fcntl.flock(open({path!r}), fcntl.LOCK_SH)"
    workers._PROGRAM = workers._PROGRAM.replace("work(starter)", f"{wait}; work(starter)")
    return lambda: os.close(gate)


def change_over():
    """With the seat taken, as by another process's worker, and then with it free."""
    cache.make_folder()
    waiting._BETWEEN_ORDERS, release = -1, hold_workers()
    with open(cache.cache_folder() / ".seat0", "wb") as seat:
        assert cache.try_to_lock(seat)
        module = predictor()
        found = [runs_on_kernels(module), bool(workers._books)]
    found += [runs_on_kernels(module), bool(workers._books), has_children()]
    if not (child := os.fork()):
        runs_on_kernels(module)
        os._exit("numba" in sys.modules or bool(workers._books))
    ended = os.wait()
    found.append(any(path.stat().st_size for path in cache.cache_folder().rglob("*")))
    release()
    outlive_workers()
    assert ended == (child, 0)
    return [*found, runs_on_kernels(module)]


def killed_worker():
    program = workers._PROGRAM
    waiting._BETWEEN_ORDERS = -1
    workers._PROGRAM = program.replace(
        "work(starter)", "sys.modules['symrt.ops.cpu.cache'].build = lambda *_: os.kill(os.getpid(), 9); work(starter)"
    )
    module = predictor()
    outlive_workers()
    workers._PROGRAM = program
    found = [runs_on_kernels(module)]
    outlive_workers()
    return [*found, runs_on_kernels(module)]


def deleted_cache():
    release = hold_workers()
    predictor()
    with open(cache.cache_folder() / ".seat0", "ab") as seat:
        shutil.rmtree(cache.cache_folder())
        release()
        fcntl.flock(seat, fcntl.LOCK_EX)
    return [cache.cache_folder().exists()]


def without_workers():
    """Nothing ever arrives, so kernels are used only by waiting for them."""
    waiting._BETWEEN_ORDERS = -1
    module = predictor()
    found = [runs_on_kernels(module), "numba" in sys.modules]
    waiting._TO_START, waiting._FOR_EACH = 0.01, 0
    return found + [any(runs_on_kernels(module) for _ in range(1000))]


def broken_workers():
    """With no exit status to tell by."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    workers._PROGRAM = "raise SystemExit(1)"
    return without_workers()


def embedded():
    sys.executable = "/usr/sbin/server"
    return without_workers()


def reasons_to_wait():
    """The seat is never free, and kernels are only noted."""
    waiting.order = workers.order = lambda *_, **__: True
    module, found = predictor(), []
    (replica,) = module._state.group.replicas

    def waits(rows):
        replica.resize(replica.graph.heads, [(rows, 3)])
        linker = replica.program._linker
        return linker.current() is linker.latest

    found += [runs_on_kernels(module), waits(1000)]
    waiting._TO_START, waiting._FOR_EACH = 0.01, 0
    found += [waits(1000), waits(10**6)]
    module = predictor()
    (replica,) = module._state.group.replicas
    found += [waits(1)]
    mx.mod.Module(mx.sym.MakeLoss(network()), label_names=None).bind([("data", (1, 3))])
    return [*found, waits(1)]


def saved_models():
    """After `symrt compile`."""
    from symrt.models import load

    mx.base.wait_for_kernels()
    cache.build = lambda recipe, symbol: sys.exit(f"compiled {symbol}")
    for rows in (1, 3, 700, 5000):
        load("table.model").predict_proba({"site": ["shop"] * rows, "price": np.ones(rows), "id": np.arange(rows)})
        shop = load("shop.model")
        shop.recommend(list(shop.users_[:1]) * rows)
        history = load("history.model")
        history.recommend_for([list(history.items_[:2])] * rows)
        module = mx.mod.Module.load("net", 1, label_names=None)
        module.bind([("data", (1, 3))], for_training=False)
        assert runs_on_kernels(module, rows)
    load("table.model").predict_proba("rows.csv")
    return []


if __name__ == "__main__":
    print(json.dumps([*globals()[sys.argv[1]](), "numba" in sys.modules]))
