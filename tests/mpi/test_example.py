"""examples/distributed.py, unchanged, alone and under mpiexec."""

import numpy as np
from sklearn.metrics import roc_auc_score

import symrt as mx
from tests.mpi.launch import ROOT, launch


def test_the_example_starts_alone_and_finishes_on_two_ranks(mpi, tmp_path):
    users, items = np.random.default_rng(0).integers(0, 20, (2, 701))
    labels = (users + items) % 2  # which only the factors can learn
    lines = [f"{2 * label - 1} {user}:1 {20 + item}:1\n" for label, user, item in zip(labels, users, items)]
    (tmp_path / "rows.libsvm").write_text("".join(lines))
    command = [ROOT / "examples" / "distributed.py", "--data", "rows.libsvm", "--width", 40, "--batch-size", 50]

    alone = launch(None, *command, "--epochs", 1, folder=tmp_path)
    assert "trained on 1 rank(s)" in alone.stdout, alone.stderr
    together = launch(2, *command, "--epochs", 8, "--resume", 1, folder=tmp_path)
    assert (together.returncode, together.stderr) == (0, "")
    *epochs, last = together.stdout.splitlines()
    assert len(epochs) == 7 and "trained on 2 rank(s)" in last

    merged = mx.nd.load(tmp_path / "models" / "distributed-0008.params")
    w, v = merged["arg:w_weight"].asnumpy()[:, 0], merged["arg:v_weight"].asnumpy()
    area = roc_auc_score(labels, w[users] + w[20 + items] + (v[users] * v[20 + items]).sum(axis=1))
    assert area > 0.9 and abs(float(epochs[-1].split()[-1]) - area) < 1e-4
