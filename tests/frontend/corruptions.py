"""Loads damaged files under a 1 GiB memory cap. Run as `python -m tests.frontend.corruptions KIND SEED COUNT`.

It fails on any exception but MXNetError, and prints how many files were refused and how many loaded.
"""

import copy
import json
import random
import resource
import struct
import sys
from pathlib import Path

import symrt as mx

FIXTURES = Path(__file__).parent / "fixtures"
PARAMS, SYMBOL = ((FIXTURES / name).read_bytes() for name in ("arrays.params", "model-symbol.json"))
EXTREMES = [0, 1, 2, -1, 33, 2**20, 2**28, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
TEXTS = [*map(str, EXTREMES), "", "None", "()", "(0, 0)", "(2, -7)", "(1,) * 9", "nan", "1e999", "9" * 5000, "\ud800"]
ODD_VALUES = [
    *EXTREMES,
    *TEXTS,
    None,
    True,
    1.5,
    [],
    {},
    [[]],
    [0],
    [0, 0, 0],
    [[0, 0, 0]] * 3,
    "Custom",
    "_map",
    "null",
]


def damage_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, kind = rng.randrange(len(content) + 1), rng.randrange(5)
        if kind == 0:
            content[at : at + 1] = rng.randbytes(1)
        elif kind == 1:
            del content[at : at + rng.choice([1, 4, 8, len(content)])]
        elif kind == 2:
            content[at:at] = content[rng.randrange(len(content) + 1) :][: rng.choice([4, 8, 60])]
        else:
            number = struct.pack("<q", rng.choice(EXTREMES))[: rng.choice([4, 8])]
            content[at - at % 4 : at - at % 4 + len(number)] = number
    return bytes(content)


def damage_document(rng):
    """The JSON stays valid: one of its values is replaced or removed, or a node becomes another operator."""
    document = json.loads(SYMBOL)
    if rng.random() < 0.4:
        op = rng.choice(sorted(mx.ops.core.record.OPERATORS.items()))[1]
        attrs = {key: rng.choice(TEXTS[:4] * 8 + TEXTS) for key in op.attrs if rng.random() < 0.6}
        document["nodes"][-1].update(op=op.name, attrs=attrs, inputs=[[0, 0, 0]] * rng.choice([1, 1, 1, 2, 2, 0, 3]))
        return json.dumps(document)
    holder, key = document, rng.choice(["nodes"] * 9 + ["heads"])
    while isinstance(child := holder[key], list | dict) and child and rng.random() < 0.9:
        holder, key = child, rng.choice(list(child) if isinstance(child, dict) else range(len(child)))
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return json.dumps(document)


def use_params(content):
    loaded = mx.nd.load_frombuffer(content)
    for array in loaded.values() if isinstance(loaded, dict) else loaded:
        (array if array.stype == "default" else array.data).asnumpy()


def use_symbol(text):
    net = mx.sym.load_json(text)
    assert mx.sym.load_json(net.tojson()).list_outputs() == net.list_outputs()
    net.list_arguments()


def huge_params():
    def file(*fields):
        return struct.pack("<3Q", 0x112, 0, 1) + b"".join(fields) + bytes(64)

    def shape(*sizes):
        return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)

    dense, csr = (struct.pack("<Ii", 0xF993FAC9, code) for code in (0, 2))
    place, int64 = struct.pack("<3i", 1, 0, 0), struct.pack("<i", 6)
    yield struct.pack("<3Q", 0x112, 0, 2**60)
    yield struct.pack("<5Q", 0x112, 0, 0, 2**60, 2**60)
    yield file(dense, shape(2**29), place)
    yield file(dense, shape(2**62, 4), place)
    yield file(dense, shape(0, 2**62, 2**62), place)
    yield file(dense, struct.pack("<i", 2**31 - 1))
    yield file(csr, shape(0), shape(2**40, 1), place, int64, shape(1), int64, shape(0))
    yield file(csr, shape(0), shape(2**40, 1), place, int64, shape(2**40 + 1), int64, shape(0))


def huge_symbols():
    def graph(op, inputs, **attrs):
        nodes = [{"op": "null", "name": "x", "inputs": []}, {"op": op, "name": "n", "attrs": attrs, "inputs": inputs}]
        return json.dumps({"nodes": nodes, "heads": [[1, 0, 0]]})

    yield "[" * 1_000_000
    yield '{"nodes":' * 200_000
    yield "1" * 1_000_000
    yield graph("relu", [[1, 0, 0]])
    yield graph("relu", [[2**40, 0, 0]])
    yield graph("relu", [[-1, 0, 0]])
    yield graph("relu", [[0, 1, 0]])
    yield graph("Concat", [[0, 0, 0]], num_args=str(2**40))
    yield graph("SliceChannel", [[0, 0, 0]], num_outputs=str(2**40))
    yield graph("_split_v2", [[0, 0, 0]], indices="()", sections=str(2**40))
    yield graph("Reshape", [[0, 0, 0]], shape="(" * 100_000)
    yield graph("null", [], __shape__="(" + "1," * 100_000 + ")")


def main(kind, seed, count):
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    rng, numbers = random.Random(seed), range(int(count))
    use, files = {
        "huge-params": (use_params, huge_params()),
        "huge-symbols": (use_symbol, huge_symbols()),
        "cut-params": (use_params, (PARAMS[:size] for size in range(len(PARAMS)))),
        "params": (use_params, (damage_bytes(rng, PARAMS) for _ in numbers)),
        "symbol-bytes": (use_symbol, (damage_bytes(rng, SYMBOL).decode(errors="replace") for _ in numbers)),
        "symbol-values": (use_symbol, (damage_document(rng) for _ in numbers)),
    }[kind]
    refused = loaded = 0
    for content in files:
        try:
            use(content)
            loaded += 1
        except mx.MXNetError:
            refused += 1
        except BaseException:
            print(repr(content)[:5000], file=sys.stderr)
            raise
    print(refused, loaded)


if __name__ == "__main__":
    main(*sys.argv[1:])
