"""The stubs for editors. `make lint` has mypy check them, and the examples against them."""

import ast
import subprocess
import sys

import pytest

import symrt as mx
from tools.operator_stubs import FOLDER

MODULES = {"nd": mx.nd, "sym": mx.sym, "nd_sparse": mx.nd.sparse, "sym_sparse": mx.sym.sparse}


def test_the_stubs_are_current():
    """In a process of its own, since other tests define operators."""
    code = "from tools.operator_stubs import render; print([p.name for p, t in render().items() if p.read_text() != t])"
    stale = subprocess.check_output([sys.executable, "-c", code], cwd=FOLDER.parents[2], text=True)
    assert stale.strip() == "[]", "run: python -m tools.operator_stubs"


@pytest.mark.parametrize("name", MODULES)
def test_each_operator_of_a_module_is_in_its_stub(name):
    module, tree = MODULES[name], ast.parse((FOLDER / f"{name}.pyi").read_text(encoding="utf-8"))
    stubbed = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    assert stubbed == {key for key in dir(module) if hasattr(getattr(module, key), "__signature__")}
