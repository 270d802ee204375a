"""symrt: a sparse-aware symbolic runtime with the API of MXNet 1.x."""

import os as _os

__version__ = "0.1.0"

# In a checkout, ops/ and storage/ stand beside this package instead of inside it.
if not _os.path.isdir(_os.path.join(__path__[0], "ops")):
    __path__.append(_os.path.dirname(__path__[0]))
