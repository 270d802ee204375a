import pytest

from tests.cuda.stand_in.machine import events
from tests.training.models import batch, bound, train
from tests.training.test_devices import OPTIONS


@pytest.mark.emulated
@pytest.mark.parametrize("options", OPTIONS)
def test_clipping_and_accumulating_never_wait(ctx, options):
    module = bound(context=ctx)
    module.init_optimizer(**options)
    train(module, [batch(8, 0), batch(8, 1)])
    before = events["wait"]
    for seed in (2, 3):
        module.forward_backward(batch(8, seed))
        module.update()
    assert events["wait"] == before
