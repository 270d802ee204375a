"""Storage types against the table that was recorded from MXNet 1.9.1."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.record import OPERATORS
from tests.operators.calling import all_to_nd, call, function_of

SHARED = os.environ.get("SYMRT_SHARED")
TABLE = json.loads(Path(SHARED, "compat", "storage_types.json").read_text())["cases"] if SHARED else []


def corrected(case):
    """The cases in which symrt's result stays sparse, though MXNet's is dense. docs/mxnet.md lists them."""
    name, stype, attrs = case["op"], case["stypes"][0] if case["stypes"] else "default", case["attrs"]
    is_elementwise = name in ("_power_scalar", "Cast", "Dropout")
    moves_columns = name == "transpose" or (name in ("concat", "take") and attrs.get("dim", attrs.get("axis")) == 1)
    if not (is_elementwise or (moves_columns and stype == "csr" and (name != "concat" or case["stypes"][1] == "csr"))):
        return case
    gradients = [{"default": "csr"}.get(grad, grad) if stype == "csr" else grad for grad in case["grads"]]
    return case | {"nd": stype, "sym": stype, "fallback": False, "grads": gradients}


ACCEPTED = [corrected(case) for case in TABLE if case["nd"] != "error"]

pytestmark = pytest.mark.skipif(not SHARED, reason="set SYMRT_SHARED to the folder that holds compat/")


def cases(keep=lambda case: True):
    chosen = list(filter(keep, ACCEPTED))
    names = [
        "-".join([case["op"], *case["stypes"], *(f"{k}={v}" for k, v in case["attrs"].items())]) for case in chosen
    ]
    return pytest.mark.parametrize("case", chosen, ids=names)


def attrs_of(case):
    return {name: tuple(value) if isinstance(value, list) else value for name, value in case["attrs"].items()}


def inputs_of(case, ctx):
    rng, fixed = np.random.default_rng(0), case.get("values", {})
    arrays = [fixed.get(name, rng.uniform(0.1, 0.9, shape)) for name, shape in zip(case["inputs"], case["shapes"])]
    return all_to_nd([np.array(array, np.float32) for array in arrays], ctx, case["stypes"])


def simple_bind(case, ctx, wanted=(), dense_head=False, fallback="allow"):
    variables = [mx.sym.var(name, stype=stype) for name, stype in zip(case["inputs"], case["stypes"])]
    symbol = function_of(mx.sym, case["op"])(*variables, **attrs_of(case))
    symbol = mx.sym.cast_storage(symbol, stype="default") if dense_head else symbol
    reqs = {name: "write" if name in wanted else "null" for name in case["inputs"]}
    shapes = dict(zip(case["inputs"], map(tuple, case["shapes"])))
    return symbol.simple_bind(ctx, grad_req=reqs, fallback=fallback, **shapes)


@cases()
def test_eager_result(case, ctx):
    inputs = inputs_of(case, ctx)
    out = {"out": inputs[0]} if "sym" not in case else {}
    assert call(case["op"], inputs, attrs_of(case) | out, ctx)[0].stype == case["nd"]


@cases(lambda case: case.get("sym", "error") != "error")
def test_symbolic_result_and_no_needless_fallback(case, ctx):
    executor = simple_bind(case, ctx, fallback="allow" if case["fallback"] else "error")
    assert executor.forward()[0].stype == case["sym"]


@cases(lambda case: "sym" not in case and not case["fallback"])
def test_updates_have_a_sparse_rule_where_mxnet_has(case):
    op = OPERATORS[case["op"]]
    rule = op.storage_rule(op.parse(attrs_of(case)), case["stypes"], list(map(tuple, case["shapes"])))
    assert rule is not None or set(case["stypes"]) == {"default"}


@cases(lambda case: isinstance(case.get("grads"), list) or isinstance(case.get("grads_dense_head"), list))
def test_gradients(case, ctx):
    for field in "grads", "grads_dense_head":
        if isinstance(case.get(field), list):
            wanted = {name: stype for name, stype in zip(case["inputs"], case[field]) if stype}
            executor = simple_bind(case, ctx, wanted, dense_head=field != "grads")
            assert {name: executor.grad_dict[name].stype for name in wanted} == wanted, field
            for name, array in zip(case["inputs"], inputs_of(case, ctx)):
                array.copyto(executor.arg_dict[name])
            if wanted:
                executor.backward([out.copy() for out in executor.forward(is_train=True)])
