"""The one rule for what a value is, whatever holds it.

Any value is first *spelled* as text. `read` then gives its form, its one text and its number. kernels/values.py does
the same for the common cells, and leaves the rest to this module.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import math
import re
import unicodedata
import uuid
from typing import Any, NamedTuple

import numpy as np

from symrt.data.kernels import forms

# In any letter case. They include all that pandas reads as missing.
MISSING = (
    *("", "na", "n/a", "nan", "-nan", "nat", "null", "none", "?", "<na>", "\\n"),
    *("#na", "#n/a", "#n/a n/a", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"),
)
EXACT = 2.0**53  # From here on, a float cannot tell neighbouring whole numbers apart.
UUID_BYTES = 16
PADDING = " \t\r\n\N{NO-BREAK SPACE}"

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](?P<sign>[+-]?)(?P<exponent>[0-9]+))?")
_KEPT_DIGITS = decimal.Context(19, decimal.ROUND_DOWN, traps=[])
_LIST_ITEM = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,"']+))\s*,?""", re.DOTALL)
_TUPLE = re.compile(r"\((|[^,]+,|[^,]+, .+)\)")  # and not (1,200), which an account has for a negative number
_BARE_WORDS = re.compile(r"""[\[{][^][{}"':,]+(,[^][{}"':,]+)+[]}]|\[[^][{}"':,\s]+\]""")
_NUMBER_FORMS = (forms.INTEGER, forms.REAL, forms.ROUNDED)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)


class CellValue(NamedTuple):
    """Values with the same `text` are one category. `number` is NaN unless the form is a number or a boolean."""

    form: int
    text: str
    number: float


WORDS = dict.fromkeys(MISSING, CellValue(forms.MISSING, "", math.nan)) | {
    "false": CellValue(forms.BOOLEAN, "False", 0.0),
    "true": CellValue(forms.BOOLEAN, "True", 1.0),
}


def is_missing(value: Any) -> bool:
    """Whether an object is one of the libraries' own marks of a missing value."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def exact_below(kind: Any) -> float:
    """The size below which a type of floats holds every whole number."""
    return 2.0 ** (np.finfo(kind).nmant + 1)


def spelled(value: Any) -> str:
    """An object as a file would hold it. A span of time is its seconds."""
    if isinstance(value, enum.Enum):
        return spelled(value.value)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        is_uuid = len(value) == UUID_BYTES and not text.isprintable()  # Polars and databases give one as its bytes.
        return str(uuid.UUID(bytes=value)) if is_uuid else text
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and abs(float(value)) >= EXACT:
        return np.format_float_scientific(value)  # The exponent shows that its last digits are not known.
    if isinstance(value, decimal.Decimal) and value.is_finite() and abs(value.adjusted()) < 400:
        return format(value, "f")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(np.timedelta64(value) / np.timedelta64(1, "s"))
    return str(value)


def read(text: str, point: str = ".") -> CellValue:
    """What some text stands for. With a comma as the decimal `point`, a full stop is no part of a number."""
    text = unicodedata.normalize("NFC", text.strip(PADDING))
    if text.isascii() and (word := WORDS.get(text.lower())):
        return word
    plain = text.replace("\N{MINUS SIGN}", "-")
    plain = plain if point == "." else plain.replace(".", "!").replace(point, ".")
    if not (match := _NUMBER.fullmatch(plain)) or math.isinf(number := _float(plain)):
        return CellValue(forms.TEXT, text, math.nan)
    if plain.isdigit():
        return CellValue(forms.CODE if plain[0] == "0" and len(plain) > 1 else forms.INTEGER, plain, number)
    if match["exponent"] and abs(number) >= EXACT:
        form = forms.ROUNDED if match["sign"] or "." in plain else forms.REAL
    else:
        form = forms.INTEGER if number.is_integer() else forms.REAL
    # 12e4 may be a code in hexadecimal digits.
    if match["exponent"] and (len(match["exponent"]) > 3 or not (match["sign"] or "." in plain)):
        return CellValue(form, text, number)
    digits = format(decimal.Decimal(plain), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return CellValue(form, "0" if digits == "-0" else digits, number)


def _float(text: str) -> float:
    """As in the kernels, the first 19 significant digits count."""
    return float(_KEPT_DIGITS.create_decimal(text) if len(text) > _KEPT_DIGITS.prec else text)


def folded(name: str) -> str:
    """Without what typing changes in a name: letter case, full-width forms, no-break spaces, a last full stop."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return name.removesuffix(".") or name


def read_list(text: str) -> list[Any] | None:
    """The items of a list as JSON, Python, NumPy, Spark or PostgreSQL writes it. Other text gives None."""
    text = text.strip(PADDING)
    if text[:1] + text[-1:] not in ("[]", "{}") and not _TUPLE.fullmatch(text):
        return None
    if _BARE_WORDS.fullmatch(text):
        return [_bare_item(item.strip()) for item in text[1:-1].split(",")]
    inside, at = text[1:-1].strip(), 0
    items: list[Any] = []
    while at < len(inside):
        if not (match := _LIST_ITEM.match(inside, at)):
            return None
        at, bare = match.end(), match[3]
        if bare is None:
            items.append(_unescaped(match[2] if match[1] is None else match[1]))
        elif read(bare).form == forms.TEXT and (text[0] != "{" or not set(bare).isdisjoint(":{}")):
            return None
        else:
            items.append(_bare_item(bare))
    return items


def _bare_item(text: str) -> str | float:
    return value.number if "." in text and (value := read(text)).form in _NUMBER_FORMS else text


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)

    if "\\" not in text:
        return text
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
