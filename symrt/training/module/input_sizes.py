"""Chooses which sizes of a Module's inputs are symbols, so that one program serves batches of every size.

At first those are the batch axes, and the columns of a CSR input that are as many as another input's rows. Any other
axis becomes one when it is first seen to change. Axes that have always been equal share a symbol. If the graph needs
one of them as a number, as a reshape to a fixed batch size does, it stays a number, and each value has its own program.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from symrt.graph.symbolic import Node
from symrt.ops.core.sizes import Dimension, NumberNeeded, symbol_of
from symrt.runtime.program import Program
from symrt.storage.buffers import CSR
from symrt.storage.device import Shape

Axis = tuple[Node, int]
Shapes = Mapping[Node, Shape]


class ShapePattern:
    """The shapes of the inputs that a program accepts."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = [[symbol_of(size) or size for size in shape] for shape in shapes.values()]

    def match(self, shapes: Sequence[Shape]) -> dict[Dimension, int] | None:
        """The value of each symbol, if the shapes fit."""
        values: dict[Dimension, int] = {}
        for pattern, shape in zip(self._shapes, shapes):
            if len(pattern) != len(shape):
                return None
            for wanted, size in zip(pattern, shape):
                if size != (values.setdefault(wanted, size or -1) if type(wanted) is Dimension else wanted):
                    return None
        for symbol in values:
            for condition in symbol.conditions or ():
                if condition.evaluate(values.__getitem__) < 0:
                    return None
        return values


class SizeChooser:
    """It remembers the shapes for which programs were compiled, and the axes that had to be numbers."""

    def __init__(self, batch_axes: Collection[Axis], fixed: Collection[Node]) -> None:
        self._batch_axes, self._fixed_inputs = batch_axes, fixed
        self._history: dict[Axis, list[int]] = defaultdict(list)
        self._numbers: set[Axis] = set()

    def compile(self, shapes: Shapes, build: Callable[[Shapes], Program]) -> tuple[ShapePattern, Program]:
        """Build a program that accepts `shapes`, and as many others as it can."""
        groups = self._groups(shapes)
        found = _attempt(shapes, groups, build)
        if found is None:
            kept: list[list[Axis]] = []
            for group in groups:
                rows = [axis for axis in group if axis in self._batch_axes]
                for choice in filter(None, [group] if rows == group else [group, rows]):
                    if [choice] != groups and (better := _attempt(shapes, [*kept, choice], build)):
                        found, kept = better, [*kept, choice]
                        break
            found = found or (ShapePattern(shapes), build(shapes))  # a real error is raised here, with real numbers
            self._numbers |= {axis for group in groups for axis in group}.difference(*kept)
        for node, shape in shapes.items():
            for axis, size in enumerate(shape):
                self._history[node, axis] = [*self._history[node, axis][-3:], size]
        return found

    def _groups(self, shapes: Shapes) -> list[list[Axis]]:
        by_history: dict[tuple[int, ...], list[Axis]] = defaultdict(list)
        for node, shape in shapes.items():
            for axis, size in enumerate(shape):
                if size and node not in self._fixed_inputs and (node, axis) not in self._numbers:
                    by_history[*self._history[node, axis], size].append((node, axis))
        groups = []
        for values, axes in by_history.items():
            if len(set(values)) > 1:
                groups.append(axes)
            elif any(axis in self._batch_axes for axis in axes):
                groups.append([(n, i) for n, i in axes if (n, i) in self._batch_axes or n.stype == CSR])
        return groups


def _attempt(
    shapes: Shapes, groups: Sequence[Sequence[Axis]], build: Callable[[Shapes], Program]
) -> tuple[ShapePattern, Program] | None:
    if not groups:
        return None
    sizes = {}
    for number, group in enumerate(groups):
        node, axis = group[0]
        symbol = Dimension(f"rows{number or ''}", shapes[node][axis], is_given=True)
        sizes.update(dict.fromkeys(group, symbol.size))
    symbolic = {node: tuple(sizes.get((node, i), n) for i, n in enumerate(shape)) for node, shape in shapes.items()}
    try:
        return ShapePattern(symbolic), build(symbolic)
    except (NumberNeeded, RuntimeError, TypeError, ValueError):  # the last two are NumPy's, when it meets a symbol
        return None
