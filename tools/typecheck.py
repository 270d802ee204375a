"""Run mypy on the source, staged as it installs, and on the examples. It cannot follow setup.cfg's package_dir."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAGE = ROOT / "build" / "typecheck"


def main() -> int:
    shutil.rmtree(STAGE, ignore_errors=True)
    for source, target in [("symrt", "symrt"), ("ops", "symrt/ops"), ("storage", "symrt/storage")]:
        shutil.copytree(ROOT / source, STAGE / target, ignore=shutil.ignore_patterns("__pycache__"))
    options = ["--config-file", str(ROOT / "pyproject.toml"), "--cache-dir", str(ROOT / ".mypy_cache")]
    return subprocess.call([sys.executable, "-m", "mypy", *options, "symrt", ROOT / "examples"], cwd=STAGE)


if __name__ == "__main__":
    sys.exit(main())
