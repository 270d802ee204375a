"""Each optimizer against its formula in float64."""

import pickle

import numpy as np
import pytest

import symrt as mx
from tests.training.models import rand

LR, WD, RESCALE, CLIP = 0.1, 0.2, 0.5, 0.3


def clip(g):
    return np.clip(g, -CLIP, CLIP)


# Each takes the weight, the rescaled gradient, the step number and three states, and changes the arrays in place.
def sgd(w, g, t, m, *_):
    m[:] = 0.9 * m - LR * (clip(g) + WD * w)
    w += m


def nag(w, g, t, m, *_):
    g = clip(g) + WD * w
    m[:] = 0.9 * m + g
    w -= LR * (g + 0.9 * m)


def adam_direction(g, t, m, v):
    m[:], v[:] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)


def adam(w, g, t, m, v, _):
    w -= LR * adam_direction(clip(g + WD * w), t, m, v)


def adamw(w, g, t, m, v, _):
    w -= LR * (adam_direction(clip(g), t, m, v) + WD * w)


def adamax(w, g, t, m, u, _):
    g = clip(g + WD * w)
    m[:], u[:] = 0.9 * m + 0.1 * g, np.maximum(0.999 * u, np.abs(g))
    w -= LR / (1 - 0.9**t) * m / u


def adagrad(w, g, t, h, *_):
    h += clip(g) ** 2
    w -= LR * (clip(g) / np.sqrt(h + 1e-7) + WD * w)


def rowwiseadagrad(w, g, t, h, *_):
    h += (clip(g) ** 2).mean(axis=1, keepdims=True)
    w -= LR * (clip(g) / np.sqrt(h + 1e-7) + WD * w)


def adadelta(w, g, t, a, b, _):
    a[:] = 0.9 * a + 0.1 * clip(g) ** 2
    delta = np.sqrt((b + 1e-5) / (a + 1e-5)) * clip(g)
    b[:] = 0.9 * b + 0.1 * delta**2
    w -= delta + WD * w


def rmsprop(w, g, t, n, mean, delta):
    g = clip(g + WD * w)
    n[:], mean[:] = 0.9 * n + 0.1 * g * g, 0.9 * mean + 0.1 * g
    delta[:] = 0.9 * delta - LR * g / np.sqrt(n - mean**2 + 1e-8)
    w += delta


def ftrl(w, g, t, z, n, _):
    g = clip(g)
    z[n == 0] = (-w * (1 / LR + WD) - np.sign(w) * 0.01)[n == 0]  # what gives the weight that it starts from
    z += g - (np.sqrt(n + g * g) - np.sqrt(n)) / LR * w
    n += g * g
    w[:] = (np.sign(z) * 0.01 - z) / ((1 + np.sqrt(n)) / LR + WD) * (np.abs(z) > 0.01)


FORMULAS = [sgd, nag, adam, adamw, adamax, adagrad, rowwiseadagrad, adadelta, rmsprop, ftrl]
OWN_SETTINGS = {sgd: {"momentum": 0.9}, nag: {"momentum": 0.9}, rmsprop: {"centered": True}}
STEPS = [[0, 3], [1], [], [1, 3, 5], [0, 1, 2, 3, 4, 5]]


def create(formula, **settings):
    common = {"learning_rate": LR, "wd": WD, "rescale_grad": RESCALE, "clip_gradient": CLIP}
    return mx.optimizer.create(formula.__name__, **common | OWN_SETTINGS.get(formula, {}) | settings)


def gradient(step):
    grad = np.zeros((6, 3), np.float32)
    grad[STEPS[step]] = rand((len(STEPS[step]), 3), step + 1)
    return grad


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    ("weight_stype", "grad_stype", "lazy"),
    [
        ("default", "default", True),
        ("default", "row_sparse", True),
        ("default", "row_sparse", False),
        ("row_sparse", "row_sparse", True),
        ("partial", "row_sparse", True),
    ],
)
def test_steps_follow_the_formula(formula, weight_stype, grad_stype, lazy):
    want, states = rand((6, 3)).astype(np.float64), np.zeros((3, 6, 3))
    want[[1, 2] if weight_stype == "partial" else []] = 0
    weight = mx.nd.array(want).tostype("default" if weight_stype == "default" else "row_sparse")
    if formula is ftrl:
        update, lazy = mx.optimizer.get_updater(create(ftrl)), weight.stype == "row_sparse"
    else:
        update = mx.optimizer.get_updater(create(formula, lazy_update=lazy))
    for step, touched in enumerate(STEPS):
        update(0, mx.nd.array(gradient(step)).tostype(grad_stype), weight)
        moved = touched if lazy and grad_stype == "row_sparse" else slice(None)
        w, parts = want[moved], states[:, moved]
        formula(w, RESCALE * gradient(step)[moved].astype(np.float64), step + 1, *parts)
        want[moved], states[:, moved] = w, parts
        np.testing.assert_allclose(weight.asnumpy(), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_saved_states_continue_bit_for_bit(formula):
    def run(update, weight, steps):
        for step in steps:
            update(["w"], [mx.nd.array(gradient(step)).tostype("row_sparse")], [weight])
        return weight.asnumpy().tobytes()

    def updater():
        return mx.optimizer.get_updater(
            create(formula, lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.7, base_lr=LR))
        )

    first, second, weight = updater(), updater(), mx.nd.array(rand((6, 3)))
    run(first, weight, [0, 1])
    second.set_states(first.get_states())
    assert run(second, weight.copy(), [2, 3, 4]) == run(first, weight, [2, 3, 4])


def test_row_wise_adagrad_keeps_one_value_a_row():
    assert mx.optimizer.RowWiseAdaGrad().create_state(0, mx.nd.zeros((7, 5))).shape == (7,)


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.parametrize("through_module", [False, True])
def test_multi_precision_keeps_updates_too_small_for_float16(name, through_module):
    optimizer = mx.optimizer.create(name, learning_rate=1e-4, multi_precision=True)
    weight, ids = mx.nd.ones((2, 1), dtype="float16"), mx.nd.zeros(1)
    if through_module:
        lookup = mx.sym.Embedding(
            mx.sym.Variable("data"), input_dim=2, output_dim=1, dtype="float16", sparse_grad=True, name="e"
        )
        module = mx.mod.Module(mx.sym.MakeLoss(lookup), label_names=None)
        module.bind([("data", (1,))])
        module.init_params()
        module.init_optimizer(optimizer=optimizer)
        module.set_params({"e_weight": weight}, {})  # the master must take these values
        for _ in range(50):
            module.set_params(*module.get_params())  # and must keep its precision through this
            module.forward_backward(mx.io.DataBatch([ids]))
            module.update()
        weight = module.get_params()[0]["e_weight"]
    else:
        update = mx.optimizer.get_updater(optimizer)
        for _ in range(50):
            update(0, mx.nd.array([[1], [0]], dtype="float16").tostype("row_sparse"), weight)
    assert weight.dtype == np.float16
    np.testing.assert_array_equal(weight.asnumpy(), np.float16([[0.995], [1]]))


def test_a_registered_optimizer_with_state_of_its_own():
    @mx.optimizer.register
    class Fading(mx.optimizer.Optimizer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.fade = 1.0

        def create_state(self, index, weight):
            return {"seen": [mx.nd.zeros(weight.shape)], 3: (None, np.arange(2))}

        def update(self, index, weight, grad, state):
            self._update_count(index)
            self.fade /= 2
            state["seen"][0] += grad
            weight -= self._get_lr(index) * self.fade * state["seen"][0] * self._index_update_count[index]

    weight, saved = mx.nd.zeros(1), None
    for _ in range(3):
        update = mx.optimizer.get_updater(mx.optimizer.create("FADING", learning_rate=2))
        if saved:
            update.set_states(saved)
        update(0, mx.nd.ones(1), weight)
        saved = update.get_states()
    assert weight.asscalar() == -2 * (1 / 2 + 4 / 4 + 9 / 8)


def test_a_resume_keeps_a_changed_rate_unless_another_is_asked_for():
    def resumed(rate, **options):
        update = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=rate))
        update.set_states(saving.get_states(**options))
        return update.optimizer.learning_rate

    saving = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.1))
    saving.optimizer.set_learning_rate(0.05)
    assert (resumed(0.1), resumed(0.3), resumed(0.3, dump_optimizer=True)) == (0.05, 0.3, 0.05)


def test_multipliers_by_name_and_by_index():
    optimizer = mx.optimizer.SGD(
        learning_rate=2, wd=3, param_idx2name=dict(enumerate(["a_weight", "a_gamma", "a_bias", "w"]))
    )
    assert optimizer._get_wds([0, 1, 2, 3, 4]) == [3, 3, 0, 3, 3]
    optimizer.set_wd_mult({"w": 2, 0: 4, "a_weight": 5})
    optimizer.set_lr_mult({"a_bias": 0.5})
    copy = pickle.loads(pickle.dumps(optimizer))
    assert (copy._get_wds([0, 1, 2, 3]), copy._get_lrs([0, 2])) == ([12, 3, 0, 6], [2, 1])


def test_a_failed_update_counts_no_step():
    optimizer = mx.optimizer.Adam()
    with pytest.raises(mx.MXNetError, match="shape"):
        mx.optimizer.get_updater(optimizer)(0, mx.nd.ones(3), mx.nd.ones(2))
    assert optimizer.num_update == 0


def test_clip_global_norm_on_arrays_of_every_storage():
    parts = [gradient(0) * 1e20, gradient(1) * 1e20, gradient(3) * 1e20]  # their squares overflow float32
    arrays = [mx.nd.array(part).tostype(stype) for part, stype in zip(parts, ["default", "row_sparse", "csr"])]
    twin, norm = arrays[2].copy(), np.linalg.norm(np.float64(parts))
    assert mx.optimizer.clip_global_norm(arrays, 2) == pytest.approx(norm)
    np.testing.assert_allclose([array.asnumpy() for array in arrays], np.float64(parts) * 2 / norm, 1e-6)
    np.testing.assert_array_equal(twin.asnumpy(), parts[2])
    assert arrays[1].indices.asnumpy().tolist() == STEPS[1]
    spoiled = mx.nd.array([np.inf, 5])
    assert mx.optimizer.clip_global_norm([spoiled], 1) == np.inf and spoiled.asnumpy()[1] == 5
