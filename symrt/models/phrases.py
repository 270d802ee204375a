"""What a sample of a column's distinct texts shows about them all."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from symrt.data.kernels import forms
from symrt.data.values import read
from symrt.models.words import rough_word_count

SEPARATORS = "|;,"

# Numbers as people write them, such as $1,200.50.
_DIGITS = r"\d{0,30}([.,]\d+)?|\d{1,3}(?P<mark>[,.'\s])\d{3}((?P=mark)\d{3}){0,8}((?!(?P=mark))[.,]\d+)?"
_LOOKS_NUMERIC = re.compile(rf"[-+(]?[$€£¥₹]?\s?-?({_DIGITS})(?<=\d)\s?[%$€£)]?")
_WITH_UNIT = re.compile(r"-?\d[\d.,]{0,30} ?([^\W\d_]|°)[\w/²]{0,9}")
_ADDRESS = re.compile(r"(https?://|www\.|/|[^\s@]{1,64}@)\S")
_BETWEEN_FLOATS = re.compile(rf"[{SEPARATORS}\s]+")
_LONGEST_LETTER_CODE = 2  # In so short a text, as in "mW" or a grade, another case is another value.
_COMMON, _NEARLY_ALL = 0.25, 0.9  # of the texts
_TAG_WORDS, _CLAUSE_WORDS = 2.5, 1.6  # on average


def mean_words(texts: list[str]) -> float:
    return float(np.mean(list(map(rough_word_count, texts)) or 0))


def share_of_formatted_numbers(texts: list[str]) -> float:
    return float(np.mean([bool(_LOOKS_NUMERIC.fullmatch(text[:99])) for text in texts] or 0))


def are_joined_floats(texts: list[str]) -> bool:
    """Whether most are like `48.85,2.35`."""

    def holds_floats(text: str) -> bool:
        found = [read(part).form for part in _BETWEEN_FLOATS.split(text, 8)[:8]]
        return len(found) > 1 and forms.REAL in found and forms.TEXT not in found

    return 2 * sum(map(holds_floats, filter(_BETWEEN_FLOATS.search, texts))) > len(texts)


def have_one_unit(texts: list[str]) -> bool:
    """Whether nearly all are like `72.5 kg`."""
    units = Counter(text.lstrip("-0123456789., ") for text in texts if _WITH_UNIT.fullmatch(text))
    return max(units.values(), default=0) > _NEARLY_ALL * len(texts)


def are_addresses(texts: list[str]) -> bool:
    """Whether most are URLs, paths or mail addresses, whose parts repeat even if they do not."""
    return 2 * sum(bool(_ADDRESS.match(text)) for text in texts) > len(texts)


def commonest_separator(texts: list[str]) -> str:
    return max(SEPARATORS, key=lambda separator: sum(separator in text for text in texts))


def are_tags(texts: list[str]) -> bool:
    """Whether they are lists of short items, as `red|green` is. Commas also part a place's name, or a sentence."""
    separator = commonest_separator(texts)
    if sum(separator in text for text in texts) <= _COMMON * len(texts):
        return False
    rows = [[part.strip() for part in text.split(separator)] for text in texts]
    parts = [part for row in rows for part in row]
    if mean_words(parts) > _TAG_WORDS:
        return False
    if separator == "|":
        return True
    has_spaces = sum(f"{separator} " in text for text in texts) > _COMMON * len(texts)
    may_be_prose = has_spaces and (len(set(parts)) >= len(texts) or mean_words(parts) > _CLAUSE_WORDS)
    return max(map(len, rows)) > 2 and not may_be_prose


def case_matters(texts: list[str]) -> bool:
    """Whether they are ids such as `dQw4w9`, or short codes of which two differ in their case alone."""
    short = Counter(text.casefold() for text in texts if len(text) <= _LONGEST_LETTER_CODE)
    mixed = [text for text in texts if text not in (text.lower(), text.upper(), text.title()) and " " not in text]
    ids = [text for text in mixed if sum(map(str.isupper, text[1:])) > 1 or any(map(str.isdigit, text))]
    return max(short.values(), default=0) > 1 or len(ids) > _COMMON * len(texts)


def may_be_digits(texts: list[str]) -> bool:
    """Whether some are like `3fa9` or `320i`, so that another could be all digits."""
    return any(text[0].isdigit() and text.isalnum() for text in texts)
