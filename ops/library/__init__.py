"""The public operators, in a file per family."""
