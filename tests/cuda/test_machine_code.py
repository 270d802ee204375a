"""What NVRTC makes of the kernels in a steady step of some large recommenders, at a small size."""

import re

import numpy as np
import pytest

import symrt as mx
from symrt.ops.cuda import recording, side_by_side
from tests.cuda import nvrtc
from tests.cuda.mock import kernels

pytestmark = pytest.mark.emulated

S = mx.sym
BATCH, BAGS = 512, (1, 1, 3, 12)
MOVE_ROWS = {
    "gather_rows",
    "pool_rows",
    "sum_heads",
    "largest_terms",
    "update",
    "map",
    "map_sum",
    "check_finite",
    "catch_up",
}
WIDE_LOAD = re.compile(r"\bld(\.global)?(\.nc)?\.(v4\.[fub]32|v2\.[fub]64)")
WIDE_DIVISION = re.compile(r"\b(div|rem)\.[su]64")


def layers(x, *widths, between=S.relu):
    for number, width in enumerate(widths):
        x = S.FullyConnected(between(x) if number else x, num_hidden=width)
    return x


def pooled(width, height=1000, **declared):
    tables = [S.var(f"e{n}_weight", **declared or {"sparse_grad": True}) for n in range(len(BAGS))]
    ids = [S.var(f"ids{n}", dtype="int64") for n in range(len(BAGS))]
    return S.concat(*(S.EmbeddingBag(one, table, height, width, mode="sum") for one, table in zip(ids, tables)))


def crossed():
    x = pooled(128)
    return layers(x * layers(x, 16, len(BAGS) * 128) + x, 16, 1)


MODELS = {
    "bags": lambda: layers(pooled(128), 1),
    "cross layers": crossed,
    "narrow": lambda: layers(pooled(16), 32, 1),
    "dropout": lambda: layers(pooled(16), 32, 1, between=lambda x: S.Dropout(S.relu(S.BatchNorm(x)))),
    "growing": lambda: layers(pooled(16, 2**62, stype="row_sparse", grow=True), 32, 1),
}


def train(network, ctx, optimizer="adagrad"):
    names = [f"ids{n}" for n in range(len(BAGS))]
    module = mx.mod.Module(S.LogisticRegressionOutput(network, S.var("label")), names, ["label"], context=ctx)
    module.bind([mx.io.DataDesc(one, (BATCH, size), "int64") for one, size in zip(names, BAGS)], [("label", (BATCH,))])
    module.init_params(mx.init.Zero())
    module.init_optimizer(kvstore=None, optimizer=optimizer)
    ids = [mx.nd.array(np.zeros((BATCH, size)), ctx, "int64") for size in BAGS]
    for _ in range(3):
        module.forward_backward(mx.io.DataBatch(ids, [mx.nd.zeros(BATCH, ctx)]))
        module.update()
    mx.nd.waitall()


@pytest.fixture
def recorded(ctx, monkeypatch):
    """Each kernel that those steps record, with the one that is launched for it: itself, or its merged form."""
    found, merge = set(), recording.merge

    def noting(launches):
        used = [launch.kernel for launch in launches if launch.threads]
        found.update((one, side_by_side._for_many(one) if used.count(one) > 1 else one) for one in used)
        return merge(launches)

    monkeypatch.setattr(recording, "merge", noting)
    monkeypatch.setattr(kernels.Kernel, "_run", lambda *_: None)  # only the choice of kernels matters here
    for network in MODELS.values():
        train(network(), ctx)
    train(layers(pooled(16, 100_000, stype="default"), 1), ctx, "adam")  # its rows catch up
    return found


def moves_packs(kernel):
    """Arrays with a number for each row of the batch are too small for packs, and their kernels say so with a 1."""
    return kernel.name.partition("<")[0] in MOVE_ROWS and ", 4" in kernel.name


def test_rows_move_16_bytes_at_a_time_with_no_wide_division_and_no_spill(recorded):
    assert {kernel.name.partition("<")[0] for kernel, _ in recorded if moves_packs(kernel)} == MOVE_ROWS
    for kernel, launched in sorted(recorded, key=lambda pair: pair[0].name):
        log, ptx = nvrtc.compile_kernels(launched.source, [launched.name], "sm_90")
        assert not WIDE_DIVISION.search(ptx), kernel.name
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, kernel.name
        if kernel.name.startswith(("gather_rows", "pool_rows", "sum_heads", "largest_terms")):
            assert moves_packs(kernel), kernel.name
        if kernel.name.startswith(("pool_rows", "sum_heads")):  # several loads are in flight
            assert max(len(WIDE_LOAD.findall(part)) for part in ptx.split("bra")) >= 4, kernel.name
        if moves_packs(kernel):
            assert WIDE_LOAD.search(ptx), kernel.name
