"""The commands' arguments."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import symrt

_WORDS = {"true": True, "false": False, "none": None, "\\t": "\t"}
_FLAGS_OF_SETTINGS = {"columns": "--role", "read_options": "--read", "progress": "--quiet"}
_SETTINGS_OF_THE_SEARCH = {"early_stopping", "hold_out", "scoring", "validation_fraction", "patience", "refit"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help\n")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    """A value is a Python literal, such as 0.1 or {0: 1, 1: 5}, or else text."""
    name, value = _pair(text)
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return name.replace("-", "_"), _WORDS.get(value.lower(), value)


def _input(text: str) -> tuple[str, tuple[int, ...], str]:
    found = re.fullmatch(r"(.+)=\(?([1-9]\d*(?:, ?[1-9]\d*)*),?\)?(?::(float(?:16|32|64)|int(?:8|32|64)|uint8))?", text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not like data=1,1000 or ids=1,20:int64")
    return found[1], tuple(map(int, found[2].split(","))), found[3] or "float32"


def _add_pairs(command: argparse.ArgumentParser, flag: str, kind: Any, purpose: str) -> None:
    command.add_argument(
        flag, type=kind, action="append", default=[], metavar="NAME=VALUE", help=f"{purpose}; may be repeated"
    )


def _add_rows(command: argparse.ArgumentParser, has_labels: bool) -> None:
    command.add_argument("files", nargs="+", metavar="FILE", help="CSV or Parquet files, or folders of them")
    if has_labels:
        command.add_argument("--label", metavar="COLUMN", help="the column to predict")
        command.add_argument("--weight", metavar="COLUMN", help="the column that has each row's weight")
    command.add_argument("--libsvm", action="store_true", help="the files are in the libsvm format")
    _add_pairs(command, "--read", _setting, "an option for reading the files, such as encoding=cp1252")
    command.add_argument("--quiet", "-q", action="store_true", help="show no progress bar and no summary")


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="symrt", description="Train a model on a table's raw columns, and use it.")
    parser.add_argument("--version", action="version", version=f"symrt {symrt.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name != "fit":
            command.add_argument("model", metavar="MODEL", help="a file that `symrt fit` or a model's save wrote")
        return command

    fit = add("fit", "train a model, and save it")
    _add_rows(fit, has_labels=True)
    fit.add_argument("--output", "-o", required=True, metavar="MODEL", help="where to save the model")
    fit.add_argument("--task", choices=("classify", "regress"), help="by default, what the labels show")
    fit.add_argument("--eval", nargs="+", metavar="FILE", help="rows to validate on, in place of held-out ones")
    fit.add_argument("--resume", metavar="MODEL", help="go on from this model, for one pass or --set epochs=N")
    _add_pairs(fit, "--role", _pair, "a column's role, such as zip=category or row=drop")
    _add_pairs(fit, "--set", _setting, "a parameter of the estimator, such as model=linear or random_state=0")

    predict = add("predict", "write a CSV row of predictions for each row")
    _add_rows(predict, has_labels=False)
    predict.add_argument("--no-labels", action="store_true", help="the libsvm lines start with their first feature")
    predict.add_argument("--output", "-o", metavar="CSV", help="by default, the standard output")
    predict.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy it; may be repeated")

    _add_rows(add("score", "print the model's scores on rows with labels, as JSON"), has_labels=True)
    export = add("export", "write the model and its encoder as an ONNX file")
    export.add_argument("--output", "-o", required=True, metavar="ONNX", help="where to write it")

    build = add("compile", "fill the kernel cache, so that no request of the model compiles anything")
    build.add_argument("--epoch", type=int, metavar="N", help="MODEL is the prefix of a Module's checkpoint")
    purpose = "with --epoch, an input as it is bound, such as ids=1,20:int64; may be repeated"
    build.add_argument("--input", type=_input, action="append", default=[], metavar="NAME=SHAPE[:TYPE]", help=purpose)
    build.add_argument("--quiet", "-q", action="store_true", help="show no summary")

    options = parser.parse_args(words)
    _check(commands.choices[options.command], options)
    return options


def _check(command: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    given = {name for name, value in vars(options).items() if value not in (None, False, [])}
    if blank := [name for name, value in vars(options).items() if value == ""]:  # as from an unset shell variable
        command.error(f"the value of {blank[0]} is empty")
    if getattr(options, "output", None) == "-":
        command.error("--output needs a file's name, not '-'; without it, predict writes to the standard output")
    for name, _ in getattr(options, "set", ()):
        if name in _FLAGS_OF_SETTINGS:
            command.error(f"use {_FLAGS_OF_SETTINGS[name]} in place of --set {name}")
        if name in _SETTINGS_OF_THE_SEARCH and options.resume:
            command.error(f"--set {name} cannot be used with --resume, which holds no rows out")
    if "no_labels" in given and "libsvm" not in given:
        command.error("--no-labels is for --libsvm; a table needs no labels to be predicted")
    if options.command == "compile" and (options.epoch is None) == bool(options.input):
        command.error("a checkpoint needs both --epoch and --input, and any other model needs neither")
    if hasattr(options, "label") and not given & {"label", "libsvm"}:
        command.error("name the column to predict with --label")
    for flag, others in {"libsvm": ("label", "weight", "role", "keep"), "resume": ("task", "role", "eval")}.items():
        if flag in given and (clashing := sorted(given.intersection(others))):
            command.error(f"--{clashing[0]} cannot be used with --{flag}")
