"""`python -m symrt`, which is the `symrt` command."""

import sys

from symrt.cli import main

if __name__ == "__main__":
    sys.exit(main())
