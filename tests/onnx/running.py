"""Runs ONNX files in onnxruntime, after ONNX's own check of them."""

import io

import numpy as np
import pytest
import scipy.sparse

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def session_of(file):
    model = file.getvalue() if isinstance(file, io.BytesIO) else str(file)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def run(session, inputs):
    """A sparse matrix is fed as its three arrays."""
    feed = {}
    for name, array in inputs.items():
        if scipy.sparse.issparse(array):
            feed[f"{name}_data"] = array.data
            feed |= {f"{name}_{part}": getattr(array, part).astype(np.int64) for part in ("indices", "indptr")}
        else:
            feed[name] = array
    return session.run(None, feed)
