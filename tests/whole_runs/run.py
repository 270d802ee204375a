"""Trains a Module and the reference side by side, and compares them after every call that shows something.

Every step of the reference starts from the module's own float32 weights, so errors do not build up, and the *change*
of a weight is held to its last places. Each call is printed, which pytest shows for a run that fails.
"""

import os
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse
import scipy.special

import symrt as mx
from tests.whole_runs.models import pick
from tests.whole_runs.optimizers import Learner
from tests.whole_runs.reference import Evaluation, Gradient


def seeds(usual):
    """SYMRT_SEEDS=1000 runs that many seeds, and SYMRT_SEEDS=500:600 that range."""
    return range(*map(int, os.environ.get("SYMRT_SEEDS", str(usual)).split(":")))


@dataclass
class Plan:
    optimizer: str
    settings: dict  # the optimizer's arguments
    sizes: list  # of the batches. The module is bound for the first.
    loss: str = "head"  # an output layer, or "head" for random head gradients
    schedule: tuple | None = None
    grad_req: str = "write"
    accumulate: int = 1
    clip_global_norm: float | None = None
    by_name: bool = False  # whether the module makes the optimizer, and chooses rescale_grad
    habits: list = field(default_factory=list)  # the methods of Run to call in about half the steps
    steps: int = 5


# What a program may do besides forward, backward and update, by when it may do so.
BEFORE_FORWARD = ["change_setting", "zero_grad"]
AFTER_BACKWARD = ["backward"]
BEFORE_UPDATE = ["read_grads", "scale_grad", "forward_other", "train_other", "overwrite_batch", "set_params"]
AFTER_UPDATE = ["update", "read_grads_late"]
HABITS = BEFORE_FORWARD + AFTER_BACKWARD + BEFORE_UPDATE + AFTER_UPDATE


def assert_within(actual, expected, tolerance, what):
    assert np.isfinite(tolerance).all(), f"the reference for {what} overflowed"
    assert actual.shape == expected.shape, what
    wrong = ~(abs(actual - expected) <= tolerance)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{what} is wrong in {wrong.sum()} of {wrong.size} places. "
            f"At {at} it is {actual[at]:.8g}, and should be {expected[at]:.8g} within {tolerance[at]:.2g}"
        )


def as_array(value):
    return mx.nd.sparse.csr_matrix(value) if scipy.sparse.issparse(value) else mx.nd.array(value, dtype=value.dtype)


class Run:
    def __init__(self, model, plan, rng, ctx=None):
        print(plan)
        self.model, self.plan, self.rng = model, plan, rng
        self.settings = {"rescale_grad": 1 / (plan.sizes[0] * plan.accumulate), **plan.settings}
        self.lr_mult = {name: model.lr_mult[name] or 1 for name in model.parameters}
        self.wd_mult = {name: float(not name.endswith(("bias", "beta"))) for name in model.parameters}
        self.grads, self.collected, self.steps_taken, self.held_grads = {}, [], 0, None
        self._bind(ctx)
        self.set_params()
        self._init_optimizer()
        self.learners = {name: Learner(plan.optimizer, weight.shape) for name, weight in self.weights.items()}

    def _bind(self, ctx):
        net, has_label = self.model.score.symbol, self.plan.loss != "head"
        if has_label:
            net = getattr(mx.sym, self.plan.loss)(net, mx.sym.Variable("label"))
        self.module = mx.mod.Module(net, list(self.model.inputs), ["label"] * has_label, context=ctx)
        data, label = self._draw_batch(self.plan.sizes[0])
        shapes = [mx.io.DataDesc(name, value.shape, value.dtype) for name, value in data.items()]
        self.module.bind(shapes, [("label", label.shape)] * has_label, grad_req=self.plan.grad_req, fallback="allow")

    def _init_optimizer(self):
        plan, arguments = self.plan, dict(self.plan.settings)
        if plan.schedule:
            kind, options, _ = plan.schedule
            arguments["lr_scheduler"] = getattr(mx.lr_scheduler, kind)(base_lr=arguments["learning_rate"], **options)
        steps = {"accumulate": plan.accumulate, "clip_global_norm": plan.clip_global_norm}
        if plan.by_name:
            self.module.init_optimizer(optimizer=plan.optimizer, optimizer_params=arguments, **steps)
            return
        names = [name for name in self.module.symbol.list_arguments() if name in self.weights]
        known = {"sym": self.module.symbol, "param_idx2name": dict(enumerate(names))}
        self.optimizer = mx.optimizer.create(plan.optimizer, **self.settings | arguments | known)
        self.module.init_optimizer(optimizer=self.optimizer, **steps)

    def _draw_batch(self, rows):
        """The labels lean to one side, so that the shares of a hot id add up."""
        data = {name: draw(self.rng, rows) for name, draw in self.model.inputs.items()}
        shape = rows, self.model.score.width
        if self.plan.loss == "SoftmaxOutput":
            label = self.rng.integers(shape[1], size=rows) * (self.rng.random(rows) < 0.5)
        elif self.plan.loss == "LogisticRegressionOutput":
            label = self.rng.random(shape) < 0.1
        else:
            label = self.rng.normal(0.5, 1, shape)
        return data, label.astype(np.float32)

    def _loss(self, score, label):
        """The output, the gradient of `score`, and the sizes of that gradient's terms."""
        if self.plan.loss == "head":
            return score, label, abs(label)
        if self.plan.loss == "SoftmaxOutput":
            output, target = scipy.special.softmax(score, axis=1), np.eye(score.shape[1])[label.astype(int)]
            return output, output - target, output + target
        output = scipy.special.expit(score) if self.plan.loss == "LogisticRegressionOutput" else score
        return output, (output - label) / score.shape[1], (abs(output) + abs(label) + 0.1) / score.shape[1]

    def train(self):
        for number in range(self.plan.steps * self.plan.accumulate):
            self._maybe(BEFORE_FORWARD)
            self.forward(self.plan.sizes[0] if number == 0 else None)
            self.backward()
            self._maybe(AFTER_BACKWARD)
            self._maybe(self.rng.permutation(BEFORE_UPDATE))
            self.update()
            self._maybe(AFTER_UPDATE)

    def _maybe(self, habits):
        for habit in habits:
            if habit in self.plan.habits and self.rng.random() < 0.5:
                getattr(self, habit)()

    def forward(self, rows=None, is_train=True):
        data, label = self._draw_batch(rows or pick(self.rng, self.plan.sizes))
        print(f"forward: {len(label)} rows, is_train={is_train}")
        self.label = as_array(label)
        self.batch = mx.io.DataBatch(list(map(as_array, data.values())), [self.label] * (self.plan.loss != "head"))
        self.module.forward(self.batch, is_train=is_train)
        values = {name: value.astype(np.float64) for name, value in data.items()}
        self.evaluation = Evaluation(self.model.score, values | self.weights)
        output, *self.head = self._loss(self.evaluation.output, label.astype(np.float64))
        tolerance = 2e-5 * (abs(output) + max(abs(output).max(), 1))
        assert_within(self.module.get_outputs()[0].asnumpy(), output, tolerance, "the output")

    def backward(self):
        print("backward")
        self.module.backward([self.label] if self.plan.loss == "head" else None)
        found = self.evaluation.gradients(*self.head)
        adds = self.plan.grad_req == "add" and self.grads
        self.grads = {name: self.grads[name] + found[name] if adds else found[name] for name in self.weights}

    def update(self):
        print("update")
        self._assert_weights_unchanged()
        self.module.update()
        self.collected.append(dict(self.grads))
        if len(self.collected) < self.plan.accumulate:
            self._assert_weights_unchanged()
            return
        first, *others = self.collected
        totals = self._clipped({name: sum((other[name] for other in others), first[name]) for name in first})
        self.collected, self.steps_taken = [], self.steps_taken + 1
        before, self.weights = self.weights, self._module_weights()
        for name, weight in before.items():
            is_lazy = name in self.model.row_sparse if self.plan.optimizer == "ftrl" else self.settings["lazy_update"]
            lr, wd = self._rates(name)
            change, tolerance = self.learners[name].step(self.settings, weight, totals[name], lr, wd, is_lazy)
            assert_within(self.weights[name] - weight, change, tolerance, f"the change of {name}")

    def _rates(self, name):
        rate = self.settings["learning_rate"] * (self.plan.schedule[2](self.steps_taken) if self.plan.schedule else 1)
        return rate * self.lr_mult[name], self.settings["wd"] * self.wd_mult[name]

    def _clipped(self, grads):
        if self.plan.clip_global_norm is None:
            return grads
        norm = np.sqrt(sum((gradient.value**2).sum() for gradient in grads.values()))
        most = self.plan.clip_global_norm / self.settings["rescale_grad"]
        if norm <= most:
            return grads
        doubt = sum((abs(gradient.value) * gradient.error).sum() for gradient in grads.values()) / norm**2
        return {
            name: Gradient(g.value, g.error + abs(g.value) * doubt, g.rows) * (most / norm) for name, g in grads.items()
        }

    def _module_weights(self):
        return {name: array.asnumpy().astype(np.float64) for name, array in self.module.get_params()[0].items()}

    def _assert_weights_unchanged(self):
        for name, weight in self._module_weights().items():
            assert np.array_equal(weight, self.weights[name]), f"{name} changed, though no step was due"

    def read_grads(self):
        """Through new arrays or through those of an earlier call, which are the same."""
        print("read_grads")
        if self.held_grads is None or self.rng.random() < 0.5:
            self.held_grads = self.module.get_grads()
        assert self.held_grads.keys() == self.grads.keys()
        for name, expected in self.grads.items():
            actual = self.held_grads[name]
            assert actual.stype == ("default" if expected.rows is None else "row_sparse"), name
            if expected.rows is not None:
                assert actual.indices.asnumpy().tolist() == np.flatnonzero(expected.rows).tolist(), name
            assert_within(actual.asnumpy(), expected.value, expected.error, f"the gradient of {name}")

    def read_grads_late(self):
        """A gradient is still that of the weights before the step. Whether clipping shows in it is left open."""
        if self.plan.clip_global_norm is None:
            self.read_grads()

    def scale_grad(self):
        name = pick(self.rng, list(self.grads))
        print(f"scale_grad: {name}")
        gradient = self.module.get_grads()[name]
        gradient *= -0.5
        self.grads[name] *= -0.5

    def zero_grad(self):
        print("zero_grad")
        self.module.zero_grad()
        self.grads = {name: gradient.cleared() for name, gradient in self.grads.items()}

    def forward_other(self):
        self.forward(is_train=bool(self.rng.integers(2)))

    def train_other(self):
        self.forward()
        self.backward()

    def overwrite_batch(self):
        """As an iterator does that reuses its arrays."""
        print("overwrite_batch")
        data, label = self._draw_batch(self.label.shape[0])
        for value, array in zip([*data.values(), label], [*self.batch.data, self.label]):
            as_array(value).copyto(array)

    def set_params(self):
        print("set_params")
        values = {name: draw(self.rng) for name, draw in self.model.parameters.items()}
        self.module.set_params({name: as_array(value) for name, value in values.items()}, {})
        self.weights = {name: value.astype(np.float64) for name, value in values.items()}
        if self.steps_taken:
            for name, weight in self.weights.items():
                self.learners[name].go_on_from(self.settings, weight, *self._rates(name))

    def change_setting(self):
        settings, name = self.settings, pick(self.rng, list(self.weights))
        changes = {
            "wd": 0 if settings["wd"] else 0.05,
            "rescale_grad": settings["rescale_grad"] * 0.7,
            "lr_mult": self.lr_mult | {name: 1.5},
            "wd_mult": self.wd_mult | {name: 2.0},
        }
        changes |= {} if self.plan.schedule else {"learning_rate": settings["learning_rate"] * 0.6}
        changes |= {key: settings[key] * 0.9 for key in ("momentum", "beta1", "gamma1", "rho") if key in settings}
        changes |= {"lazy_update": not settings["lazy_update"]} if "lazy_update" in settings else {}
        if "clip_gradient" in settings:
            changes["clip_gradient"] = None if settings["clip_gradient"] else 0.02
        key, value = pick(self.rng, list(changes.items()))
        print(f"change_setting: {key} = {value}")
        if key.endswith("_mult"):
            setattr(self, key, value)
        else:
            settings[key] = value
        if key in ("learning_rate", "lr_mult", "wd_mult"):
            getattr(self.optimizer, f"set_{key}")(value)
        else:
            setattr(self.optimizer, key, value)
