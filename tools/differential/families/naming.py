"""The names and attributes that nodes get, inside scopes too, and the JSON that holds them."""

import json
from collections.abc import Iterator
from typing import Any

from tools.differential.families._draw import Rng
from tools.differential.families._graphs import build_graph, draw_graph

WEIGHT = 3


def draw(rng: Rng) -> dict[str, Any]:
    return draw_graph(rng)


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    net = build_graph(mx, case)
    yield "symbol", net
    yield "internals", net.get_internals().list_outputs()
    yield "inputs", net.list_inputs()
    yield "attributes", net.attr_dict()
    text = net.tojson()
    yield "graph", json.loads(text) | {"attrs": None}  # those name the library's and the format's versions
    yield "text", text.rpartition('"attrs"')[0]
