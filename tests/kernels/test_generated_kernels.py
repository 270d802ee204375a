"""The kernels that are traced from formulas, and what the cache knows of them."""

import ast
import ctypes
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

import symrt as mx
from symrt.ops.cpu import cache, generated, jit, processor, traced
from symrt.storage.dtypes import FLOAT32, INT64

FOLDER = Path(generated.__file__).parent


def imported_files(name):
    """A file of ops/cpu, and all of ours that it imports, directly or not. An import for annotations is indented."""
    found = {name}
    for node in ast.parse((FOLDER / name).read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("symrt") and not node.module.endswith("errors"):
            assert node.module.startswith("symrt.ops.cpu"), f"{name} must take what {node.module} has as a setting"
            modules = [alias.name for alias in node.names] if node.module == "symrt.ops.cpu" else [node.module]
            for module in modules:
                found |= imported_files(module.rpartition(".")[2] + ".py")
    return found


@pytest.fixture(scope="module")
def recipes():
    """Of the generated kernels of a step that has each kind, and of a kernel from each traced file of kernels/."""
    found, make = {}, generated.traced_kernel

    def noting(*arguments):
        kernel = make(*arguments)
        found[kernel.name] = kernel.recipe
        return kernel

    rows = mx.sym.take(mx.sym.var("weight", shape=(20_000, 16)), mx.sym.var("data"))
    module = mx.mod.Module(mx.sym.MakeLoss(mx.sym.tanh(rows)), label_names=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generated, "traced_kernel", noting)
        module.bind([("data", (64,))])
        module.init_params()
        module.init_optimizer(optimizer="adam")
        module.forward_backward(mx.io.DataBatch([mx.nd.arange(64)]))
        module.update()
    assert set(found) == {"map_formula", "update", "catch_up", "note_step"}
    written = [
        jit.kernel("products", "dots", FLOAT32),
        jit.kernel("blocks", "copy_block", FLOAT32, VECTOR=16),
        jit.kernel("table_rows", "take_rows", FLOAT32, INT64, LANES=16, EXACT=True),
    ]
    return [*found.values(), *(one.recipe for one in written)]


def test_the_key_covers_every_file_that_writes_the_code(recipes):
    for recipe in recipes:
        assert imported_files(recipe.arguments[0].replace(".", "/") + ".py") <= set(recipe.sources)


def test_another_process_compiles_them_without_numba_under_the_same_names(recipes, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMRT_CACHE_DIR", str(tmp_path))
    program = (
        "import pickle, sys; from symrt.ops.cpu import cache\n"
        "assert all(cache.machine_code(one, cache.symbol_of(one)) for one in pickle.load(sys.stdin.buffer))\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], input=pickle.dumps(recipes), check=True)
    assert {path.stem for path in tmp_path.glob("*.kernel")} == set(map(cache.symbol_of, recipes))


def test_every_small_formula_of_a_large_program_has_a_kernel():
    """A weight of 2**17 elements makes it large. Each formula is a different chain of three functions."""
    x, value = mx.sym.var("x"), np.linspace(0.1, 1, 8, dtype="f")
    chains = list(itertools.product(["sqrt", "square", "tanh"], repeat=3))
    outputs, expected = [], []
    for number, names in enumerate(chains):
        symbol, result = x + number / 100, value + number / 100
        for name in names:
            symbol, result = getattr(mx.sym, name)(symbol), getattr(np, name)(result)
        outputs.append(symbol)
        expected.append(result)
    net = mx.sym.Group([*outputs, -mx.sym.var("weight")])
    executor = net.bind(mx.cpu(), {"x": mx.nd.array(value), "weight": mx.nd.ones(2**17)})
    np.testing.assert_allclose([one.asnumpy() for one in executor.forward()[:-1]], expected, 1e-5)
    assert str(executor.explain()).count("(fused_loop)") == len(chains) + 1


@pytest.mark.parametrize("axis", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(3000, 3, 16), (41, 90, 37)])
def test_sums_take_no_term_from_the_lanes_beyond_a_row(shape, axis):
    """Those lanes hold zeros, for which this formula is 1."""
    rng = np.random.default_rng(0)
    x, w = rng.random(shape, "f"), rng.random((shape[1], 1), "f")
    net = mx.sym.sum(mx.sym.exp(mx.sym.broadcast_mul(mx.sym.var("x"), mx.sym.var("w"))), axis=axis)
    executor = net.bind(mx.cpu(), {"x": mx.nd.array(x), "w": mx.nd.array(w)})
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), np.exp(x * w, dtype="d").sum(axis), 1e-6)
    assert "(reference)" not in str(executor.explain())


@pytest.mark.parametrize("kept", [0, 77, 999])
@pytest.mark.parametrize("lazy", [False, True])
def test_an_update_moves_every_row_but_the_padding(lazy, kept):
    rows = mx.sym.Embedding(mx.sym.var("data"), None, 1000, 5, sparse_grad=lazy, padding_idx=kept, name="table")
    module = mx.mod.Module(mx.sym.MakeLoss(rows), label_names=None)
    module.bind([("data", (1000,))])
    module.init_params(mx.init.One())
    before = module.get_params()[0]["table_weight"].asnumpy()
    module.init_optimizer(optimizer=mx.optimizer.SGD(learning_rate=0.25, wd=1, lazy_update=True))
    module.forward_backward(mx.io.DataBatch([mx.nd.arange(1000)]))
    module.update()
    expected = np.full((1000, 5), 0.5, "f")
    expected[kept] = before[kept]
    np.testing.assert_array_equal(module.get_params()[0]["table_weight"].asnumpy(), expected)


def test_traced_numbers_convert_as_numpy_does():
    dtypes = list(map(np.dtype, ["uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]))
    cases = [
        (np.array([number]).astype(given), np.zeros(1, wanted))
        for given, wanted in itertools.product(dtypes, repeat=2)
        for number in ([100.75] if given.kind == "f" else [200, -3, 2**31 + 5])
    ]
    code = ir.Module()
    function = ir.Function(code, ir.FunctionType(ir.VoidType(), []), "convert_all")

    def array_of(values):
        address = traced.convert(values.ctypes.data, traced.INT64).ir
        pointer = traced.builder().inttoptr(address, traced.llvm_type(values.dtype).as_pointer())
        return traced.Pointer(pointer, values.dtype)

    with traced.tracing(ir.IRBuilder(function.append_basic_block())):
        for source, target in cases:
            array_of(target)[0] = array_of(source)[0]
        traced.builder().ret_void()
    with llvm.create_mcjit_compiler(llvm.parse_assembly(str(code)), processor.target_machine()) as engine:
        ctypes.CFUNCTYPE(None)(engine.get_function_address("convert_all"))()
    for source, target in cases:
        assert target == source.astype(target.dtype), (source, target)
