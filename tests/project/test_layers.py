"""Imports point only downwards."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = [
    ["storage"],
    ["ops"],
    ["graph"],
    ["runtime"],
    ["frontend"],
    ["kvstore", "data", "viz", "onnx", "retrieval"],
    ["training"],
    ["distributed"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    """The sub-packages and modules of symrt that a file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == "symrt":
                    yield parts[1] if len(parts) > 1 else "symrt"


@pytest.mark.parametrize("layer", LEVEL)
def test_a_layer_imports_only_those_below(layer):
    paths = list((ROOT / layer if LEVEL[layer] < 2 else ROOT / "symrt" / layer).rglob("*.py"))
    upwards = [
        (str(path.relative_to(ROOT)), part)
        for path in paths
        for part in imported_parts(path)
        if part != layer and LEVEL.get(part, len(LAYERS)) >= LEVEL[layer]
    ]
    assert paths and not upwards


def test_importing_symrt_loads_nothing_heavy():
    code = "import sys, symrt; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    heavy = {"numba", "scipy", "networkx", "cupy", "mpi4py", "matplotlib", "onnx", "pandas", "sklearn"}
    assert "numpy" in loaded and not heavy & set(loaded)
