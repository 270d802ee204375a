"""The optimizers' formulas in float64. They call nothing of symrt."""

import math
from collections import defaultdict

import numpy as np

# A formula takes the settings `o`, the weight, the rescaled gradient, the states by name, the rate, the decay and the
# number of the step. It changes the states, which start as 0, and returns the new weight.


def clipped(x, bound):
    return x if bound is None else np.clip(x, -bound, bound)


def blend(old, new, keep):
    return keep * old + (1 - keep) * new


def sgd(o, w, g, s, lr, wd, t):
    s["m"] = o.get("momentum", 0) * s["m"] - lr * (clipped(g, o.get("clip_gradient")) + wd * w)
    return w + s["m"]


def nag(o, w, g, s, lr, wd, t):
    descent = lr * (clipped(g, o.get("clip_gradient")) + wd * w)
    s["m"] = o["momentum"] * s["m"] - descent
    return w + o["momentum"] * s["m"] - descent


def adam(o, w, g, s, lr, wd, t):
    return adamw(o, w, g + wd * w, s, lr, 0, t)


def adamw(o, w, g, s, lr, wd, t):
    g = clipped(g, o.get("clip_gradient"))
    s["m"], s["v"] = blend(s["m"], g, o["beta1"]), blend(s["v"], g * g, o["beta2"])
    correction = math.sqrt(1 - o["beta2"] ** t) / (1 - o["beta1"] ** t)
    return w - lr * (correction * s["m"] / (np.sqrt(s["v"]) + o["epsilon"]) + wd * w)


def adamax(o, w, g, s, lr, wd, t):
    g = clipped(g + wd * w, o.get("clip_gradient"))
    s["m"], s["u"] = blend(s["m"], g, o["beta1"]), np.maximum(o["beta2"] * s["u"], abs(g))
    return w - lr / (1 - o["beta1"] ** t) * s["m"] / np.where(s["u"] == 0, 1, s["u"])


def adagrad(o, w, g, s, lr, wd, t):
    g = clipped(g, o.get("clip_gradient"))
    s["h"] = s["h"] + g * g
    return w - lr * (g / np.sqrt(s["h"] + o["eps"]) + wd * w)


def rowwiseadagrad(o, w, g, s, lr, wd, t):
    g = clipped(g, o.get("clip_gradient"))
    s["h"] = s["h"] + (g * g).mean(tuple(range(1, g.ndim)), keepdims=True)
    return w - lr * (g / np.sqrt(s["h"] + o["eps"]) + wd * w)


def adadelta(o, w, g, s, lr, wd, t):
    g = clipped(g, o.get("clip_gradient"))
    s["g"] = blend(s["g"], g * g, o["rho"])
    delta = g * np.sqrt((s["d"] + o["epsilon"]) / (s["g"] + o["epsilon"]))
    s["d"] = blend(s["d"], delta * delta, o["rho"])
    return w - delta - wd * w


def z_that_gives(o, w, n, lr, wd):
    return -w * ((o["beta"] + np.sqrt(n)) / lr + wd) - np.sign(w) * o["lamda1"]


def ftrl(o, w, g, s, lr, wd, t):
    g = clipped(g, o.get("clip_gradient"))
    s["z"] = (
        np.where(s["n"] == 0, z_that_gives(o, w, 0, lr, wd), s["z"])
        + g
        - (np.sqrt(s["n"] + g * g) - np.sqrt(s["n"])) / lr * w
    )
    s["n"] = s["n"] + g * g
    excess = np.sign(s["z"]) * np.maximum(abs(s["z"]) - o["lamda1"], 0)
    return -excess / ((o["beta"] + np.sqrt(s["n"])) / lr + wd)


def rmsprop(o, w, g, s, lr, wd, t):
    g = clipped(g + wd * w, o.get("clip_gradient"))
    s["n"] = blend(s["n"], g * g, o["gamma1"])
    if not o.get("centered"):
        return clipped(w - lr * g / np.sqrt(s["n"] + o["epsilon"]), o.get("clip_weights"))
    s["g"] = blend(s["g"], g, o["gamma1"])
    s["d"] = o["gamma2"] * s["d"] - lr * g / np.sqrt(s["n"] - s["g"] ** 2 + o["epsilon"])
    return clipped(w + s["d"], o.get("clip_weights"))


FORMULAS = {f.__name__: f for f in (sgd, nag, adam, adamw, adamax, adagrad, rowwiseadagrad, adadelta, ftrl, rmsprop)}

# Each schedule's class, its arguments, and the share of the base rate that it gives at step t.
SCHEDULES = [
    ("FactorScheduler", {"step": 2, "factor": 0.5}, lambda t: 0.5 ** ((t - 1) // 2)),
    ("MultiFactorScheduler", {"step": [1, 4], "factor": 0.3}, lambda t: 0.3 ** ((t > 1) + (t > 4))),
    ("PolyScheduler", {"max_update": 20}, lambda t: (1 - t / 20) ** 2),
    ("CosineScheduler", {"max_update": 20}, lambda t: (1 + math.cos(math.pi * t / 20)) / 2),
]

# The signs, step after step, with which a twin adds the gradient's possible error. The first twin is exact.
_TWINS = [(0,), (1,), (-1,), (1, -1), (-1, 1)]


class Learner:
    """The optimizer of one parameter.

    How far rounding in a gradient can move a step depends on the formula: near zero, Adam's step may change its sign.
    So twins follow the same run with the gradients' possible errors added, and their spread is the tolerance.
    """

    def __init__(self, name, shape):
        self.formula, self.steps, self.largest_change = FORMULAS[name], 0, np.zeros(shape)
        self.twins = [defaultdict(lambda: np.zeros(shape)) for _ in _TWINS]

    def go_on_from(self, settings, weight, lr, wd):
        for states in self.twins:
            if self.formula is ftrl:
                states["z"] = z_that_gives(settings, weight, states["n"], lr, wd)

    def step(self, settings, weight, gradient, lr, wd, is_lazy):
        """The change of `weight`, and by how much float32 may miss it."""
        self.steps += 1
        rows = gradient.rows if is_lazy and gradient.rows is not None else slice(None)
        changes = np.zeros((len(_TWINS), *weight.shape))
        for change, signs, states in zip(changes, _TWINS, self.twins):
            given = gradient.value[rows] + signs[self.steps % len(signs)] * gradient.error[rows]
            part = defaultdict(float, {key: state[rows] for key, state in states.items()})
            new = self.formula(settings, weight[rows], settings["rescale_grad"] * given, part, lr, wd, self.steps)
            change[rows] = new - weight[rows]
            for key, state in part.items():
                states[key][rows] = state
        self.largest_change = np.maximum(self.largest_change, abs(changes[0]))
        last_place = np.spacing((abs(weight) + abs(changes[0])).astype(np.float32))
        if self.formula is ftrl:  # it computes the whole weight anew, from states that have been rounded
            last_place *= 8
        tolerance = np.zeros(weight.shape)  # a row that is left alone keeps its bits
        tolerance[rows] = (2 * abs(changes - changes[0]).max(0) + 1e-5 * self.largest_change + 2 * last_place)[rows]
        return changes[0], tolerance
