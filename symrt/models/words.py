"""Free text as words and pairs of words, in any script. Saved models depend on how text is split."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from symrt.data.columns import Column, Lists, distinct
from symrt.data.kernels import forms

_ROWS_AT_A_TIME = 1 << 13
# Thai and Lao, Myanmar, Khmer, kana and Han put no space between words, so each of their characters counts as one.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


class _Spacing(dict[int, str]):
    """For `str.translate`: punctuation becomes a space, and a symbol stands alone. Marks stay with their letters."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if kind == "Cf":  # such as a soft hyphen
            self[code] = ""
        elif kind[0] in "PZC":
            self[code] = " "
        else:
            self[code] = f" {character} " if kind[0] == "S" or _UNSPACED.match(character) else character
        return self[code]


_SPACING = _Spacing()


def terms_of(text: str) -> list[str]:
    """The words in lower case, and then each pair of neighbours."""
    words = unicodedata.normalize("NFKC", text).casefold().translate(_SPACING).split()
    return words + list(map(" ".join, itertools.pairwise(words)))


def rough_word_count(text: str) -> float:
    """By spaces alone, so that a UUID or an address is one word."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def terms_in(column: Column) -> Iterator[Lists]:
    """The terms of each row, a few thousand rows at a time."""
    is_missing = column.forms == forms.MISSING
    for start in range(0, max(len(column), 1), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        texts, places = distinct(column.but(missing=is_missing).take(rows).spelled())
        terms = Lists.of_rows(column.name, list(map(terms_of, texts)))
        lengths = terms.lengths[places]
        codes = np.arange(lengths.sum()) + (terms.bounds[places] - (lengths.cumsum() - lengths)).repeat(lengths)
        yield Lists.of_lengths(terms.items.but(codes=codes), lengths)
