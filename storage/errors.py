"""The errors that symrt raises."""


class MXNetError(RuntimeError):
    """Bad input, or an operation that cannot be carried out."""


# Programs written for MXNet catch some failures as built-in exceptions, so these are both.
class MXNetValueError(MXNetError, ValueError):
    """An argument has a wrong value."""


class MXNetIndexError(MXNetError, IndexError):
    """An index is out of range."""


class MXNetTypeError(MXNetError, TypeError):
    """An argument has a wrong type."""


class MXNetFileError(MXNetError, OSError):
    """A file cannot be read or written."""


class MXNetMemoryError(MXNetError, MemoryError):
    """A GPU has no room for an array."""
