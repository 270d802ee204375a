"""Update rules. A reference takes the weight, the gradient and the states, and returns the new weight and states."""

import numpy as np

from tests.operators.record import N, Sample, positive, real, record

ANY, POSITIVE, SMALL = real(N, 3), positive(N, 3), real(N, 3, low=-0.5, high=0.5)
SHARED = {"lr": 0.1, "wd": 0.2, "rescale_grad": 0.5, "clip_gradient": 0.6}


def clipped(g, rescale_grad=1, clip_gradient=np.inf, decay=0):
    return np.clip(g * rescale_grad + decay, -clip_gradient, clip_gradient)


def sgd(w, g, lr, wd=0, **scaling):
    return [w - lr * (clipped(g, **scaling) + wd * w)]


def sgd_mom(w, g, velocity, lr, momentum=0, wd=0, **scaling):
    velocity = momentum * velocity - lr * (clipped(g, **scaling) + wd * w)
    return [w + velocity, velocity]


def nag_mom(w, g, velocity, lr, momentum=0, wd=0, **scaling):
    step = lr * (clipped(g, **scaling) + wd * w)
    velocity = momentum * velocity - step
    return [w + momentum * velocity - step, velocity]


def adam(w, g, mean, var, lr, beta1=0.9, beta2=0.999, epsilon=1e-8, wd=0, **scaling):
    g = clipped(g, **scaling, decay=wd * w)
    mean, var = beta1 * mean + (1 - beta1) * g, beta2 * var + (1 - beta2) * g**2
    return [w - lr * mean / (np.sqrt(var) + epsilon), mean, var]


def ftrl(w, g, z, n, lr, lamda1=0.01, beta=1, wd=0, **scaling):
    g = clipped(g, **scaling)
    z, n = z + g - (np.sqrt(n + g**2) - np.sqrt(n)) * w / lr, n + g**2
    return [(np.sign(z) * lamda1 - z) / ((beta + np.sqrt(n)) / lr + wd) * (abs(z) > lamda1), z, n]


def adagrad(w, g, history, lr, epsilon=1e-7, wd=0, **scaling):
    g = clipped(g, **scaling)
    return [w - lr * (g / np.sqrt(history + g**2 + epsilon) + wd * w), history + g**2]


def rmsprop(w, g, n, lr, gamma1=0.95, epsilon=1e-8, wd=0, clip_weights=np.inf, **scaling):
    g = clipped(g, **scaling, decay=wd * w)
    n = gamma1 * n + (1 - gamma1) * g**2
    return [np.clip(w - lr * g / np.sqrt(n + epsilon), -clip_weights, clip_weights), n]


def centred_rmsprop(w, g, n, mean, delta, lr, gamma1=0.95, gamma2=0.9, epsilon=1e-8, wd=0, **scaling):
    limit = scaling.pop("clip_weights", np.inf)
    g = clipped(g, **scaling, decay=wd * w)
    n, mean = gamma1 * n + (1 - gamma1) * g**2, gamma1 * mean + (1 - gamma1) * g
    delta = gamma2 * delta - lr * g / np.sqrt(n - mean**2 + epsilon)
    return [np.clip(w + delta, -limit, limit), n, mean, delta]


for name, reference, states, attrs in [
    ("sgd_update", sgd, [], SHARED),
    ("sgd_mom_update", sgd_mom, [ANY], SHARED | {"momentum": 0.9}),
    ("nag_mom_update", nag_mom, [ANY], SHARED | {"momentum": 0.9}),
    ("adam_update", adam, [ANY, POSITIVE], SHARED | {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.01}),
    ("ftrl_update", ftrl, [ANY, POSITIVE], SHARED | {"lamda1": 0.5, "beta": 2}),
    ("_sparse_adagrad_update", adagrad, [POSITIVE], {"lr": 0.1, "epsilon": 0.1, "clip_gradient": 1}),
    ("rmsprop_update", rmsprop, [POSITIVE], SHARED | {"gamma1": 0.5, "epsilon": 0.01, "clip_weights": 1}),
    ("rmspropalex_update", centred_rmsprop, [POSITIVE, SMALL, ANY], SHARED | {"gamma1": 0.5, "gamma2": 0.25}),
]:
    record(name, reference, Sample(ANY, ANY, *states, lr=0.1), Sample(ANY, ANY, *states, **attrs), updates=True)
