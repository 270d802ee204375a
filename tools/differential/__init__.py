"""Send the same seeded calls to MXNet 1.9.1 and to symrt, and compare everything that comes back.

    python -m tools.differential --mxnet PATH/TO/mxnet-env/bin/python --cases 20000

Each file in `families/` is one family of cases; `families/__init__.py` says how to write one.
`explained.py` lists the differences that are meant, and `references/` works out what symrt must answer there.
The families and the worker also run under NumPy 1.23, as MXNet needs.
"""
