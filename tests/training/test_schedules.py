import pytest

import symrt as mx
from symrt.lr_scheduler import CosineScheduler, FactorScheduler, MultiFactorScheduler, PolyScheduler


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (FactorScheduler(2, 0.5, stop_factor_lr=3, base_lr=8), [8, 8, 8, 4, 4, 3, 3]),
        (MultiFactorScheduler([1, 4], 0.5, base_lr=8), [8, 8, 4, 4, 4, 2, 2]),
        (PolyScheduler(4, base_lr=17, final_lr=1), [17, 10, 5, 2, 1, 1, 1]),
        (CosineScheduler(5, base_lr=8, warmup_steps=2, warmup_begin_lr=2), [2, 5, 8, 6, 2, 0, 0]),
        (
            FactorScheduler(9, base_lr=8, warmup_steps=2, warmup_begin_lr=1, warmup_mode="constant"),
            [1, 1, 8, 8, 8, 8, 8],
        ),
    ],
)
def test_the_rate_depends_on_the_update_count_alone(schedule, rates):
    assert [schedule(count) for count in range(7)] == pytest.approx(rates)
    assert [schedule(count) for count in reversed(range(7))] == pytest.approx(rates[::-1])


def test_an_optimizer_follows_its_schedule():
    optimizer, weight = mx.optimizer.SGD(learning_rate=8, lr_scheduler=FactorScheduler(1, 0.5)), mx.nd.zeros(1)
    for _ in range(3):
        optimizer.update(0, weight, mx.nd.ones(1), None)
    assert (weight.asscalar(), optimizer.learning_rate) == (-14, 2)
    with pytest.raises(mx.MXNetError, match="lr_scheduler"):
        optimizer.set_learning_rate(1)


@pytest.mark.parametrize("settings", [{"step": []}, {"step": [2, 2]}, {"factor": 2}, {"warmup_mode": "cubic"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        MultiFactorScheduler(**{"step": [1]} | settings)


@pytest.mark.parametrize("name", ["sgd", "adam", "ftrl"])
@pytest.mark.parametrize("kind", [FactorScheduler, CosineScheduler])
def test_a_rate_is_used_wherever_it_is_given_and_two_are_refused(name, kind):
    def rates(of_schedule, of_optimizer):
        mx.optimizer.create(name, lr_scheduler=(schedule := kind(9, warmup_steps=4, **of_schedule)), **of_optimizer)
        return [schedule(count) for count in range(5)]

    base, own = {"base_lr": 8}, {"learning_rate": 8}
    assert rates(base, {}) == rates({}, own) == rates(base, own) == [0, 2, 4, 6, 8]
    with pytest.raises(mx.MXNetError, match="learning_rate is 2, but its schedule's base_lr is 8"):
        rates(base, {"learning_rate": 2})
