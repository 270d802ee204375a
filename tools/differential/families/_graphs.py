"""Small random graphs, built in every way that a program can write one. Every node has the shape SHAPE."""

import contextlib
from collections.abc import Callable
from typing import Any

from tools.differential.families._draw import Rng, chance, choose, integer, some

SHAPE = (4, 4)
Step = Callable[..., Any]  # (mx.sym, a, b, **options)

# These take no name and no attributes.
PLAIN: dict[str, Step] = {
    "arithmetic": lambda s, a, b: (a + b) * a - b / (abs(a) + 1),
    "with numbers": lambda s, a, b: 2 * (1 - a) / 4.0 + 3 / (2**b),
    "negative": lambda s, a, b: -(a**2),
    "modulo": lambda s, a, b: a % 100 + 0.25 % b.exp() + a % (b.square() + 99),
    "comparisons": lambda s, a, b: (a > b) + (a <= 1) + (0 != b) + (a == a),  # noqa: SIM300
    "extremes": lambda s, a, b: s.maximum(a, b) + s.minimum(1, a) + s.hypot(a, 2) + s.pow(2, b.tanh()),
    "methods": lambda s, a, b: a.reshape((2, -1)).reshape(shape=[4, 4]).transpose().clip(-5, 5),
    "axes": lambda s, a, b: a.expand_dims(0).squeeze().flatten(),
    "split_v2": lambda s, a, b: s.concat(*s.split_v2(a, (1, 3), axis=1), dim=1),
    "constants": lambda s, a, b: a * s.ones(SHAPE) + s.full(SHAPE, 2) - s.eye(4) + s.arange(16).reshape(SHAPE),
}
NAMED: dict[str, Step] = {
    "layer": lambda s, a, b, **options: s.FullyConnected(a, num_hidden=4, **options),
    "layer with a weight": lambda s, a, b, **options: s.FullyConnected(a, weight=b, num_hidden="4", **options),
    "normalized": lambda s, a, b, **options: s.BatchNorm(data=a, eps=1e-3, **options),
    "activation": lambda s, a, b, **options: s.Activation(a, "tanh", **options),
    "prelu": lambda s, a, b, **options: s.LeakyReLU(a, act_type="prelu", **options),
    "dropout": lambda s, a, b, **options: s.Dropout(a, p=0.25, **options),
    "split": lambda s, a, b, **options: s.Concat(*s.split(a, 2, **options)),
    "sum": lambda s, a, b, **options: s.add_n(a, b, a, **options),
    "sparse": lambda s, a, b, **options: s.sparse.dot(a, b, transpose_b=True, **options),
    "sorted": lambda s, a, b, **options: s.topk(a, k=4, ret_typ="both", **options)[0].sort(),
    "loss": lambda s, a, b, **options: s.LinearRegressionOutput(a, **options),
}


def draw_graph(rng: Rng) -> dict[str, Any]:
    steps = []
    for number in range(integer(rng, 1, 4)):
        kind = choose(rng, [*PLAIN, *NAMED])
        options = some(rng, name=[f"n{number}"], attr=[{"__note__": "a"}, {"lr_mult": "3"}], wd_mult=[0.5])
        steps.append(
            {
                "kind": kind,
                "inputs": [integer(rng, 0, number + 1) for _ in range(2)],
                "options": options if kind in NAMED else {},
                "prefix": f"p{number}_" if chance(rng, 0.2) else None,
                "scope": some(rng, ctx_group=["g"], __note__=["b"], lr_mult=["2"]) if chance(rng, 0.3) else {},
            }
        )
    settings = {"shape": [SHAPE, (0, 4)], "lr_mult": [2], "wd_mult": [0.0], "init": ["one"], "stype": ["default"]}
    variables = {name: some(rng, attr=[{"unit": "m"}], __kept__=[1], **settings) for name in "xy"}
    return {"variables": variables, "steps": steps, "outputs": integer(rng, 1, 2)}


def build_graph(mx: Any, case: dict[str, Any]) -> Any:
    made = [mx.sym.var(name, **_copied(settings)) for name, settings in case["variables"].items()]
    for step in case["steps"]:
        prefix = mx.name.Prefix(step["prefix"]) if step["prefix"] else contextlib.nullcontext()
        with prefix, mx.AttrScope(**step["scope"]):
            build = (PLAIN | NAMED)[step["kind"]]
            made.append(build(mx.sym, *(made[i] for i in step["inputs"]), **_copied(step["options"])))
    return made[-1] if case["outputs"] == 1 else mx.sym.Group(made[-2:])


def _copied(options: dict[str, Any]) -> dict[str, Any]:
    """MXNet writes into the `attr` dict that it is given."""
    return {key: dict(value) if isinstance(value, dict) else value for key, value in options.items()}
