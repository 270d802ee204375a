"""Saved models: one file, written atomically, with a version and a digest. Loading one runs no code from it.

A model's state is a tree of what JSON holds, and of arrays. A class that can be saved calls `save` with such a tree,
has a class method `from_state`, and is listed in `_KINDS`. docs/formats.md describes the file.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import os
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.errors import BadType, BadValue

FORMAT, VERSION = "symrt model", 1
_KINDS = ("Encoder", "Recommender", "SparseClassifier", "SparseRegressor")


def save(path: Any, kind: str, state: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def put_aside(value: Any) -> Any:
        if isinstance(value, np.generic) and isinstance(value.item(), int | float | str):
            return value.item()
        if not isinstance(value, np.ndarray | mx.nd.NDArray):
            raise BadType(f"cannot save {value!r:.100}: a saved model holds only numbers, text and arrays")
        arrays[name := str(len(arrays))] = value
        return {"$numpy" if isinstance(value, np.ndarray) else "$array": name}

    header = json.dumps({"format": FORMAT, "version": VERSION, "kind": kind, "state": state}, default=put_aside)
    arrays["header"] = np.frombuffer(header.encode(), np.uint8)
    mx.nd.save(path, arrays | {"digest": _digest(arrays)})


def load(path: Any) -> Any:
    """The model or the encoder that `save` wrote to `path`."""
    try:
        arrays = mx.nd.load(path)
    except (OSError, TypeError):
        raise
    except mx.MXNetError as error:
        raise _unreadable(path, f"it is damaged, or is no saved model: {error}") from None
    if not isinstance(arrays, dict) or not {"header", "digest"} <= arrays.keys():
        raise _unreadable(path, "it holds arrays, but it is damaged, or is no saved model")
    digest = arrays.pop("digest")
    if digest.stype != "default" or digest.asnumpy().tobytes() != _digest(arrays).tobytes():
        raise _unreadable(path, "it is damaged, or is no saved model: its content does not match its digest")

    def fetch(part: dict[str, Any]) -> Any:
        if part.keys() == {"$numpy"}:
            return arrays[part["$numpy"]].asnumpy()
        return arrays[part["$array"]] if part.keys() == {"$array"} else part

    try:
        header = json.loads(arrays["header"].asnumpy().tobytes(), object_hook=fetch)
        if header["format"] != FORMAT or header["version"] != VERSION or header["kind"] not in _KINDS:
            found = f"a {header['kind']} in version {header['version']} of the format {header['format']!r}"
            raise BadValue(f"it holds {found}, and this symrt reads version {VERSION}; a newer symrt may read it")
        return getattr(importlib.import_module("symrt.models"), header["kind"]).from_state(header["state"])
    except mx.MXNetError as error:
        raise _unreadable(path, str(error)) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise _unreadable(path, f"its header is malformed: {error!r}") from None


def _unreadable(path: Any, cause: str) -> BadValue:
    return BadValue(f"cannot load {os.fsdecode(path)}: {cause}")


def _digest(arrays: dict[str, Any]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        stype = getattr(array, "stype", "default")
        digest.update(json.dumps([name, stype, np.dtype(array.dtype).name, array.shape]).encode())
        for part in {"default": ["itself"], "row_sparse": ["indices", "data"]}.get(
            stype, ["indptr", "indices", "data"]
        ):
            values = np.asarray(array if part == "itself" else getattr(array, part))
            digest.update(np.ascontiguousarray(values, np.int64 if part.startswith("ind") else None).data)
    return np.frombuffer(digest.digest(), np.uint8)
