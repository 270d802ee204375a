"""What the user says about a file."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from symrt.data.batch import whole_number
from symrt.storage.errors import MXNetTypeError, MXNetValueError


class Options(NamedTuple):
    """The options of `load_csv`. None leaves one to be worked out from the file."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    quoting: bool | None = None
    comments: str | bool | None = None
    skip_rows: int | None = None
    totals: bool | None = None
    repeated_headers: bool | None = None
    empty_rows: bool | None = None
    encoding: str = "utf-8"

    @staticmethod
    def checked(given: Mapping[str, Any]) -> Options:
        if unknown := [name for name in given if name not in Options._fields]:
            raise MXNetTypeError(f"there is no parameter {unknown[0]!r}; a file has {', '.join(Options._fields)}")
        options = Options(**given)
        if options.separator is not None and not _is_mark(options.separator):
            raise MXNetValueError(f"{options.separator!r} cannot be a separator")
        if options.decimal not in (None, ".", ","):
            raise MXNetValueError(f"decimal must be '.' or ',', not {options.decimal!r}")
        for name in ("header", "quoting", "totals", "repeated_headers", "empty_rows"):
            if not isinstance(given.get(name), bool | None):
                raise MXNetValueError(f"{name} must be True, False or None, not {given[name]!r}")
        if options.comments and not _is_mark(options.comments):
            raise MXNetValueError(f"comments must be the text that starts one, False or None, not {options.comments!r}")
        skip_rows = None if options.skip_rows is None else whole_number("skip_rows", options.skip_rows, 0)
        return options._replace(skip_rows=skip_rows, encoding=checked_encoding(options.encoding))


def checked_encoding(encoding: Any) -> str:
    """The usual spelling of an encoding's name."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # Unlike `lookup`, it refuses a codec that gives no text.
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise MXNetValueError(f"encoding must name a text encoding, such as 'cp1252', not {encoding!r}") from None


def _is_mark(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r'[^"\r\n\0]+', text))
