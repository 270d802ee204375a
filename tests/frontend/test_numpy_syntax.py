"""What random expressions do not reach: inference, refusals, sparse arrays, the row analysis and files."""

import json
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import symrt as mx
from symrt.runtime.program import Program

sym = mx.sym
A, B = sym.var("a"), sym.var("b")
X = sym.var("x", shape=(0, 5, 4))


def value(symbol, **arrays):
    return symbol.eval(**{name: mx.nd.array(one, dtype=np.asarray(one).dtype) for name, one in arrays.items()})[0]


@pytest.mark.parametrize(
    ("net", "given", "wanted"),
    [
        (A + B, {"a": (2, 3)}, {"b": (2, 3)}),
        (A + B, {"a": (0, 3), "b": (1, 0)}, {"a": (1, 3), "b": (1, 3)}),
        (A * B, {"a": (2, 5, 4), "b": (0, 5, 1)}, {"b": (2, 5, 1)}),
        (A + B, {"a": (2, 5, 4), "b": (1, 0, 4)}, {"b": (1, 5, 4)}),
        (A * B + X, {"b": (1,), "x": (2, 5, 4)}, {"a": (2, 5, 4)}),
        (sym.add_n(A + B, X), {"b": (4,), "x": (2, 5, 4)}, {"a": (2, 5, 4)}),
        (A @ B, {"a": (2, 5, 4), "b": (0, 8)}, {"b": (4, 8)}),
        (A @ B + X, {"a": (2, 5, 3), "b": (0, 0), "x": (2, 5, 4)}, {"b": (3, 4)}),
        (sym.einsum("bld,de->ble", A, B) + X, {"a": (2, 5, 3), "x": (2, 5, 4)}, {"b": (3, 4)}),
        (sym.where(A > 0, B, 0), {"a": (2, 3)}, {"b": (2, 3)}),
        (sym.elemwise_add(A[:, None], B), {"b": (2, 1, 3)}, {"a": (2, 3)}),
    ],
)
def test_unknown_shapes_are_inferred(net, given, wanted):
    for one in (net, pickle.loads(pickle.dumps(net))):
        found = dict(zip(one.list_arguments(), one.infer_shape(**given)[0]))
        assert found == given | wanted


def test_a_guess_that_fails_says_so_and_is_left_out_of_partial_shapes():
    net = sym.softmax(A + sym.var("v", shape=(4,)), axis=1)
    assert net.infer_shape_partial()[0] == [(), (4,)]
    with pytest.raises(mx.MXNetError, match="to have one shape"):
        net.infer_shape()


def test_the_number_of_entries_is_not_guessed_to_be_one():
    matrix = scipy.sparse.csr_array(np.float32([[1, 0, 2], [0, 3, 0]]))
    net = (sym.sparse.values(sym.var("m", stype="csr")) * B).sum()
    assert net.eval(m=matrix, b=np.float32([2]))[0].asscalar() == 12


@pytest.mark.parametrize(
    ("net", "shapes", "words"),
    [
        (A - B, {"a": (8, 1), "b": (8,)}, r"b\[\.\.\., None\]"),
        (A > B, {"a": (3, 3), "b": (3, 3, 1)}, "every element with every other"),
        (sym.where(A, B, 0), {"a": (8, 1), "b": (8,)}, "every element with every other"),
        (sym.where(A, B, 0), {"a": (3,), "b": (2, 3)}, r"condition\[None\]"),
        (sym.where(A, B, -1e9), {"a": (3,), "b": (3, 3)}, r"condition\[:, None\] for the rows"),
        (sym.where(np.arange(3) < 2, A, B), {"a": (3, 3), "b": (3, 3)}, "rows or the last axis"),
        (sym.where(A, B, B[:1]), {"a": (3,), "b": (3, 3)}, "rows or the last axis"),
        (sym.where(A, B, B * 2), {"a": (3,), "b": (2, 3)}, "chooses rows"),
        (A * B, {"a": (2, 5, 4), "b": (2, 5)}, r"write b\[\.\.\., None\]"),
        (sym.elemwise_add(A, B), {"a": (2, 3), "b": (3,)}, "is needed"),
        (A @ B, {"a": (2, 3), "b": (4, 3)}, r"\.T"),
        (A[:, 3], {"a": (2, 3)}, "axis 1, of size 3"),
        (A[:, :, 1:], {"a": (2, 3)}, "at most 2"),
        (A.reshape(B.shape[0], -1), {"a": (2, 3), "b": (4,)}, "cannot reshape"),
        (sym.einsum("ij,jk->ik", A, B), {"a": (2, 3), "b": (4, 3)}, "'j'.*3 and 4"),
        (sym.einsum("ij,jk->iz", A, B), {"a": (2, 3), "b": (3, 3)}, "in some operand"),
        (A + B.astype("int64") + X.astype("float32"), {"a": (4,), "b": (4,), "x": (2, 5, 4)}, "astype"),
        (A.astype("int64").sum() / A.shape[0], {"a": (2,)}, "has fractions"),
        (A.astype("int64") * (A.shape[0] / 4), {"a": (2,)}, "has fractions"),
        (sym.softmax(sym.var("a", stype="csr")), {"a": (2, 3)}, "made dense"),
        (A.astype("int64") * np.array([0.5]), {"a": (2,)}, "holds 0.5"),
    ],
)
def test_an_error_at_bind_gives_the_cure_and_the_line(net, shapes, words):
    with pytest.raises(mx.MXNetError, match=words) as caught:
        net.simple_bind(mx.cpu(), "null", fallback="error", **shapes).forward()
    assert f'File "{__file__}", line' in str(caught.value)


def test_an_error_while_running_shows_the_line_that_made_the_node():
    found = A[B]  # the line in question
    with pytest.raises(mx.MXNetError, match=r"out of range.*\n.*\n.*line \d+\n +found = A\[B\]  # the line in"):
        value(sym.relu(found), a=np.ones((2, 3), "f"), b=[2])


def test_an_index_that_turns_out_to_hold_bools_is_refused():
    with pytest.raises(mx.MXNetError, match="use where"):
        value(A[B], a=np.ones(3, "f"), b=[True, False, True])


def test_no_file_holds_a_path():
    net = sym.FullyConnected(A + B, num_hidden=2)
    assert "test_numpy" not in net.tojson() and b"test_numpy" not in pickle.dumps(net)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: A[A > 0], "use where"),
        (lambda: A[(A > 0)[:, 0]], "use where"),
        (lambda: A[np.array([True, False])], "use where"),
        (lambda: A[(A > 0) * (A < 3)], "use where"),
        (lambda: A[:, True], "use where"),
        (lambda: A[0, :, [1]], "second step"),
        (lambda: X[sym.arange(X.shape[0]), A], "take_along_axis"),
        (lambda: A[..., 0, ...], "only one"),
        (lambda: A[:1.5], "whole numbers"),
        (lambda: sym.split(A, 2)[:, 0], "pick one"),
        (lambda: sym.split(A, 2).shape, "index it"),
        (lambda: len(A.shape), r"shape=\(0, 50\)"),
        (lambda: range(X.shape[0]), r"x\.shape\[0\] is not known"),
        (lambda: X.shape[0] == 3, "not known"),
        (lambda: sym.FullyConnected(A, num_hidden=A.shape[1] * 2), r"\(a\.shape\[1\] \* 2\)"),
        (lambda: sym.concat([A, B], 1, axis=1), "one axis"),
        (lambda: sym.concat([A, B], axis=None), "needs an axis"),
        (lambda: sym.concatenate([A, B], axis=None), "needs an axis"),
        (lambda: A.transpose(0, 1), r"write \.T"),
        (lambda: 0 < A < 1, "write &"),
        (lambda: np.where(A > 0, A, 0), "mx.sym.where"),
        (lambda: (A > 0) & 6, "masks of 0 and 1"),
        (lambda: sym.BatchNorm(A, moving_mean=np.zeros(3)), "must be a variable"),
        (lambda: sym.constant(scipy.sparse.eye(3)), "dense"),
    ],
)
def test_a_mistake_is_refused_at_once(build, words):
    with pytest.raises(mx.MXNetError, match=words):
        build()


@pytest.mark.parametrize("key", [np.s_[..., None, 1:, None], np.s_[None, 0, None, ..., None, None, -1, ::-2]])
def test_new_axes_on_both_sides_of_an_ellipsis(key):
    array = np.arange(24, dtype="f").reshape(2, 3, 4)
    assert value(A[key], a=array).asnumpy().tolist() == array[key].tolist()


def test_logsumexp_of_a_line_that_is_all_masked():
    scores = np.float32([[-np.inf, -np.inf], [-1e9, -1e9], [0, -np.inf]])
    executor = sym.logsumexp(A, axis=1).simple_bind(mx.cpu(), a=scores.shape)
    assert executor.forward(is_train=True, a=scores)[0].asnumpy().tolist() == [-np.inf, -1e9, 0]
    executor.backward(np.ones(3))
    assert executor.grad_dict["a"].asnumpy().tolist() == [[0, 0], [0.5, 0.5], [1, 0]]


def test_binary_cross_entropy_refuses_a_label_that_is_no_chance():
    with pytest.raises(mx.MXNetError, match="a label is -1"):
        value(sym.binary_cross_entropy_with_logits(A, B), a=np.float32([1, 2]), b=[1, -1])


def test_the_bits_of_integers_are_not_taken_for_truths():
    assert_array_equal(value(~A & B, a=[0, 1, 0], b=[1, 1, 0]), [1, 0, 0])
    with pytest.raises(mx.MXNetError, match="holds 2"):
        value(A & B, a=[2, 1], b=[1, 1])
    with pytest.raises(mx.MXNetError, match="holds 2"):
        ~mx.nd.array([2], dtype="int64")


def test_a_mask_of_ids_does_not_make_an_input_an_integer():
    net = (sym.var("ids", dtype="int64") != 0) & (A > 0)
    assert net.simple_bind(mx.cpu(), "null", ids=(2,)).arg_dict["a"].dtype == np.float32


def test_sizes_are_numbers_where_they_cannot_change():
    _, length, width = sym.FullyConnected(X, num_hidden=6, flatten=False).shape
    assert (type(length), length, width) == (int, 5, 6)
    assert A.shape[:2] == (A.shape[0], A.shape[1])


def test_a_declared_batch_size_reads_as_a_number_and_still_follows_the_batch():
    x = sym.var("x", shape=(4, 3))
    assert x.shape == (4, 3) and np.ones(x.shape).size == 12
    assert_array_equal(value((x * 1).reshape(-1, x.shape[0]) / x.shape[0], x=np.ones((2, 3))), np.full((3, 2), 0.5))


def test_arrays_of_a_symbolic_size():
    rows = A.shape[0]
    made = [sym.tril(sym.ones((rows, rows))), sym.full((rows + 1,), 7), sym.arange(1, rows), B[..., :rows]]
    made += [sym.broadcast_to(B, (rows, 0)), B * (rows % 2)]
    found = sym.Group(made).eval(a=np.zeros(3), b=np.float32([[1, 2, 3, 4]]))
    wanted = [np.tri(3), [7] * 4, [1, 2], [[1, 2, 3]], [[1, 2, 3, 4]] * 3, [[1, 2, 3, 4]]]
    assert [one.asnumpy().tolist() for one in found] == [np.asarray(one).tolist() for one in wanted]


def test_a_size_meets_numpys_functions_and_numbers():
    width = A.shape[-1]
    made = [
        A / np.sqrt(width),
        np.float32(2) * width + A,
        np.ones(4) / width * A,
        A.reshape(np.int64(2) * width // 4, -1),
    ]
    found = sym.Group(made).eval(a=np.ones((1, 4), "f"))
    assert [one.asnumpy().tolist() for one in found] == [[[0.5] * 4], [[9] * 4], [[0.25] * 4], [[1, 1]] * 2]


def test_a_loss_that_is_divided_by_the_rows_counts_as_a_mean():
    errors = sym.FullyConnected(A, num_hidden=1) ** 2
    module = mx.mod.Module(sym.MakeLoss(errors.sum() / errors.shape[0]), ["a"], None)
    module.bind([("a", (8, 3))])
    module.init_params()
    with pytest.raises(mx.MXNetError, match="already a mean"):
        module.init_optimizer(optimizer="sgd")


def test_a_bias_is_not_given_a_row_for_each_place_in_the_batch():
    def bind(bias, rows):
        module = mx.mod.Module(sym.MakeLoss(A @ sym.var("weight", shape=(0, 3)) + bias), ["a"], None)
        module.bind([("a", (rows, 4))])
        module.init_params(mx.init.Zero())
        return module.get_params()[0]["bias"].shape

    with pytest.raises(mx.MXNetError, match=r"Variable\('bias', shape=\(3,\)\)"):
        bind(sym.var("bias"), 4)
    assert bind(sym.var("bias"), 1) == (1, 3)
    assert bind(sym.var("bias", shape=(4, 3)), 4) == (4, 3)


def test_softmax_takes_its_axis_by_position():
    assert value(A.softmax(0), a=np.ones((2, 4), "f")).asnumpy().tolist() == [[0.5] * 4] * 2


def test_a_constant_is_copied_is_no_argument_and_keeps_ids_exact():
    ids = np.array([2**60 + 1, 3])
    net = pickle.loads(pickle.dumps(ids == A))
    ids[0] = 0
    assert net.list_arguments() == ["a"]
    assert_array_equal(value(net, a=[2**60 + 1, 2**60]), [1, 0])
    assert_array_equal(value(net, a=[2**60, 3]), [0, 1])


def test_sparse_operands_stay_sparse():
    x, dense = sym.var("x", stype="csr"), np.float32([[1, 0, 2], [0, 3, 0]])
    scale = np.float32([[2], [3]])
    net = sym.Group([x + x, x * scale, scale * x, x[:, 1:], x[..., :2], sym.einsum("nd,ed->en", x, dense)])
    found = net.bind(mx.cpu(), {"x": scipy.sparse.csr_array(dense)}, fallback="error").forward()
    assert [one.stype for one in found] == ["csr"] * 5 + ["default"]
    for one, wanted in zip(
        found, [2 * dense, dense * scale, dense * scale, dense[:, 1:], dense[:, :2], dense @ dense.T]
    ):
        assert_array_equal(one.asnumpy(), wanted)


@pytest.mark.parametrize(
    "expression",
    [
        "t * v + np.arange(4)",
        "t - t.mean(axis=-1, keepdims=True)",
        "t[:, 1:3] * t[..., ::2] + t[:, -1, None]",
        "t @ w.T",
        "(t[:, :, None] @ t[:, None]).reshape(t.shape[0], -1) / t.shape[0]",
        "sym.where((t > 0) & ~(v > 1), t, -1)",
        "sym.where(w[:1] > 0, t, v) + sym.where(t[:, 0] > 0, t, t * v)",
        "sym.concat([t, sym.gelu(t), sym.silu(t)], axis=-1)",
        "sym.einsum('nhd,hde->nhe', t.reshape(-1, 2, 2), w.reshape(2, 2, 3))",
        "sym.RMSNorm(t, v) * sym.logsumexp(t, axis=1, keepdims=True)",
        "sym.tril(t.reshape(-1, 2, 2))",
    ],
)
def test_the_row_analysis_sees_through(expression):
    rng = np.random.default_rng(0)
    arrays = {"t": rng.normal(size=(3000, 4)), "v": rng.normal(size=4), "w": rng.normal(size=(3, 4))}
    names = {"t": sym.var("t", sparse_grad=True), "v": sym.var("v"), "w": sym.var("w"), "sym": sym, "np": np}
    table, ids = eval(expression, names), np.array([5, 2999, 5])
    net = table[sym.var("ids", dtype="int64")]
    shapes = {name: (arrays | {"ids": ids})[name].shape for name in net.list_arguments()}
    executor = net.simple_bind(mx.cpu(), {"t": "write"}, fallback="strict", **shapes)
    given = {name: array for name, array in arrays.items() if name in shapes}
    (found,) = executor.forward(is_train=True, ids=ids, **given)
    executor.backward(mx.nd.ones(found.shape))
    assert_allclose(found.asnumpy(), table.eval(**given)[0].asnumpy()[ids], 1e-5, 1e-6)
    assert executor.grad_dict["t"].indices.asnumpy().tolist() == [5, 2999]


def test_a_product_does_not_copy_a_transposed_operand():
    executor = (X @ X.transpose(0, 2, 1) @ A.T).simple_bind(mx.cpu(), x=(2, 5, 4), a=(3, 5))
    assert {row.kernel for row in executor.explain().rows if row.operator == "transpose"} == {"none"}


@pytest.mark.parametrize(
    ("net", "operators"),
    [
        (A + B, ["elemwise_add"]),
        (X * sym.var("v", shape=(4,)), ["broadcast_mul"]),
        (X @ sym.var("w", shape=(4, 3)), ["dot"]),
        (A @ B, ["_npi_matmul"]),
        (A[:, 1:, None, -1], ["slice", "slice_axis", "expand_dims", "squeeze"]),
        (X.reshape(X.shape[0], -1) / X.shape[-1], ["Reshape", "_div_scalar"]),
        (sym.where(~A, B, 0), ["_copy", "logical_not", "zeros_like", "where"]),
    ],
)
def test_a_file_names_the_operators_that_mxnet_runs(net, operators):
    text = net.tojson()
    assert [node["op"] for node in json.loads(text)["nodes"] if node["op"] != "null"] == operators
    assert sym.load_json(text).tojson() == text


def test_a_symbol_that_has_been_bound_is_saved_for_those_shapes():
    net = (A - A.mean(axis=1, keepdims=True)) @ B
    net.simple_bind(mx.cpu(), a=(2, 3), b=(3, 4))
    loaded = sym.load_json(net.tojson())
    assert [node["op"] for node in json.loads(loaded.tojson())["nodes"][2:]] == ["broadcast_sub", "null", "dot"]
    stack = np.arange(24, dtype="f").reshape(2, 3, 4)
    assert_array_equal(value(loaded, a=np.float32([[0, 1, 2]]), b=stack), np.float32([[-1, 0, 1]]) @ stack)


def test_symbolic_sizes_need_no_program_for_each_batch(monkeypatch, ctx):
    rows, length, _ = X.shape
    net = (X.reshape(rows * length, -1) @ np.ones((4, 2))).sum(axis=0) / rows
    module = mx.mod.Module(net, ["x"], None, context=ctx)
    module.bind([("x", (8, 5, 4))], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([np.ones((8, 5, 4), "f")]))
    monkeypatch.setattr(Program, "__init__", lambda *_, **__: pytest.fail("it compiles again"))
    for count in (3, 1, 11):
        module.forward(mx.io.DataBatch([np.ones((count, 5, 4), "f")]))
        assert module.get_outputs()[0].asnumpy().tolist() == [20, 20]
