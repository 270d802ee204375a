"""What must hold in any context. The CUDA suite runs these on a GPU too."""

import numpy as np
import pytest

import symrt as mx
from tests.training.models import FEATURES, assert_close, assert_same_bits, batch, bound, iterator, noisy, train, values


@pytest.fixture
def ctx():
    return mx.cpu()


OPTIONS = [{"clip_global_norm": 0.05}, {"accumulate": 2}, {"accumulate": 2, "clip_global_norm": 0.05}]


@pytest.mark.parametrize("options", OPTIONS)
def test_training_does_not_depend_on_the_context(ctx, options):
    results = []
    for context in (mx.cpu(7), ctx):
        module = bound(context=context)
        module.init_optimizer(optimizer_params={"learning_rate": 1, "momentum": 0.9}, **options)
        results.append(train(module, [batch(size, size) for size in (8, 3, 8, 8)]))
    assert_close(*results)


def test_fit_resumes_bit_for_bit(ctx, tmp_path):
    def fit(module, **options):
        module.fit(iterator(12), iterator(5), "logloss", optimizer="adam", num_epoch=2, **options)
        return values(module)

    first = mx.mod.Module(noisy(), label_names=["label"], context=ctx)
    save = mx.callback.module_checkpoint(first, tmp_path / "m", save_optimizer_states=True)
    want = fit(first, initializer=mx.init.Xavier(), epoch_end_callback=save)
    second = mx.mod.Module.load(tmp_path / "m", 1, True, label_names=["label"], context=ctx)
    assert_same_bits(fit(second, begin_epoch=1), want)
    predictions = second.predict(iterator(5))
    assert (predictions.shape, predictions.context) == ((5, 1), ctx)
    assert np.count_nonzero(want["v_weight"]) == 4 * FEATURES
