"""What shape inference deduces from partial knowledge, in both directions. 0 is a size that is not known."""

import pytest

import symrt as mx
from tests.operators.calling import symbol_of

CONVOLUTION = {"kernel": (3,), "num_filter": 4, "no_bias": True}

# The operator, its attributes, what is known of its inputs and of its output, and then what follows for each.
CASES = [
    ("elemwise_add", {}, [(0, 3), (2, 0)], (), [(2, 3), (2, 3)], (2, 3)),
    ("Flatten", {}, [(0, 3, 4)], (2, 0), [(2, 3, 4)], (2, 12)),
    ("expand_dims", {"axis": 1}, [()], (2, 1, 3), [(2, 3)], (2, 1, 3)),
    ("transpose", {"axes": (1, 2, 0)}, [(2, 0, 0)], (3, 4, 0), [(2, 3, 4)], (3, 4, 2)),
    ("slice_axis", {"axis": 1, "begin": 2, "end": 7}, [(0, 12)], (), [(0, 12)], (0, 5)),
    ("slice", {"begin": (None, 3), "end": (None, None)}, [(0, 12)], (4, 0), [(4, 12)], (4, 9)),
    ("Concat", {}, [(0, 3), ()], (2, 8), [(2, 3), (2, 5)], (2, 8)),
    ("Concat", {"dim": 0}, [(1, 0), (2, 4)], (), [(1, 4), (2, 4)], (3, 4)),
    ("stack", {"axis": 1}, [(3, 0), ()], (0, 0, 4), [(3, 4), (3, 4)], (3, 2, 4)),
    ("SliceChannel", {"num_outputs": 3}, [()], (2, 4), [(2, 12)], (2, 4)),
    ("SliceChannel", {"num_outputs": 3, "squeeze_axis": True}, [()], (2, 4), [(2, 3, 4)], (2, 4)),
    ("where", {}, [(5,), (0, 2), ()], (), [(5,), (5, 2), (5, 2)], (5, 2)),
    ("one_hot", {"depth": 3}, [()], (2, 0), [(2,)], (2, 3)),
    ("max", {"axis": 1}, [(2, 0, 0)], (), [(2, 0, 0)], (2, 0)),
    ("batch_dot", {"transpose_b": True}, [(2, 0, 4), ()], (0, 3, 5), [(2, 3, 4), (2, 5, 4)], (2, 3, 5)),
    ("LayerNorm", {}, [(2, 0), (), (3,)], (), [(2, 3), (3,), (3,)], (2, 3)),
    ("Convolution", CONVOLUTION, [(0, 0, 0), (0, 2, 0)], (5, 0, 6), [(5, 2, 8), (4, 2, 3)], (5, 4, 6)),
    ("SequenceLast", {"use_sequence_length": True}, [(7, 0, 0), ()], (2, 3), [(7, 2, 3), (2,)], (2, 3)),
    ("LinearRegressionOutput", {}, [(4, 0), ()], (0, 1), [(4, 1), (4,)], (4, 1)),
    ("SoftmaxOutput", {}, [(2, 0), (2, 4)], (), [(2, 0), (2, 4)], (2, 0)),
    ("_zeros", {"shape": (0, 3)}, [], (2, 0), [], (2, 3)),
    ("_random_normal", {}, [], (2, 3), [], (2, 3)),
    ("_arange", {"start": 1, "infer_range": True}, [], (4,), [], (4,)),
]


@pytest.mark.parametrize(("name", "attrs", "inputs", "output", "want_inputs", "want_output"), CASES)
def test_deductions(name, attrs, inputs, output, want_inputs, want_output):
    symbol = next(iter(symbol_of(name, len(inputs), attrs))) + mx.sym.var("output")
    known = {f"x{at}": shape for at, shape in enumerate(inputs)} | {"output": output}
    arguments, _, _ = symbol.infer_shape_partial(**{key: shape for key, shape in known.items() if shape})
    assert arguments == [*want_inputs, want_output]
