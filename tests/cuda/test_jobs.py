"""What keeps a GPU busy beyond the step: uploads beside it, metrics on it, and search."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from benchmarks import gpu_steps
from symrt.models import Recommender
from symrt.ops.cuda import search, uploads
from symrt.training.module import blocks
from tests.cuda.mock import counted

S = mx.sym


def fit(ctx, metric, loss=S.LogisticRegressionOutput, classes=1, rows=83, weighted=False, **options):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(rows, 5)).astype("f"), {"label": rng.integers(0, max(classes, 2), rows).astype("f")}
    if weighted:
        labels["weight"] = rng.integers(0, 3, rows).astype("f")
        options["sample_weight"] = S.var("weight")
    symbol = loss(S.FullyConnected(S.var("data"), num_hidden=classes, name="fc"), S.var("label"), **options)
    module, metric = mx.mod.Module(symbol, label_names=list(labels), context=ctx), mx.metric.create(metric)
    start = {"fc_weight": mx.nd.array(rng.normal(size=(classes, 5))), "fc_bias": mx.nd.zeros(classes)}
    rates = {"rescale_grad": 0.5}
    module.fit(
        mx.io.NDArrayIter(x, labels, 8), eval_metric=metric, arg_params=start, optimizer_params=rates, num_epoch=1
    )
    return [value for _, value in metric.get_name_value()]


@pytest.mark.parametrize(
    ("metrics", "options"),
    [
        (["acc", "logloss", "binary_accuracy", "ce", "auc"], {}),
        (["acc", "logloss", "mse"], {"weighted": True}),
        (["acc", "ce", "pcc"], {"loss": S.SoftmaxOutput, "classes": 3, "use_ignore": True, "ignore_label": 1}),
        (["rmse", "mae", "pearsonr"], {"loss": S.LinearRegressionOutput}),
        (["loss"], {"loss": lambda x, label: S.MakeLoss(S.mean(S.square(x.reshape((-1,)) - label)))}),
    ],
    ids=["binary", "weighted", "softmax", "regression", "mean"],
)
def test_metrics_have_the_values_of_the_cpu(metrics, options, ctx, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_GPU_BATCHES", 5)
    np.testing.assert_allclose(fit(ctx, metrics, **options), fit(mx.cpu(), metrics, **options), 1e-5)


@pytest.mark.emulated
def test_fit_waits_no_more_for_more_batches_and_downloads_no_output(ctx, monkeypatch):
    from symrt.storage.cuda import CudaDevice

    sizes, to_host = [], CudaDevice.to_host
    monkeypatch.setattr(CudaDevice, "to_host", lambda device, array: sizes.append(array.size) or to_host(device, array))
    fit(ctx, "logloss", rows=40)
    few, many = (counted(lambda rows=rows: fit(ctx, "logloss", rows=rows)) for rows in (40, 240))
    assert many["wait"] == few["wait"]
    assert max(sizes) <= 8


@pytest.mark.emulated
def test_a_batch_arrives_while_the_step_before_has_yet_to_run(ctx):
    from tests.cuda.mock import streams

    device = ctx._device
    with device.current():
        uploader, copies = uploads.Uploader(device), []
        for value in range(3):  # the mock runs nothing meanwhile, so each needs memory of its own
            with uploader.uploaded([np.full(4, value)]) as (arrived,):
                copies.append(arrived.copy())
        assert [device.to_host(one)[0] for one in copies] == [0, 1, 2]
        step = device.xp.ones(4) * 2
        with uploader.uploaded([np.full(4, 7)]) as (arrived,):
            uploader._stream.synchronize()
            assert not streams.default_streams[device.number].is_idle
            assert device.to_host(arrived * step)[0] == 14
    assert len(uploader._stages) == 3


def test_uploads_in_flight_take_bounded_memory(ctx, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_IN_FLIGHT", 2**18)
    device, sizes = ctx._device, [10, 10, 10, 10, 10, 20_000, 10, 30_000, 10, 10]
    with device.current():
        uploader, copies = uploads.Uploader(device), []
        for number, size in enumerate(sizes):
            with uploader.uploaded([np.full(size, number)]) as (arrived,):
                copies.append(arrived[-2:].copy())
            assert sum(len(stage.on_host) for stage in uploader._stages) <= 2**19
    assert [device.to_host(one)[-1] for one in copies] == list(range(len(sizes)))


@pytest.mark.parametrize(("queries", "items", "k", "dtype"), [(5, 90, 7, "f4"), (1, 1300, 270, "f8"), (2, 6, 9, "f2")])
def test_search_finds_what_a_full_sort_does(queries, items, k, dtype, ctx, monkeypatch):
    for name, value in {"_TILE_QUERIES": 3, "_TILE_SCORES": max(items - 100, 120), "_LEAST_PART": 8}.items():
        monkeypatch.setattr(search, name, value)
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-3, 4, (count, 2)).astype(dtype) for count in (queries, items))  # with many ties
    right[3] = np.nan
    exclude, *plus = (
        scipy.sparse.csr_array(rng.integers(1, 4, shape) * (rng.random(shape) < 0.3), dtype="f")
        for shape in [(queries, items), (queries, 8), (8, items)]
    )
    scores = left.astype(float) @ right.T + (plus[0] @ plus[1]).toarray()
    scores[np.isnan(scores) | (exclude.toarray() != 0)] = -np.inf
    scores = np.pad(scores, [(0, 0), (0, k)], constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    want = np.take_along_axis(scores, order, 1)
    for given, where in ((right, ctx), (mx.nd.array(right, ctx, dtype), None)):
        ids, got = mx.retrieval.top_k(left, given, k, exclude, plus, where)
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(ids, np.where(want > -np.inf, order, -1))


@pytest.mark.parametrize("shapes", [[(0, 2), (3, 2)], [(2, 2), (0, 2)], [(2, 0), (3, 0)]])
def test_search_with_nothing_is_as_on_the_cpu(shapes, ctx):
    got, want = (mx.retrieval.top_k(*map(np.ones, shapes), 2, ctx=where) for where in (ctx, mx.cpu()))
    np.testing.assert_array_equal(got, want)


def test_a_recommender_searches_on_its_device(ctx, monkeypatch):
    chosen = scipy.sparse.csr_array(np.random.default_rng(0).random((12, 20)) < 0.3, dtype="f")
    model = Recommender(4, epochs=1, random_state=0).fit(chosen)
    want, devices, on_gpu = model.recommend([0, 5, 99], 4), [], search.search
    monkeypatch.setattr(search, "search", lambda device, *rest: devices.append(device) or on_gpu(device, *rest))
    model.device = ctx
    for one in (model, model, pickle.loads(pickle.dumps(model))):
        items, scores = one.recommend([0, 5, 99], 4)
        np.testing.assert_array_equal(items, want[0])
        np.testing.assert_allclose(scores, want[1], 1e-5)
    assert devices == [ctx._device] * 3


@pytest.mark.emulated
def test_the_benchmark_of_large_steps_runs_and_can_fail(monkeypatch, capsys):
    monkeypatch.setattr(gpu_steps, "MODELS", {"small": gpu_steps.Model((2, 1), 4, (8,), drops=True)})
    monkeypatch.setattr(gpu_steps, "BATCHES", 2)
    arguments = ["--batch=16", "--rows=20", "--bursts=1"]
    assert gpu_steps.main(arguments) == 0
    assert capsys.readouterr().out.count(" ms (off ") == 3
    monkeypatch.setattr(gpu_steps, "MOST_OFF", {"float32": 0, "bfloat16": 1e-9})
    assert gpu_steps.main(arguments) == 1
    assert capsys.readouterr().out.count("WRONG") == 1
