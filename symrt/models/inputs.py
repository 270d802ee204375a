"""The encoded inputs as symbols, and the tables that turn them into vectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import symrt as mx
from symrt.models.categories import GROWING_HEIGHT
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue

sym: Any = mx.sym
Symbol = mx.sym.Symbol

# A table's row learns only from the batches that touch it, so it takes larger steps than a dense layer does.
WEIGHT_RATE, FACTOR_RATE = 3.0, 3.0
FACTOR_SPREAD = 0.03
_USUAL_FIELDS = 8  # With more, a score has more pairs, so the vectors start smaller and move more slowly.


class Inputs:
    """What a network is given. It returns scores of the shape (batch, outputs), to which a bias is added.

    A *field* is a column of `ids`, a column of `numbers` or one of the `bags`, in that order. `ids` are rows of a table
    that is `height` tall. `ids` and `numbers` are None if no column calls for them, and each bag is CSR.

    The tables behind `linear`, `embed` and `total` are regularised: see `penalty`.

    Parameters
    ----------
    encoder : Encoder
        A fitted one, which decides the inputs and their sizes.
    outputs : int
        The number of scores for each row.
    factors : int
        The size of the built-in networks' vectors.
    """

    def __init__(self, encoder: Encoder, outputs: int = 1, factors: int = 16) -> None:
        self.outputs, self.factors, self.height = outputs, factors, encoder.height
        self._variables = {
            name: sym.Variable(name, dtype=array.dtype, stype="csr" if name in encoder.bags else None)
            for name, array in encoder.no_rows().items()
            if name != "means"
        }
        self.ids, self.numbers = self._variables.get("ids"), self._variables.get("numbers")
        self.bags = [self._variables[name] for name in encoder.bags]
        self.fields, self.number_count = len(encoder.encodings), len(encoder.scaled)
        self._heights = encoder.heights | {"numbers": self.number_count}
        self._tables: dict[tuple[str, str], Symbol] = {}  # by the name given to `embed`, and by input
        self._looked_up: dict[str, Symbol] = {}
        self._sizes: dict[str, int] = {}

    def linear(self) -> Symbol:
        """A weight for each feature and output, summed over a row's features: (batch, outputs)."""
        return self.total("linear", self.outputs)

    def embed(self, name: str, size: int) -> Symbol:
        """A learned vector for each field: (batch, fields, size). The same `name` gives the same vectors.

        An id has its own vector, a number multiplies its column's, and a bag adds up those of its entries times their
        values.

        Parameters
        ----------
        name : str
            Names the tables, as in `NAME_ids_weight`.
        size : int
            The length of each vector.
        """
        parts = []
        for source, x in self._variables.items():
            table = self._table(name, size, source)
            if source == "ids":
                parts.append(self._looked_up[name])
            elif source == "numbers":
                parts.append(x[:, :, None] * table)
            else:
                parts.append((x @ table)[:, None])
        return sym.concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def total(self, name: str, size: int, squared: bool = False) -> Symbol:
        """The sum of those vectors: (batch, size).

        Parameters
        ----------
        name, size
            As in `embed`.
        squared : bool
            Whether to square each feature's vector first.
        """
        square = sym.square if squared else lambda x: x
        parts = []
        for source, x in self._variables.items():
            table = self._table(name, size, source)
            is_ids = source == "ids"
            parts.append(
                sym.sum(square(self._looked_up[name]), axis=1) if is_ids else sym.dot(square(x), square(table))
            )
        return sum(parts[1:], parts[0])

    def penalty(self, l2: float, factor_l2: float, own_l2: Mapping[int, float] | None = None) -> Symbol | None:
        """A batch's part of `l2 / 2` times the sum of the squared linear weights. `factor_l2` is for the other tables.

        A step must not visit every row. So each time that a feature occurs, it pays a share of its row's penalty: one
        over the number of times that it occurs in all. The input `NAME_share` holds that for each entry of `NAME`,
        and `row_share` is one over the number of rows.

        Parameters
        ----------
        l2, factor_l2 : float
        own_l2 : dict, optional
            What takes the place of `l2` for some columns of `ids`, by their places.
        """
        shares = {
            source: sym.Variable(f"{source}_share", stype=None if source == "ids" else "csr")
            for source in self._variables
        }
        part_of_rows, terms = sym.sum(sym.Variable("row_share")), []
        for (name, source), table in self._tables.items():
            if source == "ids":
                paid = self._looked_up[name].square() * shares[source][:, :, None]
            elif source == "numbers":
                paid = table.square() * part_of_rows
            else:
                paid = shares[source] @ table.square()
            terms.append(sym.sum(paid) * ((l2 if name == "linear" else factor_l2) / 2))
            if (name, source) == ("linear", "ids") and own_l2:
                terms += [sym.sum(paid[:, place]) * ((own - l2) / 2) for place, own in own_l2.items()]
        return sym.add_n(*terms) if terms else None

    def table_sources(self) -> dict[str, str]:
        """For each table that has been made, the name of the input that looks it up."""
        return {f"{name}_{source}_weight": source for name, source in self._tables}

    def _table(self, name: str, size: int, source: str) -> Symbol:
        if self._sizes.setdefault(name, size) != size:
            raise BadValue(f"the vectors called {name!r} have the size {self._sizes[name]}, not {size}")
        if (name, source) not in self._tables:
            calm = min(_USUAL_FIELDS / self.fields, 1)
            settings: dict[str, Any] = {"init": mx.init.Normal(FACTOR_SPREAD * calm), "lr_mult": FACTOR_RATE * calm}
            if name == "linear":
                settings = {"init": mx.init.Zero(), "lr_mult": WEIGHT_RATE}
            height = self._heights[source]
            settings |= {"grow": True} if height == GROWING_HEIGHT else {"sparse_grad": source != "numbers"}
            table = sym.Variable(f"{name}_{source}_weight", shape=(height, size), **settings)
            self._tables[name, source] = table
            if source == "ids":
                self._looked_up[name] = sym.take(table, self.ids)
        return self._tables[name, source]
