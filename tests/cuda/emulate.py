"""Runs a script with `mx.gpu()` on the mock driver: `python -m tests.cuda.emulate SCRIPT [ARGUMENT ...]`."""

import runpy
import sys
from pathlib import Path

from tests.cuda.mock import install

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install()
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
