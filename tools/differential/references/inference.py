"""Inference. The truth is the type of what the references compute, and partial answers must fit it."""

from collections.abc import Iterator
from typing import Any

from tools.differential.expected import OneOf, PartialShape, fits
from tools.differential.references._operators import Call


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    call = Call(case)
    if "Embedding" in call.name or call.name == "take":  # the values of ids do not matter here
        call.arrays["Embedding" not in call.name] *= 0
    outputs, count = call.compute(), 3 if call.name == "BatchNorm" else len(call.given)

    def grouped(inputs: list[Any], results: list[Any]) -> list[list[Any]]:
        return [inputs[:count], results, inputs[count:]]

    shapes = grouped([list(array.shape) for array in call.given], [list(out.shape) for out in outputs])
    dtypes = grouped([array.dtype.name for array in call.given], [dtype.name for dtype in call.dtypes(len(outputs))])
    yield "shapes", shapes
    yield "dtypes", dtypes
    told = grouped([list(given["partial"]) for given in case["inputs"]], [[]] * len(outputs))
    yield (
        "partial dtypes",
        [[dtype if is_told else OneOf([dtype, None]) for dtype, is_told in zip(*pair)] for pair in zip(dtypes, told)],
    )
    for label in ("partial shapes", "partial shapes from the output"):
        theirs = mxnet[label] if isinstance(mxnet.get(label), list) and None not in mxnet[label] else told
        groups = [[_partial(*facts) for facts in zip(*group)] for group in zip(shapes, told, theirs)]
        if call.name in ("LeakyReLU", "SoftmaxOutput") and count == 2:
            groups[0][1] = PartialShape([shapes[0][1], _usual_shape(call)], [told[0][1]])
        yield label, groups


def _partial(truth: list[int], told: list[int], theirs: list[int] | None) -> PartialShape:
    """symrt must deduce all that MXNet rightly does."""
    return PartialShape([truth], [told, theirs if theirs and fits(theirs, truth) else []])


def _usual_shape(call: Call) -> list[int]:
    """Slopes and labels may have several shapes. Where none is given, they get this one."""
    data = list(call.given[0].shape)
    if call.name == "LeakyReLU":
        return data[1:2] or data
    return data[:1] + data[2:] if call.attrs.get("multi_output") else data[:-1]
