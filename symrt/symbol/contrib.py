"""The operators of `sym.contrib`."""

from typing import TYPE_CHECKING

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol

if TYPE_CHECKING:
    from symrt.frontend.stubs.sym_contrib import *  # noqa: F403

export_operators(globals(), Symbol._flavour, "contrib")
