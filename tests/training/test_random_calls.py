"""Random sequences of a Module's public calls, from two threads, beside a plain float64 model."""

import copy
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symrt as mx

HEIGHT = 12
NAMES = {"data_names": ["ids"], "label_names": ["y"]}
SEEDS = range(int(os.environ.get("SYMRT_SEEDS", "6")))


def network():
    rows = mx.sym.Embedding(mx.sym.var("ids"), input_dim=HEIGHT, output_dim=1, sparse_grad=True, name="e")
    score = mx.sym.broadcast_add(mx.sym.sum(rows, axis=(1, 2)), mx.sym.var("b_bias", shape=(1,)))
    return mx.sym.LinearRegressionOutput(score, mx.sym.var("y"))


def draw_batch(rng):
    size, length = rng.integers(1, 7), rng.integers(1, 4)
    return rng.integers(HEIGHT, size=(size, length)).astype("f"), rng.normal(size=size).astype("f")


class Plain:
    """Lazy Adam on the same model. The last of the `weights` is the bias."""

    def __init__(self, weights, accumulate):
        self.weights, self.accumulate, self.rate = weights, accumulate, 0.05
        self.mean, self.square, self.total = np.zeros((3, HEIGHT + 1))
        self.used, self.collected, self.steps = set(), 0, 0

    def params(self):
        return {"e_weight": self.weights[:-1, None].astype("f"), "b_bias": self.weights[-1:].astype("f")}

    def predict(self, ids):
        return self.weights[ids.astype(int)].sum(axis=1) + self.weights[-1]

    def gradient(self, ids, y):
        gradient, rows = np.zeros(HEIGHT + 1), np.c_[ids.astype(int), np.full(len(y), HEIGHT)]
        np.add.at(gradient, rows, (self.predict(ids) - y)[:, None])
        return gradient, set(rows.ravel())

    def update(self, gradient, rows):
        self.total, self.used, self.collected = self.total + gradient, self.used | rows, self.collected + 1
        if self.collected == self.accumulate:
            self.flush()

    def flush(self):
        if not self.collected:
            return
        rows, self.steps = list(self.used), self.steps + 1
        self.mean[rows] += 0.1 * (self.total[rows] - self.mean[rows])
        self.square[rows] += 0.001 * (self.total[rows] ** 2 - self.square[rows])
        rate = self.rate * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        self.weights[rows] -= rate * self.mean[rows] / (np.sqrt(self.square[rows]) + 0.01)
        self.total, self.used, self.collected = np.zeros(HEIGHT + 1), set(), 0


def start_optimizer(module, plain):
    settings = {"learning_rate": plain.rate, "rescale_grad": 1, "epsilon": 0.01}
    module.init_optimizer(optimizer="adam", optimizer_params=settings, accumulate=plain.accumulate)


def started(rng):
    plain, module = Plain(rng.normal(size=HEIGHT + 1), int(rng.integers(1, 4))), mx.mod.Module(network(), **NAMES)
    module.bind([("ids", (4, 2))], [("y", (4,))])
    module.set_params(plain.params(), {})
    start_optimizer(module, plain)
    return module, plain


def weights_of(module):
    params = module.get_params()[0]
    return np.append(params["e_weight"].asnumpy(), params["b_bias"].asnumpy())


def assert_near(got, want):
    np.testing.assert_allclose(got.asnumpy() if isinstance(got, mx.nd.NDArray) else got, want, atol=2e-4)


def step(module, plain, ids, y):
    module.forward_backward(mx.io.DataBatch([ids], [y]))
    module.update()
    plain.update(*plain.gradient(ids, y))


def duplicate(module, plain, rng, prefix):
    match rng.integers(3):
        case 0:
            return copy.deepcopy(module)
        case 1:
            return pickle.loads(pickle.dumps(module))
    module.save_checkpoint(prefix, 0, save_optimizer_states=True)
    twin = mx.mod.Module.load(prefix, 0, load_optimizer_states=True, **NAMES)
    twin.bind([("ids", (2, 1))], [("y", (2,))])
    start_optimizer(twin, plain)
    return twin


def harmless_call(module, plain, rng, prefix):
    """One that may come at any point of another thread's step."""
    ids, y = draw_batch(rng)
    match rng.integers(4):
        case 0:
            assert_near(module.predict(ids), plain.predict(ids))
        case 1:
            score = module.score(mx.io.NDArrayIter({"ids": ids}, {"y": y}, min(len(y), 2)), "mse")[0][1]
            assert score == pytest.approx(np.mean((plain.predict(ids) - y) ** 2), abs=1e-3)
        case 2:
            assert_near(weights_of(module), plain.weights)
        case 3:
            twin, plain_twin = duplicate(module, plain, rng, prefix), copy.deepcopy(plain)
            for _ in range(plain.accumulate):
                step(twin, plain_twin, ids, y)
            assert_near(weights_of(twin), plain_twin.weights)


def calls_of_a_step(module, plain, rng):
    """Another thread's calls come in wherever this yields."""
    ids, y = draw_batch(rng)
    outputs, gradient = plain.predict(ids), plain.gradient(ids, y)
    if rng.integers(2):
        yield module.forward_backward(mx.io.DataBatch([ids], [y]))
    else:
        yield module.forward(mx.io.DataBatch([ids], [y]))
        yield module.backward()
    yield assert_near(module.get_outputs()[0], outputs)
    ids, y = draw_batch(rng)
    match rng.integers(6):
        case 0:
            yield module.bind([("ids", ids.shape)], [("y", y.shape)], force_rebind=True)
        case 1:
            yield module.reshape([("ids", ids.shape)], [("y", y.shape)])
        case 2:
            yield assert_near(module.get_grads()["e_weight"].asnumpy().ravel(), gradient[0][:-1])
        case 3:
            twin, plain_twin = copy.deepcopy(module), copy.deepcopy(plain)
            twin.update()
            plain_twin.update(*gradient)
            yield assert_near(weights_of(twin), plain_twin.weights)
    module.update()
    plain.update(*gradient)
    yield
    match rng.integers(6):
        case 0:
            plain.weights = rng.normal(size=HEIGHT + 1)
            module.set_params(plain.params(), {})
        case 1:
            plain.flush()
            plain.rate = rng.uniform(0.01, 0.1)
            module.init_optimizer(optimizer_params={"learning_rate": plain.rate})
        case 2:
            module.fit([mx.io.DataBatch([ids], [y])], eval_metric=None, num_epoch=1)
            plain.update(*plain.gradient(ids, y))
            plain.flush()


@pytest.mark.parametrize("seed", SEEDS)
def test_two_threads_in_a_seeded_order(seed, tmp_path):
    module, plain = started(rng := np.random.default_rng(seed))
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for _ in range(12):
            trainer, other = (first, second) if rng.integers(2) else (second, first)
            calls = calls_of_a_step(module, plain, rng)
            while trainer.submit(next, calls, "ended").result() != "ended":
                if rng.integers(2):
                    other.submit(harmless_call, module, plain, rng, tmp_path / "run").result()
    assert_near(weights_of(module), plain.weights)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_what_a_free_running_thread_sees_is_the_model_after_some_step(seed, tmp_path):
    module, plain = started(rng := np.random.default_rng(seed))
    history, batches, seen, done = [copy.deepcopy(plain)], [], [], threading.Event()

    def train(rng):
        while not done.is_set():
            batches.append(draw_batch(rng))
            step(module, plain, *batches[-1])
            history.append(copy.deepcopy(plain))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train, np.random.default_rng([seed, 1]))
        try:
            for _ in range(12):
                ids = draw_batch(rng)[0]
                seen.append((ids, module.predict(ids).asnumpy(), duplicate(module, plain, rng, tmp_path / "run")))
        finally:
            done.set()
            sys.setswitchinterval(interval)
        training.result()

    assert_near(weights_of(module), plain.weights)
    for ids, predicted, twin in seen:
        assert any(np.allclose(predicted, past.predict(ids), atol=2e-4) for past in history)
        counts = twin._optimizer.num_update, twin._parameters._unapplied().get("collected", 0)
        past = copy.deepcopy(next(past for past in history if (past.steps, past.collected) == counts))
        for _ in range(plain.accumulate):
            step(twin, past, *batches[0])
        assert_near(weights_of(twin), past.weights)
