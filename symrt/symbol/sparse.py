"""The operators of `sym.sparse`."""

from typing import TYPE_CHECKING

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol

if TYPE_CHECKING:
    from symrt.frontend.stubs.sym_sparse import *  # noqa: F403

export_operators(globals(), Symbol._flavour, "sparse")
