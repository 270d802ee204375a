"""symrt.models teaches the public API, so it may use nothing else but the column type, which it shares with mx.io."""

import ast
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import symrt as mx

ROOT = Path(__file__).resolve().parents[2]
NAMED_TUPLES = {"_asdict", "_replace", "_fields"}
COLUMN_LAYER = {
    f"symrt.data.{name}" for name in ("columns", "frames", "hashing", "kernels", "sources", "times", "values")
}


def private_uses(source):
    tree, modules = ast.parse(source), {"mx": mx, "sym": mx.sym}

    def module_of(node):
        if isinstance(node, ast.Attribute):
            found = getattr(module_of(node.value), node.attr, None) if module_of(node.value) else None
            return found if isinstance(found, ModuleType) else None
        return modules.get(getattr(node, "id", None))

    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [node.module] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]
            paths = [path for path in paths if path not in COLUMN_LAYER]
            is_plain = ast.unparse(node) == "import symrt as mx"
            yield from (p for p in paths if p.startswith("symrt") and not (p.startswith("symrt.models") or is_plain))
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            is_private = node.attr.startswith("_") and not node.attr.endswith("__") and node.attr not in NAMED_TUPLES
            if module := module_of(node.value):
                is_private = is_private or node.attr not in getattr(module, "__all__", ())
            if is_private and not is_own and (module or f"self.{node.attr}" not in source):
                yield ast.unparse(node)


def test_the_models_use_only_public_names():
    found = {path.name: list(private_uses(path.read_text())) for path in (ROOT / "symrt" / "models").rglob("*.py")}
    assert len(found) > 10 and not any(found.values()), found


@pytest.mark.parametrize(
    "line", ["from symrt.storage import atomic", "import symrt.data", "x._buffer", "sym._internal", "mx.training.x"]
)
def test_the_check_finds_private_names(line):
    assert list(private_uses(line))


def test_only_the_estimators_need_scikit_learn():
    code = "import sys; from symrt.models import Encoder, load; print({'sklearn', 'pandas', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"
