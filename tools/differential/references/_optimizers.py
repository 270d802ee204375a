"""The optimizers, in float64, from the references of the update operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tests.operators.record import load_records
from tools.differential.expected import whole_rows

RECORDS = load_records()
_RATES = {"adam": 0.001, "adamax": 0.002, "rmsprop": 0.001, "ftrl": 0.1}


def _adamax(
    w: Any, g: Any, mean: Any, peak: Any, lr: float, wd: float, beta1: float, beta2: float, **scaling: Any
) -> Any:
    limit = scaling.get("clip_gradient", np.inf)
    g = np.clip(g * scaling.get("rescale_grad", 1) + wd * w, -limit, limit)
    mean, peak = beta1 * mean + (1 - beta1) * g, np.maximum(beta2 * peak, abs(g))
    return [w - lr * np.where(peak > 0, mean / peak, 0), mean, peak]


def _adadelta(w: Any, g: Any, squares: Any, steps: Any, lr: float, wd: float, **given: Any) -> Any:
    rho, epsilon, limit = given.get("rho", 0.9), given.get("epsilon", 1e-5), given.get("clip_gradient", np.inf)
    g = np.clip(g * given.get("rescale_grad", 1), -limit, limit)
    squares = rho * squares + (1 - rho) * g**2
    step = np.sqrt((steps + epsilon) / (squares + epsilon)) * g
    return [w - step - wd * w, squares, rho * steps + (1 - rho) * step**2]


class Optimizer:
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self.attrs = name, dict(settings)
        take = self.attrs.pop
        self.rate, self.decay = take("learning_rate", _RATES.get(name, 0.01)), take("wd", 0.0)
        self.begin = take("begin_num_update", 0)
        self.is_lazy = take("lazy_update", name in ("sgd", "adam", "adagrad") or (name == "nag" and not self._momentum))
        take("multi_precision", None)
        self._rule, self._state_count = self._choose_rule()
        self.states: dict[Any, list[np.ndarray]] = {}
        self.counts: dict[Any, int] = {}

    @property
    def _momentum(self) -> float:
        return self.attrs.get("momentum", 0)

    def _choose_rule(self) -> tuple[Callable[..., list[np.ndarray]], int]:
        name, attrs = self.name, self.attrs
        if name in ("adam", "adamax"):
            self.attrs = {"beta1": 0.9, "beta2": 0.999} | attrs
        if name in ("adamax", "adadelta"):
            return {"adamax": _adamax, "adadelta": _adadelta}[name], 2
        operator, count = f"{name}_update", 2
        if name in ("sgd", "nag"):
            operator, count = (f"{name}_mom_update", 1) if self._momentum else ("sgd_update", 0)
            self.attrs = {key: value for key, value in attrs.items() if count or key != "momentum"}
        elif name == "adagrad":
            operator, count, attrs["epsilon"] = "_sparse_adagrad_update", 1, attrs.pop("eps", 1e-7)
        elif name == "rmsprop":
            operator, count = ("rmspropalex_update", 3) if attrs.pop("centered", False) else (operator, 1)
            self.attrs = {"gamma1": 0.9} | {key: value for key, value in attrs.items() if count == 3 or key != "gamma2"}
        return RECORDS[operator].reference, count

    def _ftrl_states(self, w: np.ndarray, z: np.ndarray, n: np.ndarray, rate: float, decay: float) -> list[np.ndarray]:
        """FTRL computes a weight from its states. These start so that they give the weight that it was handed."""
        start = -w * (self.attrs.get("beta", 1) / rate + decay) - np.sign(w) * self.attrs.get("lamda1", 0.01)
        return [np.where(n == 0, start, z), n]

    def count(self, index: Any) -> None:
        self.counts[index] = self.counts.get(index, self.begin) + 1

    def step(self, index: Any, w: np.ndarray, g: np.ndarray, rate: float, decay: float, rows: Any = None) -> np.ndarray:
        """The new weight. `rows` masks those that a row_sparse gradient stores."""
        steps = self.counts[index]
        if self.name in ("adam", "adamax"):
            rate *= (np.sqrt(1 - self.attrs["beta2"] ** steps) if self.name == "adam" else 1) / (
                1 - self.attrs["beta1"] ** steps
            )
        before = [w, *self.states.get(index, [np.zeros(w.shape)] * self._state_count)]
        states = self._ftrl_states(*before, rate, decay) if self.name == "ftrl" else before[1:]
        after = self._rule(w, g, *states, lr=rate, wd=decay, **self.attrs)
        if self.name == "ftrl":  # a weight that has had no gradient yet is as it was
            after[0] = np.where(after[2] == 0, w, after[0])
        if self.is_lazy and rows is not None:
            after = [np.where(whole_rows(rows), new, old) for new, old in zip(after, before)]
        self.states[index] = after[1:]
        return after[0]
