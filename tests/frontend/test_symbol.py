"""Symbols: names, attributes, structure and inference."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symrt as mx

sym = mx.sym
X, Y = sym.var("x"), sym.var("y")


@pytest.fixture(autouse=True)
def _count_from_zero():
    with mx.name.NameManager():
        yield


def test_names_follow_the_spelling_of_the_call():
    made = [
        X + Y,
        X - Y,
        X * Y,
        X / Y,
        X + 1,
        1 - X,
        -X,
        X > 1,
        X < 1,
        X.sum(),
        sym.split(X, 2),
        sym.sparse.retain(X, Y),
    ]
    assert [symbol.name for symbol in made] == [
        *("_plus0", "_minus0", "_mul0", "_div0", "_plusscalar0", "_rminusscalar0", "_mulscalar0", "_greater_scalar0"),
        *("_lesser_scalar0", "sum0", "split0", "retain0"),
    ]


def test_missing_inputs_become_variables():
    net = sym.SoftmaxOutput(sym.BatchNorm(sym.FullyConnected(X, bias=Y, num_hidden=2), name="bn"))
    assert net.list_arguments() == ["x", "fullyconnected0_weight", "y", "bn_gamma", "bn_beta", "softmaxoutput0_label"]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.list_inputs()[5:7] == ["bn_moving_mean", "bn_moving_var"]
    assert net.attr_dict()["bn_moving_var"] == {"__init__": '["one", {}]'}


def test_prefix():
    with mx.name.Prefix("a_"):
        inner = sym.FullyConnected(X.relu(), num_hidden=1, no_bias=True, name="fc")
    assert inner.get_internals().list_outputs() == ["x", "a_relu0_output", "a_fc_weight", "a_fc_output"]
    assert X.relu().name == "relu0"


def test_attributes_are_text_that_mxnet_can_read():
    node = sym.reshape(X, shape=(np.int64(3), np.int32(-1)), reverse=np.False_, lr_mult=2)
    assert node.list_attr() == {"shape": "(3, -1)", "reverse": "False", "__lr_mult__": "2", "lr_mult": "2"}
    assert sym.cast(X, np.float16).attr("dtype") == "float16"
    assert sym.FullyConnected(X, num_hidden=4.0).attr("num_hidden") == "4"
    variable = sym.var("v", shape=np.array([2]), dtype="int32", stype="csr", wd_mult=0, __unit__="m")
    want = {"__shape__": "(2,)", "__dtype__": "4", "__storage_type__": "2", "__wd_mult__": "0", "__unit__": "m"}
    assert variable.list_attr() == want | {"wd_mult": "0"}


def test_attribute_scopes_nest():
    with mx.AttrScope(lr_mult="2", __group__="outer"), mx.AttrScope(__group__="inner"):
        found = sym.FullyConnected(sym.var("v", attr={"lr_mult": "3"}), num_hidden=1, name="fc").attr_dict()
    assert (found["v"]["lr_mult"], found["fc_weight"]["__lr_mult__"], found["fc"]["__group__"]) == ("3", "2", "inner")
    assert sym.var("after").list_attr() == {}


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: sym.FullyConnected(X, num_hiden=2), RuntimeError, "no attribute 'num_hiden'"),
        (lambda: sym.FullyConnected(X), RuntimeError, "needs the attribute 'num_hidden'"),
        (lambda: sym.relu(X, foo=1), RuntimeError, "no attribute 'foo'"),
        (lambda: sym.relu(foo=X), RuntimeError, "no input 'foo'"),
        (lambda: sym.relu(X, Y), TypeError, "name must be a string"),
        (lambda: sym.relu(sym.split(X, 2)), RuntimeError, "one output"),
        (lambda: X + mx.nd.ones(1), TypeError, "takes symbols"),
        (lambda: [1] * X, TypeError, "sym.constant"),
        (lambda: sym.var("v", size=3), ValueError, "'size'"),
        (lambda: sym.var("v", stype="coo"), ValueError, "'coo'"),
        (lambda: sym.var("v", shape=(-5,)), ValueError, "'v'"),
        (lambda: sym.var("v", attr={"a": 1}), ValueError, "strings"),
        (lambda: sym.Group([]), TypeError, "symbols"),
        (lambda: X["y"], ValueError, "'y'"),
        (lambda: sym.Group([X])[1], IndexError, "no output 1"),
        (lambda: X.infer_shape(z=(1,)), RuntimeError, "'z'"),
        (lambda: bool(X), mx.base.NotImplementedForSymbol, "bool"),
        (lambda: X.asnumpy(), mx.base.NotImplementedForSymbol, "asnumpy"),
    ],
)
def test_a_mistake_names_its_cause(build, error, words):
    with pytest.raises(error, match=words) as caught:
        build()
    assert isinstance(caught.value, mx.MXNetError)


def test_groups_and_outputs():
    group = sym.Group([sym.split(X, 2, name="s"), Y])
    assert group.list_outputs() == ["s_output0", "s_output1", "y"]
    assert (len(group), group.name, repr(group)) == (3, None, "<Symbol group [s, s, y]>")
    assert [one.list_outputs() for one in (group[1], group["y"], group[-3])] == [["s_output1"], ["y"], ["s_output0"]]
    assert [one.name for one in group] == ["s", "s", "y"] and group[:2].name == "s"
    assert group.get_children().list_outputs() == ["x"] and X.get_children() is None


def test_composition_leaves_the_original_alone():
    inner = X.square() + Y
    composed = inner(x=Y * 2, name="top")
    assert (composed.name, composed.list_arguments(), inner.list_arguments()) == ("top", ["y"], ["x", "y"])
    assert composed.eval(y=mx.nd.array([3]))[0].asscalar() == 39


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda symbol: pickle.loads(pickle.dumps(symbol))])
def test_copies(clone):
    net = sym.BatchNorm(sym.var("v", shape=(2, 3), dtype="float64") / 3)
    assert clone(net).tojson() == net.tojson()
    assert clone(net).infer_shape() == net.infer_shape()


def test_shapes():
    net = sym.FullyConnected(X, num_hidden=4)
    assert net.infer_shape(x=(2, 3)) == net.infer_shape((2, 3)) == ([(2, 3), (4, 3), (4,)], [(2, 4)], [])
    assert net.infer_shape(x=(0, 3)) == net.infer_shape() == (None, None, None)
    assert net.infer_shape_partial(x=(0, 3))[1] == [(0, 4)]
    assert (X + Y).infer_shape_partial() == ([(), ()], [()], [])
    assert (X + Y).infer_shape(x=(0, 3), y=(2, 0))[1] == [(2, 3)]
    with pytest.raises(mx.MXNetError, match=r"sum_node.*\(2,\).*\(3,\)"):
        sym.elemwise_add(X, Y, name="sum_node").infer_shape(x=(2,), y=(3,))


def test_dtypes():
    net = sym.Group([X + Y, X.astype("int32")])
    assert net.infer_type(y="float16") == ([np.float16] * 2, [np.float16, np.int32], [])
    assert net.infer_type() == (None, None, None)
    assert net.infer_type_partial() == ([None, None], [None, np.int32], [])


def test_storage_types():
    net = sym.Group([X.square(), X.exp(), sym.dot(X, Y, transpose_a=True), sym.var("z", stype="row_sparse") * 2])
    want = (["csr", "default", "row_sparse"], ["csr", "default", "row_sparse", "row_sparse"], [])
    assert net.infer_storage_type(x="csr") == want
    with pytest.raises(mx.MXNetError, match="'coo'"):
        net.infer_storage_type(x="coo")


def test_functions_of_two_operands_and_of_none():
    x, y = np.array([3.0, 1]), np.array([4.0, 0])
    group = sym.Group([sym.maximum(X, Y), sym.minimum(2, X), sym.hypot(X, Y), sym.pow(2, X), 7 % X, X >= Y])
    assert_array_equal(group.eval(x=x, y=y), [[4, 1], [2, 1], [5, 1], [8, 2], [1, 0], [0, 1]])
    constants = sym.Group([sym.zeros(2), sym.ones(2), sym.full(2, 7), sym.arange(2), sym.linspace(1, 3, 2)])
    assert_array_equal(constants.eval(), [[0, 0], [1, 1], [7, 7], [0, 1], [1, 3]])


def test_to_networkx():
    parts = sym.split(X, 2, name="x")
    graph = sym.dot(parts[1], parts[1], transpose_a=True, name="product").to_networkx()
    assert list(graph) == list(nx.topological_sort(graph)) == ["x", "x#2", "product"]
    assert graph.nodes["product"] == {"op": "dot", "attrs": {"transpose_a": "True"}, "outputs": [0]}
    assert graph["x#2"]["product"] == {0: {"input": "lhs", "output": 1}, 1: {"input": "rhs", "output": 1}}


def test_nothing_recurses_over_a_long_chain():
    net = X
    for _ in range(5000):
        net = net + 1
    again = pickle.loads(pickle.dumps(net(x=Y)))
    assert again.infer_shape(y=(2,))[1] == [(2,)]
    assert len(again.get_internals()) == 5001
