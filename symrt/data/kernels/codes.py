"""The numbers by which kernels and their callers speak. They lie apart, so that a caller need not import Numba."""

OK = 0
# Why the libsvm scanner stopped.
BAD_LABEL, BAD_CLASS, BAD_WEIGHT, MANY_LABELS, BAD_QUERY, BAD_PAIR, BAD_VALUE, BAD_INDEX = range(1, 9)
# Why the CSV splitter stopped.
OPEN_QUOTE, TEXT_AFTER_QUOTE, TOO_WIDE = range(1, 4)
# What a quote at the start of a field means. FORGIVING takes it as text where it cannot be a quote.
TEXT, STRICT, FORGIVING = range(3)
# What is known of a cell that was read as a number.
READ, BLANK, UNREAD = range(3)
