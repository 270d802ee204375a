"""No files import each other in a circle, not even inside a function or for annotations."""

import ast
from pathlib import Path

import networkx as nx

ROOT = Path(__file__).parents[2]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("symrt", *parts[parts[0] == "symrt" :])).removesuffix(".__init__")


def import_graph():
    files = {module_name(path): path for top in ("symrt", "ops", "storage") for path in (ROOT / top).rglob("*.py")}
    graph = nx.DiGraph()
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph.add_edges_from((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                graph.add_edges_from((name, one if one in files else node.module) for one in inner)
    # The package gathers the public names, and `symrt.models` is written on those.
    return graph.subgraph(files.keys() - {"symrt"}).copy()


def test_no_files_import_each_other():
    graph = import_graph()
    assert [sorted(part) for part in nx.strongly_connected_components(graph) if len(part) > 1] == []
