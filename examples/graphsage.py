"""GraphSAGE (Hamilton, Ying and Leskovec, 2017) classifies a graph's nodes in batches, from sampled neighbours."""

import argparse

import common
import graphs
import numpy as np

import symrt as mx

HIDDEN = 64
DROPOUT = 0.5


def layer(x: mx.sym.Symbol, number: int, inputs: int, outputs: int) -> mx.sym.Symbol:
    """Each of the block's nodes gets a product of its own row, plus one of the mean of its neighbours' rows."""
    block = mx.sym.Variable(f"block{number}", stype="csr")
    own, theirs = (mx.sym.Variable(f"{role}{number}_weight", shape=(inputs, outputs)) for role in ("own", "their"))
    # The block's nodes are the first rows of x. Multiplying x before the mean lets it be sparse.
    return x[: block.shape[0]] @ own + block @ (x @ theirs)


def network(features: int, classes: int, layers: int) -> mx.sym.Symbol:
    x, width = mx.sym.Variable("x", stype="csr"), features
    for number in range(layers - 1):
        x, width = mx.sym.Dropout(mx.sym.relu(layer(x, number, width, HIDDEN)), p=DROPOUT), HIDDEN
    return mx.sym.SoftmaxOutput(layer(x, layers - 1, width, classes), mx.sym.Variable("label"))


def main(options: argparse.Namespace) -> None:
    graph = graphs.load(options.data)

    def batches(labels: np.ndarray, fanouts: list[int], shuffle: bool) -> mx.io.NeighborIter:
        data, label, nodes = {"x": graph.features}, {"label": labels}, labels != graphs.UNLABELLED
        return mx.io.NeighborIter(graph.edges, fanouts, data, label, options.batch_size, nodes, shuffle)

    layers = len(options.fanouts)
    test = batches(graph.test, [-1] * layers, shuffle=False)  # with every neighbour
    module = common.train(
        network(graph.features.shape[1], len(graph.encoding["classes"]), layers),
        batches(graph.train, options.fanouts, shuffle=True),
        test,
        mx.metric.Accuracy,
        options,
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": options.learning_rate, "wd": 5e-4},
    )
    common.save(module, options.model, graph.encoding)
    names = [desc.name for desc in test.provide_data]
    loaded = mx.mod.Module.load(options.model, 0, data_names=names, label_names=["label"], context=options.device)
    loaded.bind(test.provide_data, test.provide_label, for_training=False)
    print(f"test accuracy: {dict(loaded.score(test, 'acc'))['accuracy']:.4f}")


if __name__ == "__main__":
    parser = common.option_parser(
        f"{__doc__}\n{graphs.DATA}", "a folder that holds a graph", epochs=30, learning_rate=0.01
    )
    parser.add_argument("--fanouts", type=int, nargs="+", default=[10, 10], help="neighbours, for each layer (10 10)")
    parser.add_argument("--batch-size", type=common.count, default=64, help="(%(default)s)")
    common.run(main, parser)
