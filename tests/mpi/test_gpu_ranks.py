"""Ranks whose shards and executors are on a GPU. The CUDA suites run this with `ctx` set to one."""

import pytest

import symrt as mx
from tests.mpi import models, scenarios
from tests.mpi.launch import Run
from tests.mpi.models import BATCH, assert_close, dealt, joined, new_module, values
from tests.mpi.scenarios import ADAM, UNEVEN, fit

SETTINGS = ADAM | {"clip_global_norm": 0.1}


def start():
    return values(fit(models.wide_deep(), [], "local", num_epoch=0))


def train_save_and_resume(kv, folder):
    kind, number, is_emulated = (folder / "device").read_text().split()
    if is_emulated == "True":
        from tests.cuda.mock import install

        install()
    symbol, ctx, parts = models.wide_deep(), mx.Context(kind, int(number)), dealt(UNEVEN[2], kv.rank)
    module = fit(symbol, parts, kv, module=new_module(symbol, context=ctx), arg_params=start(), num_epoch=1, **SETTINGS)
    module.save_checkpoint(folder / "model", 1, save_optimizer_states=True)
    module = mx.mod.Module.load(folder / "model", 1, True, data_names=["x", "ids"], label_names=["label"], context=ctx)
    trained = values(fit(symbol, parts, kv, module=module, begin_epoch=1, **SETTINGS))
    shard = module._parameters.arrays.tables.by_name["user_weight"].rows
    module.init_params(mx.init.Uniform(1), force_init=True)
    store = scenarios.store_with_optimizer(kv, folder, ctx)
    return trained, str(mx.nd.NDArray._wrap(shard).context), values(module)["user_weight"], store


def test_ranks_on_a_gpu_match_one_process_on_the_cpu(mpi, ctx, tmp_path, request):
    if ctx.device_type == "cpu":
        pytest.skip("the other tests cover the CPU")
    (tmp_path / "device").write_text(f"gpu {ctx.device_id} {request.config.option.gpu == 'emulated'}")
    want = values(fit(models.wide_deep(), joined(UNEVEN[2]), "local", 2 * BATCH, arg_params=start(), **SETTINGS))
    run = Run(2, tmp_path, "test_gpu_ranks.train_save_and_resume")
    for trained, where, drawn, (pulled, _) in run["train_save_and_resume"]:
        assert_close(trained, want, 1e-4)
        assert where == str(ctx) and 0.5 < drawn.std() < 0.65
        assert (pulled == scenarios.expected_of_the_store(2)).all()
