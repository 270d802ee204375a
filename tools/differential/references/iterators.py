"""The batches that iterators give, as docs/data.md describes them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Column = tuple[str, np.ndarray, str]  # a name, all rows, and the batches' storage type
Batch = tuple[np.ndarray, int]  # row numbers, and how many are padding


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    size, has_files = case["batch_size"], "files" in case
    columns = _read_files(case) if has_files else _arrays(case)
    yield "provides", [[name, [size, *rows.shape[1:]], rows.dtype.name, "NCHW"] for name, rows, _ in columns]
    source = _Epochs(case, len(columns[0][1]))
    for epoch, reads in enumerate(case["reads"]):
        batches = []
        for numbers, pad in itertools.islice(source.epoch(is_first=not epoch), reads):
            values = [rows[numbers[: size - pad * has_files]] for _, rows, _ in columns]
            batches.append({"stypes": [stype for _, _, stype in columns], "values": values, "pad": pad})
        yield f"epoch {epoch}", batches


class _Epochs:
    def __init__(self, case: dict[str, Any], rows: int) -> None:
        self._case, self._rng = case, np.random.RandomState(case["seed"])
        self._order, self._permutation, self._left_over = np.arange(rows), np.arange(rows), np.arange(0)
        self._restart()

    def _restart(self) -> None:
        if self._case["options"].get("shuffle"):
            self._rng.shuffle(self._permutation)
            self._order = self._order[self._permutation]
        self._batches = self._cut(self._left_over)
        self._left_over = np.arange(0)

    def _cut(self, carried: np.ndarray) -> Iterator[Batch]:
        size, handle = self._case["batch_size"], self._case["options"].get("last_batch_handle", "pad")
        numbers = np.concatenate([carried, self._order])
        for start in range(0, len(numbers), size):
            pad = max(start + size - len(numbers), 0)
            if not pad or handle == "pad":
                yield np.concatenate([numbers[start : start + size], np.resize(self._order, pad)]), pad
            elif handle == "roll_over":
                self._left_over = numbers[start:]

    def epoch(self, is_first: bool) -> Iterator[Batch]:
        count, restarts = self._case["resize"] if self._case.get("wrapper") == "resize" else (None, True)
        if restarts and not is_first:
            self._restart()
        return self._batches if count is None else self._resized(count)

    def _resized(self, count: int) -> Iterator[Batch]:
        for _ in range(count):
            if (batch := next(self._batches, None)) is None:
                self._restart()
                if (batch := next(self._batches, None)) is None:
                    return
            yield batch


def _arrays(case: dict[str, Any]) -> list[Column]:
    options, columns = case["options"], []
    for role, default, (form, members) in zip(("data", "label"), ("data", "softmax_label"), case["groups"]):
        name = options.get(f"{role}_name", default)
        names = [f"_{place}_{name}" for place in range(2)] if len(members) > 1 else [name]
        group = []
        for name, (values, kind) in zip([f"{role}_b", f"{role}_a"] if form == "dict" else names, members):
            rows = values.astype("float32") if kind == "numpy" else values
            group.append((name, rows, "csr" if kind == "csr" else "default"))
        columns += sorted(group, key=lambda column: column[0])
    return columns


def _read_files(case: dict[str, Any]) -> list[Column]:
    files, options = case["files"], case["options"]
    dtype, label_stype = options.get("dtype", "float32"), "default"
    if "data_csv" in files:
        data = _csv(files["data_csv"], options["data_shape"], dtype)
        shape = options.get("label_shape", (1,))
        labels = _csv(files["label_csv"], shape, dtype) if "label_csv" in files else np.zeros((len(data), 1), dtype)
        labels = labels.reshape(-1) if shape == (1,) else labels
    else:
        labels, data = _libsvm(_part(files["data_libsvm"], options), options["data_shape"], dtype)
        if "label_libsvm" in files:
            labels, label_stype = _libsvm(files["label_libsvm"], options["label_shape"], dtype)[1], "csr"
    return [
        (options.get("data_name", "data"), data, "csr" if "data_libsvm" in files else "default"),
        (options.get("label_name", "softmax_label"), labels, label_stype),
    ]


def _csv(text: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.array([line.split(",") for line in text.splitlines()], float).astype(dtype).reshape(-1, *shape)


def _part(text: str, options: dict[str, Any]) -> str:
    """A part begins after the first line end in its share of the bytes. The first part has what is before that."""
    lines, share = text.splitlines(keepends=True), math.ceil(len(text) / options.get("num_parts", 1))
    owners = (max(start - 1, 0) // share for start in itertools.accumulate(map(len, lines), initial=0))
    return "".join(line for line, owner in zip(lines, owners) if owner == options.get("part_index", 0))


def _libsvm(text: str, shape: tuple[int, ...], dtype: str) -> tuple[np.ndarray, np.ndarray]:
    lines = [line.split() for line in text.splitlines()]
    data = np.zeros((len(lines), *shape), dtype)
    for row, (_, *pairs) in enumerate(lines):
        for column, value in (pair.split(":") for pair in pairs):
            data[row, int(column)] = float(value)
    return np.array([float(line[0]) for line in lines], dtype), data
