"""The families of cases, one to a file. A family defines:

WEIGHT          its share of the cases, beside the other families' weights.
draw(rng)       a case: a dict of plain data and NumPy arrays, made from a `numpy.random.RandomState`. It may hold
                a "tolerance", which replaces the dtype's own, and a "title", by which reports group differences.
run(mx, case)   a generator that makes the calls on `mx`, which is MXNet or symrt, and yields `(label, value)` for
                each thing to compare. A value is an NDArray, a Symbol, a NumPy array, plain data or a container of
                these. An exception ends the case and is compared too; `observe.attempt(call)` yields one and goes on.

A case runs in a scratch folder, with a fresh NameManager. A file whose name starts with "_" is not a family.
"""

import importlib
import pkgutil
from types import ModuleType


def load_families() -> dict[str, ModuleType]:
    return {name: load_family(name) for _, name, _ in pkgutil.iter_modules(__path__) if not name.startswith("_")}


def load_family(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
