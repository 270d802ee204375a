"""`symrt compile`: fills the kernel cache for a saved model, by making a request of it."""

from __future__ import annotations

import contextvars
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.data.kernels import reader_kernel
from symrt.models import Encoder, NextItemRecommender, Recommender, load
from symrt.ops.cpu import cache, workers
from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.processor import SETTING, processor
from symrt.retrieval.search import search_kernels
from symrt.runtime.compiling import HOT_FROM
from symrt.storage.dtypes import FLOAT32, FLOAT64, INT32, INT64
from symrt.storage.errors import MXNetError, MXNetValueError


def fill_cache(options: Namespace) -> None:
    if (wanted := os.environ.get(SETTING)) and processor()[0] != wanted:
        raise MXNetValueError(f"{SETTING} is {wanted}, but this processor cannot run such code")
    cache.make_folder()
    if not os.access(folder := cache.cache_folder(), os.W_OK):
        raise MXNetError(f"cannot write to {folder}; set SYMRT_CACHE_DIR to another folder")
    mx.base.wait_for_kernels()
    contextvars.copy_context().run(_make_request, options)
    workers.load_all(_for_other_requests())
    if cache.failed_writes:
        raise MXNetError(f"could not keep the kernels: {cache.failed_writes[0]}")
    if not options.quiet:
        print(f"The kernels for {processor()[0]} are in {folder}", file=sys.stderr)


def _make_request(options: Namespace) -> None:
    HOT_FROM.set(0)  # A small model needs kernels only for a large batch.
    if options.epoch is not None:
        _ask_checkpoint(options)
        return
    model = load(options.model)
    if isinstance(model, Recommender | NextItemRecommender):
        model.recommend_for([[model.items_[0]]], k=1)
    elif not isinstance(model, Encoder):
        model.predict(_blank_row(model.encoder_))


def _blank_row(encoder: Encoder) -> Any:
    if not encoder.roles:
        return scipy.sparse.csr_array((1, encoder.width), dtype=np.float32)
    return {name: [None] for name in encoder.names} if encoder.has_names else np.full((1, encoder.width), np.nan)


def _ask_checkpoint(options: Namespace) -> None:
    symbol, arguments, auxiliary = mx.model.load_checkpoint(options.model, options.epoch)
    inputs = [mx.io.DataDesc(*one) for one in options.input]
    names = [one.name for one in inputs]
    others = [name for name in symbol.list_arguments() if name not in arguments]
    if unknown := [name for name in names if name not in others]:
        raise MXNetValueError(f"--input names {unknown[0]!r}, but the symbol's inputs are {', '.join(others)}")
    module = mx.mod.Module(symbol, names, [name for name in others if name not in names])
    module.bind(inputs, for_training=False)
    module.set_params(arguments, auxiliary)
    stypes = dict(zip(symbol.list_arguments(), symbol.infer_storage_type()[0]))
    module.predict({one.name: mx.nd.zeros(one.shape, dtype=one.dtype, stype=stypes[one.name]) for one in inputs})


def _for_other_requests() -> Iterator[Compiled]:
    """Those that depend on the form in which a request comes, and not on the model."""
    for name in ("split", "read_floats", "read_integers", "join_cells"):
        yield reader_kernel("csv", name)
    yield reader_kernel("libsvm", "scan")
    yield reader_kernel("values", "read_cells")
    yield reader_kernel("hashing", "spell_integers")
    yield reader_kernel("hashing", "murmur3", None, INT32)
    yield reader_kernel("csr_rows", "locate")
    for index in (INT32, INT64):
        yield reader_kernel("hashing", "xxh64", None, index)
        yield reader_kernel("csr_rows", "from_fields", FLOAT32, index)
        yield from (reader_kernel("csr_rows", "gather", real, index) for real in (FLOAT32, FLOAT64))
        yield from search_kernels(FLOAT32, index)
        yield kernel("ids", "locate", None, index)
        yield kernel("ids", "take_csr_rows", FLOAT32, index)
