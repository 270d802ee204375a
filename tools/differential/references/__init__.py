"""What each family's cases must give, worked out with NumPy. Each file has the name of its family, and defines:

expect(case, mxnet)   a generator of `(label, expectation)`, in step with the family's `run`. `expected.py` has the
                      forms of an expectation. It raises ValueError or IndexError where the call must be refused.
                      `mxnet` is MXNet's run, by label. symrt's is never shown to it.

It may leave out steps, or parts of them, but a difference there cannot pass.
"""
