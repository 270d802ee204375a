"""Each example prints the same test figures with `--device gpu` as on the CPU."""

import re

import numpy as np
import pytest

from tests.examples.test_examples import run, taste_ratings, write_rows  # noqa: F401

DATA = {
    "factorization_machine": "ratings.csv",
    "matrix_factorization": "ratings.csv",
    "logistic_regression": "rows.libsvm",
    "wide_deep": "clicks.csv",
    "gcn": ".",
}


def write_data():
    write_rows("ratings.csv", taste_ratings()[:200])
    write_rows("rows.libsvm", [(n % 2, f"{n % 2}:1", f"{2 + n % 7}:1") for n in range(100)], separator=" ")
    write_rows("clicks.csv", [("ab"[n % 2], n % 3, n % 2) for n in range(100)], "site,price,click\n")
    write_rows("net.csv", [(a, b) for a in range(30) for b in range(a) if a % 3 == b % 3], "from,to\n")
    write_rows("label.csv", [(node, "xyz"[node % 3]) for node in range(30)])


@pytest.mark.parametrize("name", DATA)
def test_an_example_takes_a_device(name, ctx, run):  # noqa: F811
    write_data()
    options = ["--data", DATA[name], "--epochs", 30 if name == "gcn" else 3]
    got, want = (
        np.array(re.findall(r"^test .*: (\S+)$", run(name, *options, "--device", device), re.MULTILINE), float)
        for device in (f"gpu:{ctx.device_id}", "cpu")
    )
    assert len(want)
    np.testing.assert_allclose(got, want, rtol=0.1, atol=0.05)  # the two devices draw different random numbers


def test_the_first_example_takes_a_device(ctx, run):  # noqa: F811
    output = run("bind_forward_backward", "--device", f"gpu:{ctx.device_id}")
    assert "the gradient is row_sparse, with rows [    7   500 99999]" in output
