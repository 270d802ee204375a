"""A table whose rows are read at gaps of every length, beside the dense optimizer in float64."""

import math
from collections import defaultdict

import numpy as np
import scipy.sparse

import symrt as mx
from tests.whole_runs.optimizers import FORMULAS

S = mx.sym
HEIGHT, WIDTH, USED, BATCH = 80_000, 3, 200, 4
MOMENTS = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-3}
OPTIMIZERS = [
    ("adam", MOMENTS),
    ("adamw", MOMENTS | {"wd": 0.1}),
    ("adamax", {"beta1": 0.9, "beta2": 0.99}),
    ("rmsprop", {"gamma1": 0.9, "epsilon": 1e-3, "clip_weights": 0.8}),
    ("nag", {"momentum": 0.8, "wd": 0.05}),
    ("sgd", {"momentum": 0.9, "wd": 0.1}),
    ("sgd", {"wd": 0.1}),
    ("adadelta", {"rho": 0.9, "epsilon": 1e-4, "wd": 1e-3}),
    ("rowwiseadagrad", {"eps": 1e-3, "wd": 0.1}),
    ("rmsprop", {"gamma1": 0.9, "gamma2": 0.8, "epsilon": 1e-2, "centered": True}),
    ("adamw", MOMENTS | {"beta2": 0.98, "wd": 0.1}),
]


class _Rates:
    """A warm-up, then waves with jumps, and stretches of no rate at all."""

    def __call__(self, step):
        return 0.01 * min(step / 10, 1) * (1.2 + math.cos(step / 37)) * (1, 0.3, 0, 1)[step // 23 % 4]


rate_at = _Rates()


def assert_near(found, expected, first):
    """Each row is held to the way that it went, so one that is a single step behind shows."""
    way = abs(expected - first).reshape(len(first), -1).max(axis=1)
    error = abs(found - expected).reshape(len(first), -1).max(axis=1)
    worst = np.argmax(error - 1e-4 * way)
    assert error[worst] <= 1e-4 * way[worst] + 2e-6, f"row {worst} is off by {error[worst]:.2g} of {way[worst]:.2g}"


class GapRun:
    """The loss is half the squared distance of each id's row from a target. The reference has just the `used` rows."""

    def __init__(self, seed, steps=0, by_csr=None, declared=None, **settings):
        self.rng, self.steps, self.taken = np.random.default_rng(seed), steps, 0
        self.name, own = OPTIMIZERS[seed % len(OPTIMIZERS)]
        self.settings = {"rescale_grad": 1.0, "lazy_update": False} | own | settings
        self.by_csr, self.declared = seed % 4 == 2 if by_csr is None else by_csr, declared or {}
        self.used = self.rng.choice(HEIGHT, USED, replace=False)
        self.first = self.rng.normal(0, 0.5, (USED, WIDTH)).astype(np.float32).astype(np.float64)
        self.weight, self.states = self.first, defaultdict(float)
        self.longest_gap, self._latest = 0, np.zeros(USED, int)

    def symbol(self):
        table = S.var("t_weight", **{"shape": (HEIGHT, WIDTH)} | self.declared)
        rows = S.dot(S.var("x", stype="csr"), table) if self.by_csr else S.take(table, S.var("x", dtype="int64"))
        return S.Group([S.BlockGrad(rows, name="rows"), S.MakeLoss(S.square(rows - S.var("y")) / 2)])

    def bound(self, ctx=None, module=None, **options):
        module = module or mx.mod.Module(self.symbol(), ["x"], ["y"], context=ctx)
        data = ("x", (BATCH, HEIGHT)) if self.by_csr else mx.io.DataDesc("x", (BATCH,), "int64")
        module.bind([data], [("y", (BATCH, WIDTH))], **options)
        return module

    def table(self, rows):
        order = self.used.argsort()
        return mx.nd.sparse.row_sparse_array((rows[order], self.used[order]), (HEIGHT, WIDTH), dtype="float32")

    def module(self, ctx=None, kvstore="local", **options):
        module = self.bound(ctx, fallback="strict")
        module.set_params({"t_weight": self.table(self.first)}, {})
        return self.start(module, kvstore, **options)

    def start(self, module, kvstore="local", **options):
        module.init_optimizer(kvstore, self.name, self.settings | {"lr_scheduler": rate_at}, **options)
        return module

    def batch(self, places, targets=None):
        ids, count = self.used[places], len(places)
        if self.by_csr:
            ids = scipy.sparse.csr_array((np.ones(count, np.float32), ids, np.arange(count + 1)), (count, HEIGHT))
        return mx.io.DataBatch([ids], [np.zeros((count, WIDTH), np.float32) if targets is None else targets])

    def draw(self, count=BATCH):
        """A few ids are in most batches, and the last are all but never read."""
        places = np.minimum(self.rng.zipf(1.9, count) - 1, 2 * USED // 3)
        return places, self.rng.normal(1, 0.1, (count, WIDTH)).astype(np.float32)

    def follow(self, places, targets):
        """Take the reference's step."""
        self.taken += 1
        self.longest_gap = max(self.longest_gap, (self.taken - self._latest[places]).max(initial=0))
        self._latest[places], gradient = self.taken, np.zeros_like(self.weight)
        np.add.at(gradient, places, self.settings["rescale_grad"] * (self.weight[places] - targets))
        rates = rate_at(self.taken), self.settings.get("wd", 0)
        self.weight = FORMULAS[self.name](self.settings, self.weight, gradient, self.states, *rates, self.taken)

    def train(self, module, steps=None):
        for _ in range(steps or self.steps):
            places, targets = self.draw()
            module.forward_backward(self.batch(places, targets))
            module.update()
            self.follow(places, targets)
        return module

    def predicted(self, module):
        module.forward(self.batch(np.arange(USED)), is_train=False)
        return module.get_outputs()[0].asnumpy()

    def check_rows(self, rows):
        assert_near(rows, self.weight, self.first)

    def check_table(self, table):
        self.check_rows((table if isinstance(table, np.ndarray) else table.asnumpy())[self.used])

    def check(self, module):
        self.check_rows(self.predicted(module))
        self.check_table(module.get_params()[0]["t_weight"])
