"""The `symrt` command: fit, predict, score, export and compile the estimators from a shell."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from symrt.cli.arguments import parse
from symrt.storage.errors import MXNetError

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # argparse gives 2 for wrong usage


def _command(name: str) -> Callable[[Namespace], None]:
    """The estimators load scikit-learn, for which --help should not wait, and which a recommender does without."""
    if name == "compile":
        from symrt.cli.compiling import fill_cache

        return fill_cache
    from symrt.cli import commands

    return getattr(commands, name)


def main(words: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    options = parse(words)
    try:
        _command(options.command)(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would flush it again as it exits.
        return PIPE_CLOSED
    except (MXNetError, OSError, ImportError, MemoryError) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        print(f"symrt {options.command}: {cause}", file=sys.stderr)
        return FAILED
    return 0
