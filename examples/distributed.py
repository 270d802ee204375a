"""A factorization machine on a libsvm file with two classes, alone or with its tables spread over MPI ranks.

    python examples/distributed.py
    mpiexec -n 2 python examples/distributed.py

The labels are 0 and 1, or -1 and 1. Without --data it predicts whether a MovieLens rating is 4 or more. Every epoch is
saved, and --resume carries on from one, on any number of ranks.
"""

import argparse
from pathlib import Path

import common
import factorization_machine
import numpy as np

import symrt as mx


def write_movielens(train: Path, test: Path, width: int) -> None:
    frame = common.movielens()
    x = mx.io.hash_features(frame[["userId", "movieId"]], width).asscipy()
    entries = np.split(np.array([f"{i}:{value:g}" for i, value in zip(x.indices, x.data)]), x.indptr[1:-1])
    lines = np.array([f"{liked:d} {' '.join(row)}\n" for liked, row in zip(frame.rating >= 4, entries)])
    held_out = common.every_fifth(len(lines))
    train.write_text("".join(np.random.permutation(lines[~held_out])))
    test.write_text("".join(lines[held_out]))


def main(options: argparse.Namespace) -> None:
    kv = mx.kv.create("dist_sync")
    if not options.data:
        options.data, options.test = (Path(f"{options.model}-{role}.libsvm") for role in ("train", "test"))
        if kv.rank == 0:
            write_movielens(options.data, options.test, options.width)
        kv.barrier()
    # Each rank reads its own part of the files. The parts need not have as many batches.
    reading = {"data_shape": (options.width,), "batch_size": options.batch_size, "label_name": "label"}
    reading |= {"num_parts": kv.num_workers, "part_index": kv.rank}
    rows, test_rows = (mx.io.LibSVMIter(path, **reading) for path in (options.data, options.test or options.data))

    settings = {"label_names": ["label"], "context": options.device}
    if options.resume:
        module = mx.mod.Module.load(options.model, options.resume, load_optimizer_states=True, **settings)
    else:
        score = factorization_machine.machine(options.width, options.factors)
        score = score + mx.sym.Variable("bias", shape=(1,))
        module = mx.mod.Module(mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label") > 0), **settings)

    def report(at: mx.model.BatchEndParam) -> None:
        if kv.rank == 0:  # the metric already covers all ranks' rows
            scores = ", ".join(f"{name} {value:.4f}" for name, value in at.eval_metric.get_name_value())
            print(f"epoch {at.epoch + 1}, {'test' if options.test else 'training'} rows: {scores}", flush=True)

    module.fit(
        rows,
        test_rows,
        kvstore=kv,
        eval_metric=None,
        validation_metric=["logloss", "auc"],
        optimizer="adagrad",
        optimizer_params={"learning_rate": options.learning_rate, "wd": options.decay},
        begin_epoch=options.resume or 0,
        num_epoch=options.epochs,
        epoch_end_callback=mx.callback.module_checkpoint(module, options.model, save_optimizer_states=True),
        eval_end_callback=report,
        fallback="error",
    )
    if kv.rank == 0:
        mx.model.merge_checkpoint(options.model, options.epochs)
        print(f"trained on {kv.num_workers} rank(s), and saved {options.model}-{options.epochs:04d}.params")


if __name__ == "__main__":
    parser = common.option_parser(__doc__, "a libsvm file", epochs=3, learning_rate=0.05, plots=False)
    parser.add_argument("--test", metavar="FILE", help="a libsvm file to test on")
    parser.add_argument("--width", type=common.count, default=2**20, help="features, and table rows (%(default)s)")
    parser.add_argument("--factors", type=common.count, default=8, help="(%(default)s)")
    parser.add_argument("--decay", type=float, default=0.01, help="weight decay (%(default)s)")
    parser.add_argument("--batch-size", type=common.count, default=512, help="rows for each rank (%(default)s)")
    parser.add_argument("--resume", type=common.count, metavar="EPOCH", help="carry on after this saved epoch")
    common.run(main, parser)
