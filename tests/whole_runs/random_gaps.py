"""A random model under a random schedule, whose rows wait for up to thousands of steps, beside dense float64."""

from collections import defaultdict
from unittest import mock

import numpy as np

import symrt as mx
from symrt.ops.core.kernel import Call, bind_step
from symrt.ops.internal import backlog
from symrt.ops.internal.catch_up import NOTE_STEP
from symrt.storage.buffers import Dense
from symrt.storage.device import CPU
from symrt.storage.dtypes import INT64
from symrt.training.module.backlogs import LAGS_FROM
from tests.whole_runs.gaps import OPTIMIZERS, assert_near
from tests.whole_runs.models import KINDS, Model, pick
from tests.whole_runs.optimizers import FORMULAS
from tests.whole_runs.reference import Evaluation
from tests.whole_runs.run import as_array, assert_within


class Schedule:
    """Straight lines between random rates, some of which are 0. Their lengths grow, from one step to hundreds."""

    def __init__(self, rng):
        self.steps = np.cumsum(np.ceil(rng.random(40) * 1.25 ** np.arange(40)))
        self.rates = rng.choice([0, 0.002, 0.01, 0.02], 40)

    def __call__(self, step):
        return float(np.interp(step, self.steps, self.rates))


class RandomRun:
    """The reference takes the module's gradients, lest rounding change a step's sign, and checks its outputs.

    With `comm`, each rank has batches of its own.
    """

    def __init__(self, seed, optimizer, ctx=None, comm=None):
        rng, self.ctx, self.comm = np.random.default_rng([seed, 2]), ctx, comm
        self.is_on_gpu = ctx is not None and ctx.device_type == "gpu"
        self.model = model = Model(rng, 700, [3], used=30)
        model.finish(KINDS[seed % len(KINDS)](model))
        self.name, own = OPTIMIZERS[optimizer % len(OPTIMIZERS)]
        self.settings = own | {"rescale_grad": 0.25, "lazy_update": False, "lr_scheduler": Schedule(rng)}
        self.rng, self.own_rng = rng, np.random.default_rng([seed, 3, comm.rank if comm else 0])
        self.accumulate, self.taken = pick(rng, [1, 1, 2]), 0
        self.weights = {key: draw(rng).astype(np.float64) for key, draw in model.parameters.items()}
        self.first, self.states = dict(self.weights), {key: defaultdict(float) for key in self.weights}

    def check(self, pause):
        """Train, take `pause` steps on one batch with no gradient, and train again."""
        token = LAGS_FROM.set(0)
        try:
            with mock.patch.object(backlog, "_FEWEST_STEPS", 8192):  # so that the history spans the pause
                module = self._module()
                self._train(module, 25)
                (self._pause_in_history if pause > 100 and self.is_on_gpu else self._pause)(module, pause)
                self._train(module, 10)
                assert any(row.kernel.startswith("catch_up") for row in module.explain().rows)
        finally:
            LAGS_FROM.reset(token)
        for key, array in module.get_params()[0].items():
            assert_near(array.asnumpy(), self.weights[key], self.first[key])

    def _module(self):
        module = mx.mod.Module(self.model.score.symbol, list(self.model.inputs), None, context=self.ctx)
        data = self._draw(4)
        module.bind([mx.io.DataDesc(key, value.shape, value.dtype) for key, value in data.items()], fallback="allow")
        module.set_params({key: mx.nd.array(value, dtype="float32") for key, value in self.weights.items()}, {})
        kvstore = mx.kv.create("dist_sync") if self.comm else "local"
        module.init_optimizer(kvstore, self.name, self.settings, accumulate=self.accumulate)
        return module

    def _draw(self, rows):
        return {key: draw(self.own_rng, rows) for key, draw in self.model.inputs.items()}

    def _forward(self, module, rows, is_train):
        data = self._draw(rows)
        batch = mx.io.DataBatch(list(map(as_array, data.values())))
        module.forward(batch, is_train=is_train)
        output = Evaluation(self.model.score, {k: v.astype(np.float64) for k, v in data.items()} | self.weights).output
        tolerance = np.full(output.shape, 2e-5 * max(abs(output).max(), 1))
        assert_within(module.get_outputs()[0].asnumpy(), output, tolerance, f"the output after step {self.taken}")
        return batch, output.shape

    def _train(self, module, steps):
        for _ in range(steps):
            totals = defaultdict(float)
            for _ in range(self.accumulate):
                rows = pick(self.rng, [1, 4])
                if self.model.chance(0.2):
                    self._forward(module, rows, False)
                _, shape = self._forward(module, rows, True)
                module.backward([mx.nd.array(self.own_rng.normal(size=shape), self.ctx, "float32")])
                for key, gradient in module.get_grads(copy=True).items():
                    own = 0.25 * gradient.asnumpy().astype(np.float64)
                    totals[key] += self.comm.allreduce(own) if self.comm else own
                module.update()
            self._follow(totals)

    def _pause(self, module, steps):
        batch, shape = self._forward(module, 1, True)
        nothing = [mx.nd.zeros(shape, self.ctx)]
        zeros = {key: np.zeros_like(weight) for key, weight in self.weights.items()}
        for _ in range(steps):
            for _ in range(self.accumulate):
                module.forward(batch, is_train=True)
                module.backward(nothing)
                module.update()
            self._follow(zeros)

    def _pause_in_history(self, module, steps):
        """With only the kernel that notes a step, since whole ones are slow on the mock. All must be lagging tables."""
        optimizer, notes = module._optimizer, {}
        for index, name in optimizer.idx2name.items():
            own, settings = module._state.group.copies[name][0]._buffer.backlog, Dense(np.zeros(3), CPU)
            device = own.clock.device
            inputs = Dense(device.zeros((0,), INT64), device), *own.ledger, settings
            notes[index] = (
                own,
                settings,
                bind_step(Call(NOTE_STEP, NOTE_STEP.parse(own.attrs), None, inputs, (), device)),
            )
        for _ in range(steps):
            optimizer._update_count(list(notes))
            for index, (own, settings, note) in notes.items():
                settings.array[:2] = optimizer._rates(index)
                own.expect_step()
                with own.clock.device.current():
                    note()
            self._follow({key: np.zeros_like(weight) for key, weight in self.weights.items()})

    def _follow(self, gradients):
        self.taken += 1
        rate, decay = self.settings["lr_scheduler"](self.taken), self.settings.get("wd", 0)
        for key, weight in self.weights.items():
            rates = rate * (self.model.lr_mult[key] or 1), decay * (not key.endswith("bias"))
            formula = FORMULAS[self.name]
            self.weights[key] = formula(self.settings, weight, gradients[key], self.states[key], *rates, self.taken)
