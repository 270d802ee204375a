"""The package as users get it: built, installed elsewhere, and run with a user's own ops.py beside it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {"symrt": "symrt", "ops": "symrt/ops", "storage": "symrt/storage"}
PROGRAM = """
import numpy as np, scipy.sparse, symrt as mx
x = scipy.sparse.random(400, 50, 0.2, "csr", np.float32, random_state=0)
y = np.float32(x @ np.sin(np.arange(50)) > 0)
score = mx.sym.dot(mx.sym.var("data", stype="csr"), mx.sym.var("weight", shape=(50, 2)))
model, batches = mx.mod.Module(mx.sym.SoftmaxOutput(score, name="softmax")), mx.io.NDArrayIter(x, y, 40)
model.fit(batches, optimizer_params={"learning_rate": 5}, num_epoch=10)
print(mx.__file__, dict(model.score(batches, "acc"))["accuracy"])
"""


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_is_whole_and_trains(tmp_path, route):
    source, site, home = (tmp_path / name for name in ("source", "site", "home"))
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {f"{target}/{name}" for folder, target in PACKAGES.items() for name in files_under(source / folder)}
    if route == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
        (package,) = source.glob("dist/*.whl")
    elif shutil.which("git"):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
            subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
        package = f"git+{source.as_uri()}"
    else:
        pytest.skip("git is not installed")
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True, capture_output=True)
    installed = files_under(site)
    assert {name for name in installed if ".dist-info" not in name} == expected | {"bin/symrt"}

    home.mkdir()
    for name in ("ops.py", "storage.py"):
        (home / name).write_text("raise ImportError('this belongs to the user')")
    environment = os.environ | {"PYTHONPATH": str(site)}
    location, accuracy = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=home, env=environment).split()
    assert location.decode().startswith(str(site)) and float(accuracy) > 0.9
    assert subprocess.check_output([site / "bin/symrt", "--version"], cwd=home, env=environment).startswith(b"symrt ")
    assert files_under(site) == installed and not list(site.rglob("*.nb?"))  # so it may be read-only
