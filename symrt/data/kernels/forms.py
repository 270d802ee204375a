"""The forms of a value."""

MISSING = 0
BOOLEAN = 1
INTEGER = 2  # a whole number, however it is written
CODE = 3  # digits that start with a zero
REAL = 4
ROUNDED = 5  # a float too large to tell neighbouring whole numbers apart
TEXT = 6
COUNT = 7

# What the kernel adds.
UNSURE = 7  # The cell needs the rule in Python.
RESPELLED = 8  # A flag: the cell's one text may differ from what it holds.
