"""Every record's samples at other heights: as a tall table of which a lookup reads a few rows, and as a Module's batch.

They run on the references, so that nothing is compiled.
"""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symrt as mx
from symrt.graph.losses import MADE_LOSSES
from symrt.graph.translate import translate
from symrt.ops.core.builder import Application
from symrt.ops.core.kernel import USE_TUNED
from symrt.ops.core.record import OPERATORS
from symrt.training.module.replica import Replica
from tests.operators.calling import all_to_nd, function_of, symbol_of
from tests.operators.record import Sample, load_records

RECORDS = [record for record in load_records().values() if not record.updates and record.samples[0].inputs]
EACH_RECORD = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
CPU, TALL = mx.cpu(), 211

# These claim nothing themselves, but are made of operators that do.
ROWWISE_BY_PARTS = """
    Activation Dropout FullyConnected L2Normalization LayerNorm argsort batch_take moments nanprod nansum pick repeat
    sort take_along_axis tile topk
"""

# The operators for which one program may not serve every batch size, and why.
BINDS_AGAIN = {
    "Custom": "the user's code infers its shapes from numbers",
    "_from_sizes": "a quotient that is rounded down has no one formula for every batch",
    "diag": "the step along a diagonal depends on the sizes",
    "slice": "a range that is clipped to the batch, or has a step, has no one formula for its length",
    "squeeze": "a batch of one row loses its axis",
}


@pytest.fixture(autouse=True)
def on_references():
    token = USE_TUNED.set(False)
    yield
    USE_TUNED.reset(token)


def at_height(record, arrays, places, height):
    """Rows are repeated, so that ids stay valid. Those of the first real array are then made to differ."""
    rows = np.arange(height)
    resized = [array[rows % len(array)] if at in places else array for at, array in enumerate(arrays)]
    if OPERATORS[record.name].per_entry:  # the other inputs, or the attributes, fix the number of stored entries
        resized[0][len(arrays[0]) :] = 0
    first = resized[places[0]]
    if first.dtype == float and (first % 1).any():
        resized[places[0]] = (first.T * (1 - rows / (8 * TALL))).T
    return resized


def output_shapes(record, sample, arrays):
    """None, if the operator refuses such arrays."""
    try:
        shapes = {f"x{at}": array.shape for at, array in enumerate(arrays)}
        return symbol_of(record.name, len(arrays), sample.attrs).infer_shape(**shapes)[1]
    except mx.MXNetError:
        return None


def growing_together(record, sample, arrays, height):
    """The most inputs, with the first one among them, that can all have another height."""
    alike = [at for at, array in enumerate(arrays) if at and len(array) == len(arrays[0])]
    for count in range(len(alike), -1, -1):
        for others in itertools.combinations(alike, count):
            if output_shapes(record, sample, at_height(record, arrays, (0, *others), height)):
                return (0, *others)
    return ()


def heads_for(outputs):
    return [np.random.default_rng(1).uniform(-2, 2, out.shape).astype(out.dtype) for out in outputs]


def trained(net, arrays, stypes, positions, heads_of=heads_for, **more):
    """An executor after one step, with its outputs, and the gradients of the inputs at `positions`."""
    named = {f"x{at}": array for at, array in enumerate(all_to_nd(arrays, CPU, stypes))} | more
    gradients = {f"x{at}": mx.nd.ones(arrays[at].shape, dtype=arrays[at].dtype) for at in positions}
    arguments, states = ({name: named[name] for name in f()} for f in (net.list_arguments, net.list_auxiliary_states))
    executor = net.bind(CPU, arguments, gradients or None, aux_states=states, fallback="allow")
    mx.random.seed(0)
    outputs = [out.asnumpy() for out in executor.forward(is_train=True)]
    if positions:
        executor.backward(heads_of(outputs))
    return executor, outputs, [gradient.asnumpy() for gradient in gradients.values()]


def executed(net, sample, arrays, stypes):
    """The outputs, then the gradients. None, if the sample means nothing at this height, as when an id is beyond it."""
    try:
        _, outputs, gradients = trained(net, arrays, stypes, sample.variable_positions())
    except mx.MXNetError:
        return None
    return outputs + gradients


def assert_all_close(found, wanted, context):
    for got, want in zip(found, wanted, strict=True):
        assert got.shape == want.shape, context
        assert_allclose(np.float64(got), np.float64(want), rtol=1e-6, atol=1e-9, err_msg=str(context))


def claimed_inputs(net, arrays):
    node = net._heads[0].node
    if node.op.rowwise is None:
        return ()
    _, tensors = translate(net._heads, {e.node: a._buffer for e, a in zip(node.inputs, all_to_nd(arrays, CPU))})
    return node.op.rowwise(
        Application(node.attrs, *([tensors[e] for e in es] for es in (node.inputs, node.outputs)), None)
    )


def along_the_rows(record):
    """The first sample with the first axis as its axis, in both spellings. A careless claim is wrong there."""
    first, arrays = record.samples[0], record.samples[0].arrays("float64")
    names = (
        {"axis", "dim"} & set(OPERATORS[record.name].attrs) if len(first.variable_positions()) == len(arrays) else ()
    )
    samples = [Sample(*first.inputs, **first.attrs | {name: axis}) for name in names for axis in (0, -arrays[0].ndim)]
    return [sample for sample in samples if output_shapes(record, sample, arrays)]


def check_lookup(record, sample, arrays, ids):
    """Returns the executor that looks `ids` up in each output."""
    net, positions = symbol_of(record.name, len(arrays), sample.attrs), sample.variable_positions()
    node, variable = net._heads[0].node, mx.sym.var("ids")
    net = (
        next(iter(net)) if node.op.draws(node.attrs) else net
    )  # two lookups could not share a draw for only their rows
    lookups = mx.sym.Group([mx.sym.take(output, variable) for output in net])
    executor, outputs, gradients = trained(lookups, arrays, record.stypes, positions, ids=mx.nd.array(ids))

    def spread_heads(wholes):
        heads = [np.zeros_like(whole) for whole in wholes]
        for head, rows in zip(heads, heads_for(outputs)):
            np.add.at(head, ids, rows)
        return heads

    _, wholes, whole_gradients = trained(net, arrays, record.stypes, positions, spread_heads)
    assert_all_close(outputs + gradients, [whole[ids] for whole in wholes] + whole_gradients, sample.attrs)
    return executor


@EACH_RECORD
def test_a_lookup_in_a_result_gives_what_the_whole_does_and_computes_only_its_rows(record):
    if record.name in MADE_LOSSES:
        pytest.skip("a loss would ignore the lookup, so binding refuses it")
    is_cheap = []
    for sample in (*record.samples, *along_the_rows(record)):
        arrays = sample.arrays("float64")
        if min(shape[0] for shape in output_shapes(record, sample, arrays)) > 1:
            check_lookup(record, sample, arrays, [1])  # also where the attributes fix the height
        if not (places := growing_together(record, sample, arrays, TALL)):
            continue
        arrays = at_height(record, arrays, places, TALL)
        if {shape[0] for shape in output_shapes(record, sample, arrays)} != {TALL}:
            continue
        net = symbol_of(record.name, len(arrays), sample.attrs)
        rows = check_lookup(record, sample, arrays, [200, 3, 200, 77]).explain().rows
        # Only writing the dense gradients that were asked for may cost the table's height.
        working = [row for row in rows if row.operator != "variable" and not row.kernel.startswith(("none", "spread"))]
        tall = [row for row in working if TALL in row.shape]
        is_cheap.append(not tall)
        claimed = claimed_inputs(net, arrays)
        if set(places) <= set(claimed) and sample.attrs.get("stype") != "csr":
            assert not tall, sample.attrs
    if OPERATORS[record.name].rowwise or record.name in ROWWISE_BY_PARTS.split():
        assert any(is_cheap)


def module_for(record, sample, arrays, stypes, places):
    """The inputs at `places` are its data, and the others its parameters."""
    names, trained_names = [f"x{at}" for at in range(len(arrays))], [f"x{at}" for at in sample.variable_positions()]
    variables = [
        mx.sym.var(name, shape=None if at in places else array.shape, dtype=array.dtype, stype=stype)
        for at, (name, array, stype) in enumerate(zip(names, arrays, [*stypes, *["default"] * len(arrays)]))
    ]
    net = function_of(mx.sym, record.name)(*variables, **sample.attrs)
    module = mx.mod.Module(net, [names[at] for at in places], [])
    descs = [mx.io.DataDesc(names[at], arrays[at].shape, arrays[at].dtype) for at in places]
    requests = {name: "write" if name in trained_names else "null" for name in net.list_arguments()}
    module.bind(descs, inputs_need_grad=True, grad_req=requests, fallback="allow")
    return module


def stepped(module, sample, arrays, stypes, places):
    inputs, positions = all_to_nd(arrays, CPU, stypes), sample.variable_positions()
    others = {f"x{at}": array for at, array in enumerate(inputs) if at not in places}
    module.set_params(others, others, allow_extra=True)
    mx.random.seed(0)
    module.forward(mx.io.DataBatch([inputs[at] for at in places]), is_train=True)
    outputs = [out.asnumpy() for out in module.get_outputs()]
    if not positions:
        return outputs
    module.backward([mx.nd.array(head, dtype=head.dtype) for head in heads_for(outputs)])
    gradients = module._exec_group.execs[0].grad_dict
    return outputs + [gradients[f"x{at}"].asnumpy() for at in positions]


@EACH_RECORD
def test_a_module_binds_once_and_gives_what_an_executor_does_at_every_batch_size(record, monkeypatch):
    binds, compile_anew, rebound = [], Replica._compile, []
    monkeypatch.setattr(Replica, "_compile", lambda *arguments: binds.append(1) or compile_anew(*arguments))
    takes_csr = any("csr" in (rule.inputs, rule.inputs[0]) for rule in OPERATORS[record.name].storage)
    for sample in record.samples:
        original = sample.arrays("float64")
        if not (places := growing_together(record, sample, original, 12)):
            continue
        net, another_axis = symbol_of(record.name, len(original), sample.attrs), max(original[0].shape[-1], 2)
        batches = {size: at_height(record, original, places, size) for size in (1, 12, another_axis)}
        wanted = {size: executed(net, sample, arrays, record.stypes) for size, arrays in batches.items()}
        batches = {size: arrays for size, arrays in batches.items() if wanted[size]}
        # A square CSR batch is taken for a graph's, and binds once more when its rows change alone.
        firsts = [size for size in batches if size != 12 and not ("csr" in record.stypes and size == another_axis)]
        starts = [(record.stypes, size) for size in firsts or [12]]
        if takes_csr and original[0].ndim == 2 and 0 in sample.variable_positions() and not record.stypes:
            starts.append((("csr",), 12))
        for stypes, first in starts:
            binds.clear()
            module = module_for(record, sample, batches[first], stypes, places)
            for size, arrays in batches.items():
                want = wanted[size] if stypes == record.stypes else executed(net, sample, arrays, stypes)
                assert_all_close(stepped(module, sample, arrays, stypes, places), want, (sample.attrs, first, size))
            rebound += [(sample.attrs, stypes, first, len(binds))] * (len(binds) > 1)
    assert bool(rebound) == (record.name in BINDS_AGAIN), rebound
