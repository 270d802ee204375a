"""What each command does. The estimators do the work."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import symrt as mx
from symrt.cli.results import write_rows
from symrt.data.columns import Column
from symrt.data.files import line_error, read_blocks
from symrt.data.folders import file_names
from symrt.data.frames import Frame, frames_of
from symrt.data.kernels import forms
from symrt.data.options import checked_encoding
from symrt.data.sources import column_of
from symrt.models import SparseClassifier, SparseRegressor, load
from symrt.storage.atomic import atomic_write
from symrt.storage.errors import MXNetError, MXNetValueError

_ESTIMATORS = {"classify": SparseClassifier, "regress": SparseRegressor}
_TASKS_OF_SETTINGS = {"class_weight": "classify", "loss": "regress"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet"}
_LIBSVM_OPTIONS = {"num_features", "one_based", "weights", "header", "encoding"}
_BLANK_LINE = re.compile(rb"^[ \t\r]*\n", re.MULTILINE)
# The reader advises an option that no estimator can use.
_LIBSVM_ADVICE = {
    "multilabel=True if a line may have no label": "--no-labels to predict lines that have no label",
    "to read several labels a row, pass multilabel=True": "a model takes one for each row",
}


def fit(options: Namespace) -> None:
    _check_model_output(options.output, [*options.files, *(options.eval or ())])
    model = _loaded(options.resume, options) if options.resume else None
    rows, labels, weights = _examples(options.files, options, model)
    if model is None:
        model = _ESTIMATORS[options.task or _task(rows, labels, options)](columns=dict(options.role) or None)
        model.read_options = dict(options.read) or None
    _apply_settings(model, dict(options.set))
    model.progress = False if options.quiet else None
    if options.resume:
        passes = dict(options.set).get("epochs", 1)
        if not isinstance(passes, int) or passes < 1:
            raise MXNetValueError(f"epochs must be a whole number of at least 1, not {passes!r}")
        for _ in range(passes):
            model.partial_fit(rows, labels, sample_weight=weights)
    else:
        model.fit(rows, labels, sample_weight=weights, **_validation(rows, options))
    model.progress = None
    model.save(options.output)
    if not options.quiet:
        print(_summary(model), file=sys.stderr)


def predict(options: Namespace) -> None:
    _check_output(options.output, [*options.files, options.model])
    model = _loaded(options.model, options)
    rows = _libsvm_features(options, model) if options.libsvm else options.files
    names = ["prediction", *(f"probability_{name}" for name in getattr(model, "classes_", ()))]
    if repeated := set(names).intersection(options.keep):
        raise MXNetValueError(f"--keep names {min(repeated)!r}, which is also a column of the result")
    # Under `python -u`, sys.stdout.buffer may write only a part, and say nothing.
    target = atomic_write(options.output) if options.output else open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
    is_watched = options.output or not sys.stdout.isatty()  # Rows on the terminal show the progress themselves.
    with target as stream, tqdm(unit=" rows", disable=None if is_watched and not options.quiet else True) as bar:
        header = [[*options.keep, *names]]  # It waits for the first rows, so that an early error prints no table.
        for frame in model.encoder_.frames_of(rows, model.read_options):
            kept = [_cells(frame.column(name)) for name in options.keep]
            write_rows(stream, [*header, *zip(*kept, *_predictions(model, frame))])
            header = []
            bar.update(frame.rows)
        write_rows(stream, header)


def score(options: Namespace) -> None:
    model = _loaded(options.model, options)
    scores = model.evaluate(*_examples(options.files, options, model))
    print(json.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}))


def export(options: Namespace) -> None:
    _check_model_output(options.output, [options.model])
    _loaded(options.model, options).to_onnx(options.output)


def _check_output(output: str | None, inputs: Iterable[str]) -> None:
    """Before the work begins: the result must have a place, and must not replace what it is made from."""
    if output is None:
        return
    target = Path(output).resolve()
    if output.endswith(os.sep) or target.is_dir() or not target.parent.is_dir():
        raise MXNetValueError(f"--output must name a file in a folder that exists, not {output!r}")
    for source in filter(os.path.exists, inputs):
        if Path(source).resolve() in target.parents or (target.exists() and target.samefile(source)):
            raise MXNetValueError(f"--output would write into {source!r}, which is an input; choose another place")


def _check_model_output(output: str, inputs: Iterable[str]) -> None:
    """In `-o *.csv`, the first table would be taken for the output."""
    _check_output(output, inputs)
    if _TABLE_SUFFIXES.intersection(Path(output.lower()).suffixes):
        raise MXNetValueError(f"--output names the model to write, but {output!r} is a table's name")


def _loaded(path: str, options: Namespace) -> Any:
    model = load(path)
    if not isinstance(model, SparseClassifier | SparseRegressor):
        raise MXNetValueError(f"{path} holds a {type(model).__name__}, which only Python programs can use")
    has_columns = bool(model.encoder_.roles)
    if hasattr(options, "libsvm") and options.libsvm == has_columns:
        advice = "a table; leave --libsvm out" if has_columns else "a sparse matrix; give --libsvm and such files"
        raise MXNetValueError(f"{path} was fitted on {advice}")
    if getattr(options, "read", None):
        model.read_options = dict(model.read_options or {}) | dict(options.read)
    return model


def _apply_settings(model: Any, settings: dict[str, Any]) -> None:
    known = model.get_params(deep=False)
    if unknown := [name for name in settings if name not in known]:
        raise MXNetValueError(f"--set names {unknown[0]!r}, but {type(model).__name__} has {', '.join(known)}")
    model.set_params(**settings)


def _examples(files: list[str], options: Namespace, model: Any) -> tuple[Any, Any, Any]:
    """The rows, labels and weights, as the estimators take them."""
    if options.libsvm:
        if model is None:
            return _read_libsvm(files, dict(options.read), None)
        return _read_libsvm(files, model.read_options, model.n_features_in_)
    return files, options.label, options.weight


def _libsvm_features(options: Namespace, model: Any) -> Any:
    """A first `3:1` is a feature, or a label and its weight. What it was in fitting does not say what it is here."""
    read = dict(model.read_options or {}) | {"weights": dict(options.read).get("weights")}
    if not options.no_labels:
        return _read_libsvm(options.files, read, model.n_features_in_)[0]
    matrix, labels, *_ = _load_libsvm(options.files, read, model.n_features_in_, multilabel=True)
    if len(labelled := labels.asscipy().nonzero()[0]):
        raise MXNetValueError(f"--no-labels was given, but row {labelled[0] + 1} does not start with index:value")
    for name in filter(os.path.isfile, file_names(options.files)):  # A pipe cannot be read twice.
        _refuse_blank_rows(name, checked_encoding(read.get("encoding") or "utf-8"))
    return matrix


def _refuse_blank_rows(path: str, encoding: str) -> None:
    """Without a label, a row of zeros is a blank line. To skip it would pair later rows with the wrong predictions."""
    line = 0
    for block in read_blocks(path, encoding):
        found = None if line else _BLANK_LINE.search(block.text)
        if found:
            line = block.lines_before + block.text.count(b"\n", 0, found.end())
        if line and block.text[found.end() if found else 0 :].strip():
            raise line_error(path, line, "a blank line may be a row of zeros; write such a row as 1:0, or delete it")


def _read_libsvm(files: list[str], read_options: dict[str, Any] | None, width: int | None) -> tuple[Any, Any, Any]:
    matrix, labels, *weights = _load_libsvm(files, read_options, width, multilabel=False)
    values = labels.asnumpy()
    is_whole = (values == np.round(values)).all() and (abs(values) < 2**53).all()
    return matrix, values.astype("int64") if is_whole else values, weights[0].asnumpy() if weights else None


def _load_libsvm(
    files: list[str], read_options: dict[str, Any] | None, width: int | None, multilabel: bool
) -> tuple[Any, ...]:
    read = dict(read_options or {})
    if unknown := sorted(read.keys() - _LIBSVM_OPTIONS):
        raise MXNetValueError(f"--read {unknown[0]} is no option of a libsvm file")
    if width is not None:
        read.pop("num_features", None)
    try:
        features, *others = mx.io.load_libsvm(files, dtype="float64", multilabel=multilabel, **read)
    except MXNetError as error:
        cause = str(error)
        for advice, own in _LIBSVM_ADVICE.items():
            cause = cause.replace(advice, own)
        raise MXNetValueError(cause) from None
    matrix = features.asscipy()
    if width is not None:  # A file is only as wide as its largest index, and a model knows none beyond its own.
        matrix.resize(matrix.shape[0], width)
    return matrix, *others


def _validation(rows: Any, options: Namespace) -> dict[str, Any]:
    if not options.eval:
        return {}
    if options.libsvm:
        return {"eval_set": _read_libsvm(options.eval, dict(options.read), rows.shape[1])}
    return {"eval_set": (options.eval, options.label, options.weight)}


def _task(rows: Any, labels: Any, options: Namespace) -> str:
    """Words, or two values, are classes. Fractions are quantities. Anything else may be either."""
    for name, _ in options.set:
        if name in _TASKS_OF_SETTINGS:
            return _TASKS_OF_SETTINGS[name]
    found: set[int] = set()
    numbers: set[float] = set()
    for column in _label_columns(rows, labels, options):
        found.update(np.unique(column.forms).tolist())
        if len(numbers) <= 2:
            numbers.update(np.unique(column.loose_numbers[np.isfinite(column.loose_numbers)])[:3].tolist())
    found.discard(forms.MISSING)
    if forms.REAL in found and forms.TEXT not in found:
        return "regress"
    if len(numbers) <= 2:
        return "classify"
    raise MXNetValueError("the labels may be classes or quantities: give --task classify or --task regress")


def _label_columns(rows: Any, labels: Any, options: Namespace) -> Iterator[Column]:
    if options.libsvm:
        return iter([column_of("label", labels)])
    return (frame.column(labels) for frame in frames_of(rows, dict(options.read), [labels]))


def _cells(column: Column) -> list[str]:
    if column.is_list:
        raise MXNetValueError(f"--keep names {column.name!r}, which holds lists; a CSV cell holds one value")
    return column.spelled()


def _predictions(model: Any, frame: Frame) -> list[list[Any]]:
    """The columns of the result."""
    if not isinstance(model, SparseClassifier):
        return [model.predict(frame).tolist()]
    probabilities = model.predict_proba(frame)
    return [model.classes_[probabilities.argmax(axis=1)].tolist(), *probabilities.T.tolist()]


def _summary(model: Any) -> str:
    lines = [f"{type(model).__name__}: {', '.join(f'{name}={value}' for name, value in model.choice_.items())}"]
    for name, (role, _, share) in model.encoder_.report().items():
        lines.append(f"  {name!r}: {role}" + ("" if share is None else f", {share:.0%} of its values known"))
    return "\n".join(lines)
