import pytest

from tests.cuda.mock import counted
from tests.training.models import batch, bound, train
from tests.training.test_devices import OPTIONS


@pytest.mark.emulated
@pytest.mark.parametrize("options", OPTIONS)
def test_clipping_and_accumulating_never_wait(ctx, options):
    module = bound(context=ctx)
    module.init_optimizer(**options)
    train(module, [batch(8, seed) for seed in range(4)])  # Module next checks the eighth batch

    def steps():
        for seed in (4, 5):
            module.forward_backward(batch(8, seed))
            module.update()

    assert counted(steps)["wait"] == 0
