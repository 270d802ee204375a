"""The checks that every operator's test record drives."""

import itertools

import numpy as np
import pytest

import symrt as mx
from symrt.ops.core.record import OPERATORS
from tests.operators.calling import TOLERANCES, all_to_nd, as_list, assert_close, bind, call, symbol_of, to_nd
from tests.operators.record import N, load_records

RECORDS = load_records()
STYPES = ("default", "row_sparse", "csr")
STEP = 1e-6


def records(keep=lambda record: not record.updates):
    return pytest.mark.parametrize("record", [r for r in RECORDS.values() if keep(r)], ids=lambda r: r.name)


def is_differentiated(record):
    return not record.updates and any(sample.variable_positions() for sample in record.samples)


def expected(reference, arrays, attrs):
    wide = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays]
    with np.errstate(all="ignore"):
        return [np.atleast_1d(result) for result in as_list(reference(*wide, **attrs))]


def expected_dtype(record, sample, dtype):
    has_reals = any(spec.is_real for spec in sample.inputs)
    return sample.attrs.get("dtype") or record.result_dtype or (dtype if has_reals else "float32")


def random_heads(outputs, ctx):
    rng = np.random.default_rng(1)
    return [to_nd(rng.uniform(-2, 2, out.shape).astype(out.dtype), ctx) for out in outputs]


def gradients_of(record, sample, inputs, ctx, reqs):
    """One training step. Returns the executor, the head gradients, and each gradient buffer before and after."""
    rng = np.random.default_rng(2)
    before = {at: rng.uniform(1, 2, inputs[at].shape).astype(inputs[at].dtype) for at in reqs}
    buffers = {at: to_nd(array, ctx) for at, array in before.items()}
    executor = bind(record.name, inputs, sample.attrs, ctx, buffers, reqs)
    heads = random_heads(executor.forward(is_train=True), ctx)
    executor.backward(heads)
    return executor, heads, before, buffers


def finite_differences(record, sample, arrays, heads, at):
    """The gradient of input `at`, from the NumPy reference alone."""
    weights = [head.asnumpy() for head in heads]

    def objective(value):
        moved = [*arrays[:at], value, *arrays[at + 1 :]]
        if record.loss:
            return record.loss(*moved, **sample.attrs)
        outputs = expected(record.training or record.reference, moved, sample.attrs)
        return sum(np.sum(output * weight) for output, weight in zip(outputs, weights))

    nudges = STEP * np.eye(arrays[at].size).reshape(-1, *arrays[at].shape)
    slopes = [(objective(arrays[at] + nudge) - objective(arrays[at] - nudge)) / (2 * STEP) for nudge in nudges]
    return np.reshape(slopes, arrays[at].shape)


def test_every_operator_has_a_record():
    assert {op.name for op in OPERATORS.values() if not op.internal} == set(RECORDS)


@records()
def test_values_match_numpy(record, ctx):
    for sample, dtype in itertools.product(record.samples, record.dtypes):
        arrays = sample.arrays(dtype)
        inputs = all_to_nd(arrays, ctx, record.stypes)
        outputs = call(record.name, inputs, sample.attrs, ctx)
        for got, want in zip(outputs, expected(record.reference, arrays, sample.attrs), strict=True):
            assert_close(got, want, TOLERANCES[dtype] if arrays else None)
            assert got.context == ctx
        assert outputs[0].dtype == np.dtype(expected_dtype(record, sample, dtype))
        for array, original in zip(inputs, arrays):
            np.testing.assert_array_equal(array.asnumpy(), original)


@records()
def test_an_executor_gives_what_inference_promises(record, ctx):
    for sample in record.samples:
        arrays = sample.arrays("float32")
        inputs = all_to_nd(arrays, ctx, record.stypes)
        outputs = bind(record.name, inputs, sample.attrs, ctx).forward()
        for got, want in zip(outputs, expected(record.reference, arrays, sample.attrs), strict=True):
            assert_close(got, want)
        symbol = symbol_of(record.name, len(inputs), sample.attrs)
        for infer, fact in (symbol.infer_shape, "shape"), (symbol.infer_type, "dtype"):
            inferred = infer(**{f"x{at}": getattr(array, fact) for at, array in enumerate(inputs)})[1]
            assert inferred == [getattr(out, fact) for out in outputs]


@records(lambda record: not record.updates and record.samples[0].inputs and record.name != "Custom")
def test_partial_shapes_never_contradict_the_whole(record):
    rng = np.random.default_rng(3)
    for sample in record.samples:
        shapes = {f"x{at}": array.shape for at, array in enumerate(sample.arrays("float32"))}
        symbol = symbol_of(record.name, len(shapes), sample.attrs)
        whole = symbol.infer_shape(**shapes)
        for _ in range(6):
            blurred = {name: tuple(n * int(rng.random() < 0.6) for n in shape) for name, shape in shapes.items()}
            for guesses, truths in zip(symbol.infer_shape_partial(**blurred), whole):
                for guess, truth in zip(guesses, truths):
                    assert not guess or all(a in (0, b) for a, b in zip(guess, truth, strict=True)), blurred


@records(is_differentiated)
def test_gradients_match_finite_differences_with_write_add_and_null(record, ctx):
    for sample in record.samples:
        arrays, positions, slopes = sample.arrays("float64"), sample.variable_positions(), {}
        # Each input meets each request, and the inputs of one run have different ones.
        for turn in range(3 if len(positions) > 1 else 2 * len(positions)):
            reqs = {at: ("write", "add", "null")[(turn + number) % 3] for number, at in enumerate(positions)}
            inputs = all_to_nd(arrays, ctx, record.stypes)
            executor, heads, before, after = gradients_of(record, sample, inputs, ctx, reqs)
            for got, want in zip(executor.outputs, expected(record.training or record.reference, arrays, sample.attrs)):
                assert_close(got, want)
            slopes = slopes or {at: finite_differences(record, sample, arrays, heads, at) for at in positions}
            for at, req in reqs.items():
                assert_close(after[at], (req != "null") * slopes[at] + (req != "write") * before[at], 1e-5)


def with_holes(array, rng):
    """Some rows and some other elements set to zero."""
    rows = np.arange(len(array)) % 3 != 1
    return np.where(rows.reshape(-1, *[1] * (array.ndim - 1)) & (rng.random(array.shape) < 0.7), array, 0)


def storage_mixes(record, sample, arrays):
    choices = [["default"] for _ in arrays]
    for at in sample.variable_positions():
        choices[at] = STYPES[: 2 + (arrays[at].ndim == 2)]
    choices[: len(record.stypes)] = [[stype] for stype in record.stypes]
    mixes = list(itertools.product(*choices))[1:]
    return mixes[:: 1 + len(mixes) // 12]


def assert_same_where_finite(got, want):
    """Unstored zeros stay zero where dense arithmetic gives NaN or infinity."""
    finite = np.isfinite(want := want.asnumpy())
    np.testing.assert_allclose(got.asnumpy()[finite], want[finite], rtol=1e-9, atol=1e-9)


@records(lambda record: is_differentiated(record) and not record.stypes)
def test_sparse_inputs_give_what_dense_ones_do(record, ctx):
    rng = np.random.default_rng(4)
    for sample in record.samples:
        arrays, positions = sample.arrays("float64"), sample.variable_positions()
        arrays = [with_holes(array, rng) if at in positions else array for at, array in enumerate(arrays)]
        reqs = dict.fromkeys(positions, "write")
        if not positions:
            continue
        dense, _, _, dense_gradients = gradients_of(record, sample, all_to_nd(arrays, ctx), ctx, reqs)
        dense_results = call(record.name, all_to_nd(arrays, ctx), sample.attrs, ctx)
        symbol = symbol_of(record.name, len(arrays), sample.attrs)
        for stypes in storage_mixes(record, sample, arrays):
            results = call(record.name, all_to_nd(arrays, ctx, stypes), sample.attrs, ctx)
            sparse, _, _, gradients = gradients_of(record, sample, all_to_nd(arrays, ctx, stypes), ctx, reqs)
            got = [*results, *sparse.outputs, *gradients.values()]
            for pair in zip(got, [*dense_results, *dense.outputs, *dense_gradients.values()], strict=True):
                assert_same_where_finite(*pair)
            inferred = symbol.infer_storage_type(**{f"x{at}": stype for at, stype in enumerate(stypes)})[1]
            assert inferred == [out.stype for out in results] == [out.stype for out in sparse.outputs]


@records(lambda record: not record.updates and any(N in array.shape for array in record.samples[0].arrays("float32")))
def test_empty_inputs(record, ctx):
    sample = record.samples[0]
    arrays = [array[tuple(slice(0 if n == N else n) for n in array.shape)] for array in sample.arrays("float32")]
    positions, wanted = sample.variable_positions(), expected(record.reference, arrays, sample.attrs)
    for stypes in [record.stypes, *storage_mixes(record, sample, arrays)]:
        inputs = all_to_nd(arrays, ctx, stypes)
        for got, want in zip(call(record.name, inputs, sample.attrs, ctx), wanted, strict=True):
            assert_close(got, want)
        if positions:
            executor, _, _, gradients = gradients_of(record, sample, inputs, ctx, dict.fromkeys(positions, "write"))
            # A part that is left, as in a concatenation, has a gradient of its own.
            if not executor.outputs[0].asnumpy().size:
                assert not any(gradient.asnumpy().any() for gradient in gradients.values())


@records(lambda record: record.updates)
@pytest.mark.parametrize("stypes", list(itertools.product(STYPES[:2], repeat=2)), ids="-".join)
def test_update_rules_match_numpy(record, stypes, ctx):
    """Every row has a gradient here, so a lazy update is a whole one."""
    for sample, dtype in itertools.product(record.samples, ("float32", "float64")):
        arrays = sample.arrays(dtype)
        state_stypes = [stypes[0] if array.ndim > 1 else "default" for array in arrays[2:]]
        weight, grad, *states = all_to_nd(arrays, ctx, [*stypes, *state_stypes])
        call(record.name, [weight, grad, *states], sample.attrs | {"out": weight}, ctx)
        for got, want in zip([weight, *states], expected(record.reference, arrays, sample.attrs), strict=True):
            assert_close(got, want)
        assert weight.stype == stypes[0]


@records(lambda record: record.name != "Custom")
def test_an_unknown_attribute_is_named(record, ctx):
    sample = record.samples[0]
    with pytest.raises(mx.MXNetError, match="colour"):
        call(record.name, all_to_nd(sample.arrays("float32"), ctx), sample.attrs | {"colour": 1}, ctx)
