"""What test_processes.py runs, each in a process of its own."""

import hashlib
import logging
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import symrt as mx
from benchmarks import symbolic, workloads


def digest(names=("fm_b1024", "wide_deep_b1024")):
    state = hashlib.sha256()
    for name in names:
        run = symbolic.prepare(workloads.make(name, 0.3, batches=3), "cpu")
        for number in range(5):
            run.step(number)
        state.update(run.result().tobytes())
    return state.hexdigest()


def main(scenario):
    if scenario == "train":
        print(
            digest(workloads.MODELS[2:] + workloads.OPERATORS),
            1 + [thread.name for thread in threading.enumerate()].count("symrt"),
        )
    elif scenario == "compile":
        logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)  # which Numba must not flood
        matrix, table = mx.nd.ones((200, 30)).tostype("csr"), mx.nd.ones((30, 2))
        print(mx.nd.dot(matrix, table).asnumpy().sum() / 1000, int("numba" in sys.modules))
    elif scenario == "debug":
        total = mx.nd.dot(mx.nd.ones((200, 30)).tostype("csr"), mx.nd.ones((30, 2))).asnumpy().sum()
        print(total / 1000, type(sys.modules["numba"].njit(digest)).__name__)
    elif scenario == "own_numba":
        import numba

        for width in (2, 4):  # so that each is compiled both before and after the other
            print(mx.nd.dot(mx.nd.ones((200, 30)).tostype("csr"), mx.nd.ones((30, width))).asnumpy().sum() / 1000)
            print(numba.njit(lambda n: len(str(min(int(n), 123))) + np.ones(n).sum())(width))
    else:
        print(digest())
        with ThreadPoolExecutor(3) if scenario == "threads" else multiprocessing.get_context(scenario).Pool(3) as pool:
            print(*pool.map(digest, [("fm_b1024", "wide_deep_b1024")] * 3))


if __name__ == "__main__":
    main(sys.argv[1])
