"""Saved models: one file, written atomically, with a version and a digest. Loading one runs no code from it.

A class that can be saved calls `save` with a tree that `mx.model.save_tree` takes, has a class method `from_state`,
and is listed in `_KINDS`. docs/formats.md describes the file.
"""

from __future__ import annotations

import importlib
from typing import Any

import symrt as mx
from symrt.models.errors import BadValue

FORMAT, VERSION = "symrt model", 2
_KINDS = {  # and their modules
    "Encoder": "encoder",
    "NextItemRecommender": "next_item",
    "Recommender": "recommender",
    "SparseClassifier": "estimators",
    "SparseRegressor": "estimators",
}


def save(path: Any, kind: str, state: dict[str, Any]) -> None:
    mx.model.save_tree(path, {"kind": kind, "state": state}, FORMAT, VERSION)


def load(path: Any) -> Any:
    """The model or the encoder that its `save` method wrote.

    Parameters
    ----------
    path
        A path, or a binary file object.
    """
    saved = mx.model.load_tree(path, FORMAT, VERSION)
    try:
        if saved["kind"] not in _KINDS:
            raise BadValue(f"it holds a {saved['kind']}, which a newer symrt may read")
        return getattr(importlib.import_module(f"symrt.models.{_KINDS[saved['kind']]}"), saved["kind"]).from_state(
            saved["state"]
        )
    except mx.MXNetError as error:
        raise BadValue(f"cannot load {path}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise BadValue(f"cannot load {path}: its header is malformed: {error!r}") from None
