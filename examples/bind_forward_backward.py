"""Bind a sparse graph, run it forward and backward, and find a dense fallback."""

import argparse

import common
import numpy as np
import scipy.sparse

import symrt as mx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", type=common.device, default="cpu", help="cpu (the default), gpu or gpu:N")
device = parser.parse_args().device

# A batch of 3 rows with 100,000 features, of which it uses 4.
WIDTH = 100_000
batch = scipy.sparse.csr_array(([1.0, 2.0, 3.0, 4.0], [7, 500, 7, 99_999], [0, 2, 3, 4]), (3, WIDTH), "float32")

# A symbol describes a computation. Nothing runs yet.
x = mx.sym.Variable("x", stype="csr")
w = mx.sym.Variable("w", shape=(WIDTH, 2))
net = mx.sym.expm1(x, name="grow") @ w

# Binding infers shapes and storage types, differentiates, and chooses kernels.
executor = net.simple_bind(device, x=batch.shape, grad_req={"w": "write"}, fallback="error")
executor.arg_dict["w"][:] = 1

(output,) = executor.forward(is_train=True, x=batch)
print("output:", output.asnumpy(), sep="\n")

# The gradient stores only the rows of w that the batch touches.
executor.backward(np.ones((3, 2), "float32"))
gradient = executor.grad_dict["w"]
print(f"\nthe gradient is {gradient.stype}, with rows {gradient.indices.asnumpy()}:", gradient.data.asnumpy(), sep="\n")

# exp(x) - 1 is the same function as expm1(x). But exp(0) is not 0, so exp has no sparse kernel: x is made dense, and
# then the gradient is dense too. That is a fallback. It gives the right answer, at a cost that grows with WIDTH.
wasteful = (mx.sym.exp(x, name="grow") - 1) @ w
executor = wasteful.simple_bind(device, x=batch.shape, grad_req={"w": "write"}, fallback="allow")
print("", executor.explain(), sep="\n")

# With fallback="error", binding refuses it. The default, "warn", warns of one that is large enough to matter.
try:
    wasteful.simple_bind(device, x=batch.shape, grad_req={"w": "write"}, fallback="error")
except mx.MXNetError as error:
    print("\nrefused:", error)
