"""A Symbol's networkx graph: its order, and that it is built once."""

import gc
import json
import weakref
from unittest import mock

import numpy as np
import pytest

import symrt as mx
from symrt.graph import symbolic

sym = mx.sym


def random_network(rng):
    """Some outputs, and each node's inputs by name. Nodes repeat among inputs and outputs, and some are unused."""
    made = {name: sym.var(name) for name in "abcd"}
    inputs = {name: [] for name in made}
    for number in range(25):
        name = f"n{number}"
        inputs[name] = rng.choice(list(made), rng.integers(1, 4)).tolist()
        made[name] = sym.add_n(*[made[source] for source in inputs[name]], name=name)
    heads = rng.choice(list(made), 4).tolist()
    return sym.Group([made[name] for name in heads]), heads, inputs


def left_to_right(names, inputs, done):
    for name in names:
        if name not in done:
            left_to_right(inputs[name], inputs, done)
            done.append(name)
    return done


@pytest.mark.parametrize("seed", range(20))
def test_order_and_ancestors_are_those_of_a_recursive_walk(seed):
    net, heads, inputs = random_network(np.random.default_rng(seed))
    order = left_to_right(heads, inputs, [])
    assert [part.name for part in net.get_internals()] == order
    assert [node["name"] for node in json.loads(net.tojson())["nodes"]] == order
    assert net.list_arguments() == [name for name in order if not inputs[name]]
    for node in net._graph:
        assert {one.name for one in net._graph.ancestors(node)} == set(left_to_right([node.name], inputs, []))


def test_a_chain_may_be_deeper_than_the_interpreters_stack():
    net = sym.var("x")
    for _ in range(3000):
        net = -net
    assert len(net.get_internals()) == 3001
    assert net.infer_shape(x=(2,))[1] == [(2,)]


def test_listing_inferring_saving_and_binding_share_one_graph():
    with mock.patch.object(symbolic, "_connect", wraps=symbolic._connect) as connect:
        net = sym.FullyConnected(sym.var("x"), num_hidden=2)
        assert not connect.called
        net.list_arguments(), net.infer_shape(x=(1, 3)), net.infer_type(), net.infer_storage_type(), net.tojson()
        net.simple_bind(mx.cpu(), x=(2, 3)).reshape(x=(1, 3))
    assert connect.call_count == 1


def test_a_graph_goes_with_its_symbol_and_the_users_copy_is_apart():
    net = sym.var("x") + 1
    net.to_networkx().clear()
    assert len(net.to_networkx()) == 2
    graph = weakref.ref(net._graph)
    del net
    gc.collect()
    assert graph() is None
