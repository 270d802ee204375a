"""The iterators of mx.io, over several epochs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tools.differential.families import _draw as d

WEIGHT = 4


def draw(rng: d.Rng) -> dict[str, Any]:
    title = d.choose(rng, ["NDArrayIter"] * 3 + ["LibSVMIter", "LibSVMIter", "CSVIter"])
    rows = d.integer(rng, 1, 12)
    case = {"title": title, "rows": rows, "batch_size": d.integer(rng, 1, 5), "seed": d.integer(rng, 0, 99)}
    case |= {"NDArrayIter": _draw_arrays, "LibSVMIter": _draw_libsvm, "CSVIter": _draw_csv}[title](rng, rows)
    if title == "NDArrayIter":
        # A prefetching thread would shuffle and roll over at moments that differ from run to run.
        steady = not case["options"].get("shuffle") and case["options"].get("last_batch_handle") != "roll_over"
        case["wrapper"] = d.choose(rng, [None, None, "resize", "prefetch" if steady else None])
        case["resize"] = d.integer(rng, 1, 6), d.chance(rng)
    # How many batches each epoch reads: mostly all. MXNet may crash if an iterator is dropped while it reads ahead.
    return case | {"reads": [d.choose(rng, [99, 99, 99, 0, 1]) for _ in range(2)] + [99]}


def _draw_arrays(rng: d.Rng, rows: int) -> dict[str, Any]:
    def array() -> tuple[np.ndarray, str]:
        kind = d.choose(rng, ["numpy"] * 4 + ["default"] * 3 + ["csr", "row_sparse"])
        shape = (rows, d.integer(rng, 1, 4)) if kind in ("csr", "row_sparse") else (rows, *d.shape(rng, 0, 3))
        return d.values(rng, shape, d.dtype(rng), density=0.6), kind

    def group(least: int) -> tuple[str, list[tuple[np.ndarray, str]]]:
        count = d.integer(rng, least, 2)
        return d.choose(rng, ["list", "dict", "alone" if count < 2 else "list"]), [array() for _ in range(count)]

    handles = ["pad", "discard", "roll_over"]
    options = d.some(rng, shuffle=[True], last_batch_handle=handles, data_name=["x"], label_name=["y"])
    return {"groups": [group(1), group(0)], "options": options}


def _draw_libsvm(rng: d.Rng, rows: int) -> dict[str, Any]:
    def text(width: int) -> str:
        lines = []
        for row in d.values(rng, (rows, width), density=0.6):
            pairs = [f"{column}:{row[column]:{d.choose(rng, ['g', 'f', 'e'])}}" for column in np.flatnonzero(row)]
            lines.append(" ".join([d.choose(rng, ["0", "1", "-1", "+1", "2.5"]), *pairs]))
        return d.choose(rng, ["\n", "\r\n", " \n"]).join([*lines, ""])

    width, label_width = d.integer(rng, 1, 6), d.integer(rng, 2, 3)
    files, options = (
        {"data_libsvm": text(width)},
        {"data_shape": (width,)} | d.some(rng, dtype=["float32"] * 4 + ["float64"]),
    )
    if d.chance(rng, 0.2):
        files["label_libsvm"], options["label_shape"] = text(label_width), (label_width,)
    elif d.chance(rng, 0.4):
        options |= {"num_parts": 2, "part_index": d.integer(rng, 0, 1)}
    return {"files": files, "options": options | d.some(rng, data_name=["x"], label_name=["y"], round_batch=[True])}


def _draw_csv(rng: d.Rng, rows: int) -> dict[str, Any]:
    dtype = d.choose(rng, ["float32", "float32", "int32", "int64"])

    def text(shape: tuple[int, ...]) -> str:
        return "".join(",".join(map(str, row.ravel())) + "\n" for row in d.values(rng, (rows, *shape), dtype))

    options: dict[str, Any] = {"data_shape": d.shape(rng, 1, 2)} | ({} if dtype == "float32" else {"dtype": dtype})
    files = {"data_csv": text(options["data_shape"])}
    if d.chance(rng):
        options["label_shape"] = d.shape(rng, 1, 2)
        files["label_csv"] = text(options["label_shape"])
    return {"files": files, "options": options | d.some(rng, round_batch=[True, False], data_name=["x"])}


def _build(mx: Any, case: dict[str, Any]) -> Any:
    arguments = case["options"] | {"batch_size": case["batch_size"]}
    for name, text in case.get("files", {}).items():
        Path(name).write_bytes(text.encode())
        arguments[name] = name
    for role, (form, members) in zip(("data", "label"), case.get("groups", ())):
        arrays = [values if kind == "numpy" else d.to_nd(mx, values, kind) for values, kind in members]
        named = {f"{role}_{name}": array for name, array in zip("ba", arrays)}
        arguments[role] = {"list": arrays, "dict": named, "alone": next(iter(arrays), None)}[form]
    iterator = getattr(mx.io, case["title"])(**arguments)
    if case.get("wrapper") == "resize":
        return mx.io.ResizeIter(iterator, *case["resize"])
    return mx.io.PrefetchingIter(iterator) if case.get("wrapper") else iterator


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    np.random.seed(case["seed"])
    iterator = _build(mx, case)
    descs = iterator.provide_data + iterator.provide_label
    yield "provides", [(desc.name, desc.shape, np.dtype(desc.dtype).name, desc.layout) for desc in descs]
    for epoch, reads in enumerate(case["reads"]):
        if epoch:
            iterator.reset()
        batches = []
        for _, batch in zip(range(reads), iterator):
            kept = case["batch_size"] - batch.pad if "files" in case else None  # The padding of files is undefined.
            batches.append(
                {
                    "stypes": [array.stype for array in batch.data + batch.label],
                    "values": [array.asnumpy()[:kept] for array in batch.data + batch.label],
                    "pad": batch.pad,
                }
            )
        yield f"epoch {epoch}", batches
