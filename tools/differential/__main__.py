"""The command line: draws the cases, runs them on both frameworks and reports."""

import argparse
import itertools
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from tools.differential.compare import Difference
from tools.differential.explanation import Explanation
from tools.differential.families import load_families, load_family
from tools.differential.observe import Crashed, Raised
from tools.differential.planting import wrong_runs
from tools.differential.verdict import Reference, judge
from tools.differential.worker import Case, Step, Worker

BATCH = 2000
Runs = tuple[list[Step], list[Step]]  # MXNet's and symrt's


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.differential", description="Compare symrt with MXNet 1.9.1.")
    parser.add_argument("--mxnet", required=True, metavar="PYTHON", help="an interpreter that can import mxnet")
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", action="append", choices=sorted(load_families()), help="only this; may be repeated")
    parser.add_argument("--title", action="append", help="run only the drawn cases with this title; may be repeated")
    parser.add_argument("--show", nargs="+", metavar="FAMILY:NUMBER", help="replay these cases and print them in full")
    return parser.parse_args()


def draw(name: str, seed: int) -> Case:
    """The family and content of the case called FAMILY:NUMBER. They do not depend on what else is run."""
    family, number = name.split(":")
    return family, load_family(family).draw(np.random.RandomState([seed, zlib.crc32(family.encode()), int(number)]))


def case_names(families: list[str], cases: int) -> Iterator[str]:
    weights = np.cumsum([0] + [load_family(family).WEIGHT for family in families])
    for family, count in zip(families, np.diff(weights * cases // weights[-1])):
        yield from (f"{family}:{number}" for number in range(int(count)))


def is_suspect(case: Case, theirs: list[Step], ours: list[Step]) -> bool:
    has_crashed = any(isinstance(value, Crashed) for _, value in theirs)
    return has_crashed or not all(verdict.passes for verdict in judge(*case, theirs, ours))


class Pair:
    def __init__(self, mxnet_python: str) -> None:
        self.mxnet, self.symrt = Worker(mxnet_python, "mxnet"), Worker(sys.executable, "symrt")

    def run(self, cases: list[Case]) -> list[Runs]:
        self.mxnet.submit(cases)
        self.symrt.submit(cases)
        theirs, ours = self.mxnet.collect(), self.symrt.collect()
        # An earlier case may have damaged MXNet's heap, so what looks wrong is tried again in a fresh process.
        suspects = [at for at, case in enumerate(cases) if is_suspect(case, theirs[at], ours[at])]
        self.mxnet.submit([cases[at] for at in suspects], isolated=True)
        again = dict(zip(suspects, self.mxnet.collect()))
        return [(again.get(at, steps), ours[at]) for at, steps in enumerate(theirs)]

    def close(self) -> None:
        self.mxnet.close()
        self.symrt.close()


class Report:
    def __init__(self) -> None:
        self.cases = self.both_raised = self.differing = self.planted = 0
        self.explained: dict[Explanation, list[str]] = defaultdict(list)
        self.failed: dict[tuple[str, ...], list[tuple[str, Difference]]] = defaultdict(list)
        self.unnoticed: list[str] = []

    def add(self, name: str, case: Case, theirs: list[Step], ours: list[Step]) -> None:
        reference = Reference(*case, theirs)
        verdicts = judge(*case, theirs, ours, reference)
        both_raised = all(steps and isinstance(steps[-1][1], Raised | Crashed) for steps in (theirs, ours))
        self.cases += 1
        self.differing += bool(verdicts)
        self.both_raised += both_raised and not verdicts
        if failure := next((verdict for verdict in verdicts if not verdict.passes), None):
            first, word = failure.difference, "WRONG" if failure.explanation else "UNEXPLAINED"
            self.failed[word, first.family, first.case.get("title", ""), first.label, first.kind].append((name, first))
            return
        for explanation in dict.fromkeys(verdict.explanation for verdict in verdicts):
            self.explained[explanation].append(name)
        for difference, _, _ in verdicts:
            for place, wrong in wrong_runs(difference, ours):
                self.planted += 1
                self.unnoticed += [f"{name} {place}"] * reference.confirms(difference, wrong)

    def print(self) -> None:
        for explanation, names in sorted(self.explained.items(), key=lambda item: -len(item[1])):
            print(f"{len(names):6} {type(explanation).__name__}: {explanation.reason} ({names[0]})")
        for (word, _, title, label, kind), group in sorted(self.failed.items()):
            name, first = group[0]
            print(f"{word} x{len(group)} {name} {title}, {label}: {kind}")
            print(f"    MXNet {brief(first.mxnet)}\n    symrt {brief(first.symrt)}")
        for place in self.unnoticed:
            print(f"UNCHECKED {place}: the reference accepts a wrong answer that was planted there")
        failed = sum(map(len, self.failed.values()))
        print(
            f"{self.cases} cases: {self.cases - self.differing} agree ({self.both_raised} of them on an error), "
            f"{self.differing - failed} differ as explained and have the reference's answer, {failed} fail. "
            f"The references noticed {self.planted - len(self.unnoticed)} of {self.planted} planted faults."
        )


def brief(value: Any) -> str:
    return " ".join(repr(value).split())[:240]


def show(pair: Pair, name: str, seed: int) -> None:
    family, case = draw(name, seed)
    print(name, case)
    for difference, explanation, passes in judge(family, case, *pair.run([(family, case)])[0]):
        print(f"{difference.label}: {difference.kind}: {explanation.reason if explanation else 'UNEXPLAINED'}")
        if explanation and not passes:
            print("  WRONG: the reference does not give symrt's answer")
        print(f"  MXNet {difference.mxnet!r}\n  symrt {difference.symrt!r}")


def main() -> int:
    options = parse_arguments()
    report = Report()
    with closing(Pair(options.mxnet)) as pair:
        if options.show:
            for name in options.show:
                show(pair, name, options.seed)
            return 0
        names = case_names(options.family or sorted(load_families()), options.cases)
        drawn = ((name, draw(name, options.seed)) for name in names)
        chosen = (item for item in drawn if options.title is None or item[1][1].get("title") in options.title)
        while batch := dict(itertools.islice(chosen, BATCH)):
            for (name, case), runs in zip(batch.items(), pair.run(list(batch.values()))):
                report.add(name, case, *runs)
    report.print()
    return 1 if report.failed or report.unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
