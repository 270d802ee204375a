"""No id or position is rounded or moved: it stays exact, or the call raises."""

import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import symrt as mx
from symrt.runtime.program import HOT_FROM

nd, sym = mx.nd, mx.sym
ODD = 2**24 + 1  # the first whole number that float32 lacks


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([1, 2, 3], "float32"),
        (np.array([1 - 2**24, 2**24 - 1]), "float32"),
        (np.array([0.5, -1e9, 2.0**100]), "float32"),
        ([ODD], "float64"),
        (np.array([-ODD], "int32"), "float64"),
        (np.array([[ODD, 0.5], [7, 0.25]]), "float64"),
        (np.array([2**53 + 1], "uint64"), "int64"),
    ],
)
def test_an_array_is_float32_unless_that_rounds_an_id(given, dtype, ctx):
    array = nd.array(given, ctx).asnumpy()
    assert (array.dtype, array.tolist()) == (dtype, np.asarray(given).tolist())


def test_large_whole_numbers_still_have_float_arithmetic():
    assert (nd.array([ODD]) / 2).asscalar() == ODD / 2
    assert nd.array([ODD, 0.5]).dtype == nd.array([ODD], dtype="float32").dtype == np.float32


def assigned(target, value, key=slice(None)):
    target[key] = value


def executor_of(dtype):
    return (sym.var("x", dtype=dtype) * 1).simple_bind(mx.cpu(), "null", x=(1,))


WAYS_IN = {
    "assignment": lambda value, dtype: assigned(nd.zeros(1, dtype=dtype), value),
    "a list": lambda value, dtype: assigned(nd.zeros(2, dtype=dtype), value.tolist(), slice(1)),
    "a number": lambda value, dtype: assigned(nd.zeros(1, dtype=dtype), value.item(), 0),
    "sparse": lambda value, dtype: assigned(nd.zeros((1, 1), None, dtype, "csr"), scipy.sparse.coo_array([value])),
    "copyto": lambda value, dtype: nd.from_numpy(value).copyto(nd.zeros(1, dtype=dtype)),
    "an operand": lambda value, dtype: nd.zeros(1, dtype=dtype) + value,
    "forward": lambda value, dtype: executor_of(dtype).forward(x=value),
    "forward of ours": lambda value, dtype: executor_of(dtype).forward(x=nd.from_numpy(value)),
    "copy_params_from": lambda value, dtype: executor_of(dtype).copy_params_from({"x": value}),
    "bind": lambda value, dtype: (sym.var("x") + sym.var("y", dtype=dtype)).eval(x=value, y=value * 0),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(("value", "dtype"), [(ODD, "float32"), (2049, "float16"), (2**31, "int32"), (-1, "uint8")])
def test_an_id_is_not_copied_into_a_dtype_that_lacks_it(way, value, dtype):
    WAYS_IN[way](np.array([100]), dtype)
    with pytest.raises(mx.MXNetError, match=f"holds {value}, which {dtype} cannot"):
        WAYS_IN[way](np.array([value]), dtype)


@pytest.mark.parametrize("way", ["assignment", "a number", "copyto", "forward"])
def test_a_fraction_is_not_dropped(way):
    WAYS_IN[way](np.array([2.0]), "int64")
    with pytest.raises(mx.MXNetError, match=r"2\.5"):
        WAYS_IN[way](np.array([2.5]), "int64")


def test_a_number_that_masks_scores_is_no_id():
    assert nd.full(1, -(2**32) + 1).asscalar() == -(2**32)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nd.array([2**31], dtype="int32"),
        lambda: nd.array(nd.array([2**31], dtype="int64"), dtype="int32"),
        lambda: nd.sparse.csr_matrix(([2**31], [0], [0, 1]), dtype="int32"),
        lambda: nd.array([[2**53 + 1, 0.5]]),
        lambda: nd.array([2**53 + 1, 1.0], dtype="int64"),
        lambda: nd.array(np.array([2**53 + 1], object)),
        lambda: mx.io.NDArrayIter(pytest.importorskip("pandas").DataFrame({"id": [2**53 + 1], "price": [0.5]})),
        lambda: nd.SequenceLast(nd.ones((3, 1)), nd.array([1.5]), use_sequence_length=True),
        lambda: nd.SequenceReverse(nd.ones((3, 1)), nd.array([-1]), use_sequence_length=True),
        lambda: nd.array(np.array([2**63], "uint64")),
        lambda: mx.io.NDArrayIter(np.array([2**63], "uint64")),
        lambda: nd.arange(2**24 - 1, 2**24 + 2),
        lambda: nd.ravel_multi_index(nd.array([[4096], [1]]), shape=(4097, 4096)),
        lambda: nd.ravel_multi_index(nd.array([[0], [4]]), shape=(3, 4)),
        lambda: nd.unravel_index(nd.array([12]), shape=(3, 4)),
        lambda: nd.ones(3)[nd.array([1.5])],
        lambda: nd.ones(3)[np.array([2**64 - 1], "uint64")],
        lambda: nd.gather_nd(nd.ones(3), nd.array([[1.5]])),
        lambda: nd.ones((3, 1)).tostype("row_sparse").retain([1.5]),
        lambda: nd.sparse.csr_matrix(([1], [1.5], [0, 1]), shape=(1, 3)),
        lambda: nd.sparse.csr_matrix(([1], ([0], [1.5])), shape=(1, 3)),
        lambda: nd.sparse.row_sparse_array(([[1]], np.float32([ODD])), shape=(2**25, 1)),
    ],
)
def test_a_position_that_would_move_is_refused(call):
    with pytest.raises(mx.MXNetError, match=r"cannot hold|whole number|out of|too large"):
        call()


@pytest.mark.parametrize(
    "find",
    [
        lambda x, dtype: nd.argmax(x, axis=0, dtype=dtype),
        lambda x, dtype: nd.argmin(-x, dtype=dtype),
        lambda x, dtype: nd.topk(x, dtype=dtype),
        lambda x, dtype: nd.topk(x, ret_typ="both", dtype=dtype)[1],
        lambda x, dtype: nd.argsort(x, is_ascend=False, dtype=dtype),
    ],
)
def test_a_position_is_exact_or_its_dtype_is_refused(find, ctx):
    scores = nd.array(np.arange(2050) == 2049, ctx)
    assert find(scores, "int64").asnumpy()[0] == 2049
    with pytest.raises(mx.MXNetError, match="dtype='int64'"):
        find(scores, "float16")


def test_argmax_checks_the_dtype_that_it_takes_from_its_input():
    with pytest.raises(mx.MXNetError, match="float16 cannot number 2,050"):
        nd.zeros((1, 2050), dtype="float16").argmax(axis=1)


LOOKUPS = {
    "take": lambda ids, w, **mode: sym.take(w, ids, **mode),
    "Embedding": lambda ids, w, **mode: sym.Embedding(ids, w, 4, 1, **mode),
    "EmbeddingBag": lambda ids, w, mode=None: sym.EmbeddingBag(ids.reshape((1, 1)), w, 4, 1, id_mode=mode),
    "pick": lambda ids, w, **mode: sym.pick(w.reshape((1, 4)), ids, **mode),
    "batch_take": lambda ids, w, **mode: sym.batch_take(w.reshape((1, 4)), ids, **mode),
    "one_hot": lambda ids, w, **mode: sym.dot(sym.one_hot(ids, 4, **mode), w),
    "row_penalty": lambda ids, w, **mode: sym.sparse.row_penalty(w, ids, ord=1, **mode),
}


def looked_up(net, value, ctx):
    return net.eval(ctx, ids=nd.array([value], ctx), w=nd.array([[10], [20], [30], [40]], ctx))[0].asscalar()


@pytest.fixture(params=[0, 2**60], ids=["compiled", "reference"])
def either_kernel(request):
    token = HOT_FROM.set(request.param)
    yield
    HOT_FROM.reset(token)


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_lookup_refuses_a_bad_id_unless_asked(name, ctx):
    strict, clipping, wrapping = (
        LOOKUPS[name](sym.var("ids"), sym.var("w"), **mode) for mode in ({}, {"mode": "clip"}, {"mode": "wrap"})
    )
    assert [looked_up(strict, 2, ctx), looked_up(clipping, 5, ctx), looked_up(wrapping, 5, ctx)] == [30, 40, 20]
    for net in (strict, sym.load_json(strict.tojson()), pickle.loads(pickle.dumps(strict))):
        with pytest.raises(mx.MXNetError, match="out of range"):
            looked_up(net, 4, ctx)


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("bad", [-1, 1.5, -0.5, np.nan, np.inf, 1e30])
def test_an_id_must_name_a_row(bad, ctx):
    with pytest.raises(mx.MXNetError, match="index"):
        looked_up(sym.take(sym.var("w"), sym.var("ids")), bad, ctx)


@pytest.mark.usefixtures("either_kernel")
def test_ids_that_float_arithmetic_has_rounded_are_refused(ctx):
    table = nd.sparse.row_sparse_array(([[1], [2]], [ODD - 1, ODD]), (2**25, 1), ctx)
    net = sym.take(sym.var("w"), sym.var("ids") + 2**24)
    assert net.eval(ctx, w=table, ids=nd.array([1], ctx, "int64"))[0].asscalar() == 2
    with pytest.raises(mx.MXNetError, match="too large"):
        net.eval(ctx, w=table, ids=nd.array([1], ctx))[0].asscalar()


@pytest.mark.usefixtures("either_kernel")
def test_a_float_hash_reads_its_own_row(ctx):
    hashes = [5 * 2**60, 6 * 2**60]
    table = nd.sparse.row_sparse_array(([[1], [2]], hashes), (2**63 - 1, 1), ctx)
    (found,) = sym.take(sym.var("w"), sym.var("ids")).eval(ctx, w=table, ids=nd.array(hashes, ctx, "float32"))
    assert found.asnumpy().tolist() == [[1], [2]]


def test_a_file_that_names_no_mode_computes_what_it_did():
    path = Path(__file__).parent / "fixtures" / "no-modes-symbol.json"
    net = sym.load(path)
    given = {"w": [[10], [20], [30]], "rows": np.arange(9).reshape(3, 3), "ids": [-1, 1.5, 7], "fractions": [0.5, 2.5]}
    found = [output.asnumpy().ravel().tolist() for output in net.eval(**{k: nd.array(v) for k, v in given.items()})]
    rows, picked = [10, 20, 30], [0, 4, 8]
    assert found == [rows, rows, [60], picked, picked, [0, 0, 0, 0, 1, 0, 0, 0, 0], [1400], [10, 30]]
    assert net.tojson() == path.read_text()


def masked_mean(ids, table):
    mask = (ids != 0).expand_dims(2)
    return sym.broadcast_div(sym.broadcast_mul(sym.take(table, ids), mask).sum(axis=1), mask.sum(axis=1))


@pytest.mark.parametrize(("name", "grad_req"), [("item_weight", "write"), ("items", {"items": "write"})])
def test_a_mask_made_from_ids_leaves_the_weights_floats(name, grad_req, ctx):
    net = masked_mean(sym.var("ids", dtype="int64"), sym.var(name, shape=(3, 1)))
    executor = net.simple_bind(ctx, grad_req, ids=(1, 3))
    (mean,) = executor.forward(True, ids=np.array([[2, 0, 1]]), **{name: np.array([[9], [0.5], [1]])})
    executor.backward(np.ones((1, 1)))
    assert mean.asscalar() == 0.75 and executor.grad_dict[name].asnumpy().tolist() == [[0], [0.5], [0.5]]


def test_integers_that_meet_a_weight_are_refused_with_the_cure():
    with pytest.raises(mx.MXNetError, match=r"fc_weight.*astype"):
        sym.FullyConnected(sym.var("x", dtype="int64"), num_hidden=1, name="fc").simple_bind(mx.cpu(), x=(1, 1))


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
def test_integers_scale_floats(stype, ctx):
    values, counts = np.array([[0.5, 0], [0, 3]], "float32"), np.array([[2, 1], [1, 4]])
    x, n = nd.array(values, ctx).tostype(stype), nd.array(counts, ctx, "int64")
    for found, expected in ((x * n, values * counts), (n * x, values * counts), (x / n, values / counts)):
        assert found.dtype == np.float32 and (found.asnumpy() == expected).all()


def test_large_floats_and_a_float_dtype_may_be_rounded():
    assert nd.array([[1e17, 1]]).dtype == nd.array([[2**53 + 1, 0.5]], dtype="float32").dtype == np.float32


@pytest.mark.parametrize(
    "call",
    [lambda x: x * 0.5, lambda x: x + 1e-8, lambda x: x == 7.5, lambda x: x == 2**32 + 7, lambda x: x.clip(0.5, 9)],
)
def test_a_number_is_not_changed_to_fit_an_integer_array(call):
    with pytest.raises(mx.MXNetError, match="which int32 cannot hold"):
        call(nd.array([7], dtype="int32"))


@pytest.mark.parametrize("stype", ["default", "csr"])
@pytest.mark.parametrize("compare", [operator.gt, operator.ge, operator.lt, operator.le])
@pytest.mark.parametrize("threshold", [-1.5, -0.5, 0.5, 1])
def test_integers_compare_with_a_fraction_as_in_numpy(compare, threshold, stype):
    values = np.arange(-2, 3).reshape(1, 5)
    found = compare(nd.array(values, dtype="int64").tostype(stype), threshold)
    assert (found.asnumpy() == compare(values, threshold)).all()


def test_integers_that_are_divided_do_not_scale_floats():
    ids, given = sym.var("ids"), {"ids": nd.array([2, 0, 1], dtype="int64"), "x": nd.ones(3)}
    with pytest.raises(mx.MXNetError, match="would drop"):
        (sym.var("x") * (ids / 2).reshape((3,))).eval(**given)
    assert (sym.var("x") * (ids.astype("float32") / 2)).eval(**given)[0].asnumpy().tolist() == [1, 0, 0.5]


def test_a_comparison_is_not_taken_for_positions():
    x = nd.array([5, 6, 7])
    for mask in (x > 5, nd.logical_not(x), nd.logical_and(x, x)):
        with pytest.raises(mx.MXNetError, match="astype"):
            x[mask]
    assert x[(x > 5).astype("bool")].asnumpy().tolist() == [6, 7]
    assert x[(x > 5).astype("int64")].asnumpy().tolist() == [5, 6, 6]


def test_scattering_loses_no_value(ctx):
    with pytest.raises(mx.MXNetError, match="twice"):
        nd.scatter_nd(nd.ones(3, ctx), nd.array([[3, 0, -1]], ctx), shape=(4,))


@pytest.mark.parametrize("wrap", [np.asarray, nd.from_numpy, lambda ids: scipy.sparse.csr_array(ids)])
def test_a_module_checks_every_batch_that_it_narrows(wrap, ctx):
    module = mx.mod.Module(sym.var("data") * 1, label_names=None, context=ctx)
    module.bind([("data", (1, 1))], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([wrap(np.array([[3]]))]))
    assert module.get_outputs()[0].asscalar() == 3
    with pytest.raises(mx.MXNetError, match=f"holds {ODD}"):
        module.forward(mx.io.DataBatch([wrap(np.array([[ODD]]))]))


def test_a_modules_parameter_of_any_name_is_a_float():
    module = mx.mod.Module(masked_mean(sym.var("data"), sym.var("items", shape=(3, 1))), label_names=None)
    module.bind([mx.io.DataDesc("data", (1, 3), "int64")])
    module.init_params(arg_params={"items": nd.array([[9], [0.5], [1]])})
    module.forward(mx.io.DataBatch([np.array([[2, 0, 1]])]))
    assert module.get_outputs()[0].asscalar() == 0.75


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_module_reads_integer_features_and_labels_as_the_floats_that_it_needs(shuffle):
    net = sym.LinearRegressionOutput(sym.FullyConnected(sym.var("data"), num_hidden=1, name="fc"), name="softmax")
    rows = mx.io.NDArrayIter(nd.full((2, 1), 2, dtype="int32"), nd.full(2, 3, dtype="int64"), 2, shuffle)
    module = mx.mod.Module(net)
    module.fit(rows, num_epoch=1, initializer=mx.init.Zero(), optimizer_params={"learning_rate": 0.1})
    assert module.get_params()[0]["fc_weight"].asscalar() == pytest.approx(0.6)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("name", ["sqrt", "cbrt", "log", "log2", "log10", "log1p"])
def test_roots_and_logarithms_of_counts_keep_their_fractions(name, dtype):
    counts = np.array([[2, 9, 200]], dtype)
    net = getattr(mx.sym, name)(mx.sym.Variable("counts", dtype=dtype))
    array = mx.nd.array(counts, dtype=dtype)
    for found in (getattr(mx.nd, name)(array), mx.sym.load_json(net.tojson()).eval(counts=array)[0]):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found.asnumpy(), getattr(np, name)(counts.astype(float)), rtol=1e-6)
