"""Wide & deep (Cheng and others, 2016) on a raw click log in CSV.

An encoder hashes the categories and bins the numbers, which gives each field an id. The wide part has a weight for each
id, and the deep part embeds it. Without --data it predicts whether a MovieLens rating is 4 or more.
"""

import argparse
import re

import common
import numpy as np

import symrt as mx

USUAL_LABELS = ["label", "click", "clicked", "is_click", "target", "y"]


def wide_and_deep(height: int) -> mx.sym.Symbol:
    ids = mx.sym.Variable("ids")
    weight = mx.sym.Variable("wide_weight", shape=(height, 1), init=mx.init.Zero(), sparse_grad=True)
    table = mx.sym.Variable("table_weight", shape=(height, 8), init=mx.init.Normal(0.01), sparse_grad=True)
    wide, deep = weight[ids].sum(axis=1), table[ids]
    for units in (64, 32):
        deep = mx.sym.relu(mx.sym.FullyConnected(deep, num_hidden=units))
    return mx.sym.LogisticRegressionOutput(wide + mx.sym.FullyConnected(deep, num_hidden=1), mx.sym.Variable("label"))


def read(options: argparse.Namespace) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each field by its name, as numbers or as text, and the labels."""
    if not options.data:
        frame = common.movielens()
        fields = {name: frame[name].to_numpy().astype(str) for name in ["userId", "movieId", "year", "genres"]}
        return fields, frame.rating.to_numpy() >= 4
    table = mx.io.load_csv(options.data)
    label = options.label or next((name for name in USUAL_LABELS if name in table), None)
    if label is None:
        raise ValueError(f"name the label's column with --label; the file has {table.names}")
    skipped = {common.position(table, name) for name in [label, *options.ignore, *(["id"] if "id" in table else [])]}
    codes = {common.position(table, name) for name in options.categorical}
    fields = {}
    for place, name in enumerate(map(str, table.names)):
        if place not in skipped and (text := table.text(place)).any():
            is_code = place in codes or re.search(r"(_id|_ID|[a-z]I[dD])$", name)
            fields[name] = text if is_code else numbers_or_text(table, place)
    place = common.position(table, label)
    are_words = re.search(r"[^-+.,\d]", "".join(table.text(place)[:10]))  # such as yes and no
    return fields, table.text(place) if are_words else table.numbers(place)


def numbers_or_text(table: mx.io.Table, place: int) -> np.ndarray:
    try:
        return table.numbers(place, missing=np.nan, dtype="float64")
    except mx.MXNetError as error:
        text = table.text(place)
        if np.mean([bool(re.fullmatch(r"\W*\d[\d\W]*", value)) for value in text[text != ""][:1000]]) > 0.9:
            print(f"note: {error}; so the column is read as categories")
        return text


def inputs(rows: dict[str, np.ndarray], encoder: mx.models.Encoder) -> dict[str, mx.nd.NDArray]:
    return {"ids": mx.nd.array(encoder.transform(rows)["ids"], dtype="int32")}


def main(options: argparse.Namespace) -> None:
    fields, labels = read(options)
    labels, test = common.binary(labels), common.every_fifth(len(labels))
    train_rows, test_rows = ({name: values[rows] for name, values in fields.items()} for rows in (~test, test))
    numeric = {name: "binned" for name, values in fields.items() if values.dtype.kind == "f"}
    encoder = mx.models.Encoder(numeric, categories="hash", hash_size=options.width, bins=16).fit(train_rows)
    print(f"{(~test).sum():,} rows of {len(fields)} fields ({len(numeric)} numeric), and {test.sum():,} to test on")
    module = common.train(
        wide_and_deep(encoder.height),
        mx.io.NDArrayIter(inputs(train_rows, encoder), {"label": labels[~test]}, batch_size=64, shuffle=True),
        mx.io.NDArrayIter(inputs(test_rows, encoder), {"label": labels[test]}, batch_size=64),
        mx.metric.LogLoss,
        options,
        initializer=mx.init.Xavier(),
        optimizer="adagrad",
        optimizer_params={"learning_rate": options.learning_rate},
    )
    common.save(module, options.model, encoder)

    new_rows = inputs(test_rows, common.load_encoder(options.model))
    common.report_binary(labels[test], common.predict(options.model, new_rows, options.device))


if __name__ == "__main__":
    parser = common.option_parser(__doc__, "a CSV file with a column of labels", epochs=1, learning_rate=0.01)
    parser.add_argument("--label", metavar="COLUMN", help=f"a name or a position from 0 ({', '.join(USUAL_LABELS)})")
    parser.add_argument("--ignore", nargs="+", default=[], metavar="COLUMN", help="columns to leave out, besides id")
    parser.add_argument("--categorical", nargs="+", default=[], metavar="COLUMN", help="numbers that are codes")
    parser.add_argument("--width", type=common.count, default=2**18, help="ids to hash into (%(default)s)")
    common.run(main, parser)
