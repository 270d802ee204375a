"""Operators written in Python: `CustomOp`, `CustomOpProp`, and the `Custom` record that runs them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from symrt.frontend import nodes
from symrt.frontend.context import Context, context_of
from symrt.frontend.ndarray import NDArray
from symrt.ops.core.attributes import Attrs, opaque, text
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elastic import snapshot
from symrt.ops.core.inference import Dtypes, Facts, Shapes, is_complete
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import define
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError


class CustomOp:
    """The computation of an operator. Subclass it, and override `forward` and, for training, `backward`.

    Every list holds dense NDArrays. `req[i]` says how result `i` is to be stored, so store it with `assign`.
    """

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Compute `out_data` from `in_data`.

        Parameters
        ----------
        is_train : whether this is a training pass.
        req : for `assign`, how to store each of `out_data`.
        in_data, out_data : the arguments, and the arrays for the outputs.
        aux : the auxiliary states.
        """

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        """Compute `in_grad`. What is not assigned is zero.

        Parameters
        ----------
        req : for `assign`, how to store each of `in_grad`.
        out_grad : the gradients of the outputs.
        in_data, out_data : the arguments and the outputs of `forward`.
        in_grad : the arrays for the gradients of the arguments.
        aux : the auxiliary states.
        """

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Store a result as the executor asks.

        Parameters
        ----------
        dst, src : the array to store in, and the result.
        req : "write", "add" or "null".
        """
        if req == "add":
            dst += src
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """The description of an operator. Its constructor gets the keywords of `Custom(...)`, as strings.

    Parameters
    ----------
    need_top_grad : if False, the operator is a loss: `backward` needs no gradient from above.
    """

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """The shapes of the arguments, the outputs and the auxiliary states. One that is not known yet is empty.

        Parameters
        ----------
        in_shape : the arguments' shapes, as far as they are known.
        """
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        """The dtypes of the arguments, the outputs and the auxiliary states.

        Parameters
        ----------
        in_type : the arguments' dtypes, as far as they are known.
        """
        return in_type, [in_type[0]] * len(self.list_outputs()), [in_type[0]] * len(self.list_auxiliary_states())

    def create_operator(self, ctx: Context, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The CustomOp for one node of one executor, which may keep state from `forward` to `backward`.

        Parameters
        ----------
        ctx : where the executor runs.
        in_shapes, in_dtypes : those of the arguments.
        """
        return CustomOp()


_REGISTERED: dict[str, Callable[..., CustomOpProp]] = {}
Prop = TypeVar("Prop", bound=type[CustomOpProp])


def register(reg_name: str) -> Callable[[Prop], Prop]:
    """A decorator that makes a subclass of CustomOpProp available as `Custom(..., op_type=reg_name)`.

    Parameters
    ----------
    reg_name : the operator's name.
    """

    def decorate(prop_class: Prop) -> Prop:
        if not (isinstance(prop_class, type) and issubclass(prop_class, CustomOpProp)):
            raise MXNetTypeError(f"register({reg_name!r}) decorates a subclass of CustomOpProp")
        _REGISTERED[reg_name] = prop_class
        return prop_class

    return decorate


@contextlib.contextmanager
def _users_code(op_type: str, doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise MXNetError(f"Custom operator {op_type!r} failed in {doing}: {type(error).__name__}: {error}") from error


def _prop(attrs: Attrs) -> CustomOpProp:
    if attrs.op_type not in _REGISTERED:
        raise MXNetValueError(f"no Custom operator {attrs.op_type!r} is registered; see mx.operator.register")
    return _construct(_REGISTERED[attrs.op_type], attrs)


@functools.lru_cache(256)
def _construct(prop_class: Callable[..., CustomOpProp], attrs: Attrs) -> CustomOpProp:
    with _users_code(attrs.op_type, "its constructor"):
        return prop_class(**{key: value for key, value in vars(attrs).items() if key != "op_type"})


def _input_names(attrs: Attrs) -> list[str]:
    prop = _prop(attrs)
    return [*prop.list_arguments(), *prop.list_auxiliary_states()]


def _aux_positions(attrs: Attrs) -> range:
    return range(len(_prop(attrs).list_arguments()), len(_input_names(attrs)))


def _ask(facts: Facts[Any], method: str, show: Callable[[Any], Any], read: Callable[[Any], Any]) -> None:
    """Learn what the user's `infer_shape` or `infer_type` says."""
    prop, op_type = _prop(facts.attrs), facts.attrs.op_type
    count = len(prop.list_arguments())
    is_informed = all(
        fact is not None and (method == "infer_type" or is_complete(fact)) for fact in facts.inputs[:count]
    )
    try:
        with _users_code(op_type, method):
            arguments, outputs, *aux = getattr(prop, method)([show(fact) for fact in facts.inputs[:count]])
            inputs, outputs = list(map(read, [*arguments, *(aux[0] if aux else ())])), list(map(read, outputs))
    except MXNetError:
        if is_informed:
            raise
        return  # such code seldom expects to be asked before its inputs are known; it is asked again
    if len(arguments) != count or len(inputs) > len(facts.inputs) or len(outputs) != len(facts.outputs):
        raise MXNetError(f"{method} of {op_type!r} must answer for {count} arguments and {len(facts.outputs)} outputs")
    for i, fact in enumerate(inputs):
        facts.set_input(i, fact)
    for i, fact in enumerate(outputs):
        facts.set_output(i, fact)


def _shape_rule(shapes: Shapes) -> None:
    shapes.inputs[:] = [shape and tuple(map(int, shape)) for shape in shapes.inputs]  # the user's code needs numbers
    if not shapes.inputs or any(shape is not None for shape in shapes.inputs):
        _ask(shapes, "infer_shape", lambda shape: list(nodes.public_shape(shape)), nodes.partial_shape)
    # To the user's code a 0 means unknown, but once every input is known it can only mean empty.
    if all(map(is_complete, shapes.inputs)) and any(0 in (shape or ()) for shape in shapes.inputs):
        for i, shape in enumerate(shapes.outputs):
            shapes.set_output(i, shape and nodes.public_shape(shape))


def _dtype_rule(dtypes: Dtypes) -> None:
    if not dtypes.inputs or dtypes.inputs[0] is not None:
        _ask(
            dtypes, "infer_type", lambda t: None if t is None else t.type, lambda t: None if t is None else as_dtype(t)
        )


class _Instance:
    """One node of one executor, which its forward and its backward step share."""

    def __init__(self, node: Application) -> None:
        self.op_type, self.prop = node.attrs.op_type, _prop(node.attrs)
        self.count = len(self.prop.list_arguments())
        self.inputs, self.outputs = ([(v.shape, v.dtype) for v in values] for values in (node.inputs, node.outputs))
        self.operator: Any = None

    def prepare_forward(self, call: Call) -> Step:
        shapes, dtypes = [list(shape) for shape, _ in self.inputs], [dtype.type for _, dtype in self.inputs]
        with _users_code(self.op_type, "create_operator"):
            self.operator = self.prop.create_operator(context_of(call.device), shapes, dtypes)

        def forward(inputs: list[NDArray], outputs: list[NDArray]) -> None:
            requests, data, aux = ["write"] * len(outputs), inputs[: self.count], inputs[self.count :]
            self.operator.forward(is_train=call.mode.training, req=requests, in_data=data, out_data=outputs, aux=aux)

        return self._step(call, forward)

    def prepare_backward(self, call: Call) -> Step:
        first_output, first_grad = len(self.inputs), len(self.inputs) + len(self.outputs)

        def backward(inputs: list[NDArray], gradients: list[NDArray]) -> None:
            self.operator.backward(
                req=["write"] * len(gradients),
                out_grad=inputs[first_grad:],
                in_data=inputs[: self.count],
                out_data=inputs[first_output:first_grad],
                in_grad=gradients,
                aux=inputs[self.count : first_output],
            )

        return self._step(call, backward)

    def _step(self, call: Call, run: Callable[[list[NDArray], list[NDArray]], None]) -> Step:
        context = context_of(call.device)

        def step() -> None:
            for buffer in call.outputs:
                buffer.clear()
            with context, _users_code(self.op_type, run.__name__):
                run(*([NDArray._wrap(snapshot(buffer)) for buffer in part] for part in (call.inputs, call.outputs)))

        return step


def _lower(builder: Builder, node: Application) -> Sequence[Value]:
    instance = _Instance(node)
    name = "_custom" if getattr(instance.prop, "need_top_grad_", True) else "_custom_loss"
    return builder.apply_all(
        name, *node.inputs, instance=instance, results=tuple(instance.outputs), count=len(node.inputs)
    )


def _gradient(builder: Builder, node: Application, i: int) -> Value | None:
    instance = node.attrs.instance
    if i >= instance.count:
        return None
    operands = [*node.inputs, *node.outputs]
    if getattr(instance.prop, "need_top_grad_", True):
        operands += [grad or builder.full(out.shape, out.dtype, 0) for grad, out in zip(node.grads, node.outputs)]
    results = tuple(instance.inputs[: instance.count])
    return builder.apply_all("_custom_backward", *operands, instance=instance, results=results, count=len(operands))[i]


def _declared(position: int) -> Callable[[Facts[Any]], None]:
    def rule(facts: Facts[Any]) -> None:
        for i, result in enumerate(facts.attrs.results):
            facts.set_output(i, result[position])

    return rule


def _define_step(name: str, doc: str, **fields: Any) -> None:
    define(
        name,
        doc,
        internal=True,
        opaque=True,
        variadic="count",
        attrs={"instance": opaque(), "results": opaque(), "count": opaque()},
        outputs=lambda attrs: [f"output{i}" for i in range(len(attrs.results))],
        shape=_declared(0),
        dtype=_declared(1),
        mutates=lambda attrs: range(attrs.instance.count, len(attrs.instance.inputs)),
        **fields,
    )


define(
    "Custom",
    "Run the operator that was registered as `op_type` with `mx.operator.register`. "
    "Other keywords are its inputs by name, or go to its CustomOpProp's constructor as strings.",
    attrs={"op_type": text()},
    free_attrs=True,
    inputs=_input_names,
    aux=_aux_positions,
    outputs=lambda attrs: _prop(attrs).list_outputs(),
    shape=_shape_rule,
    dtype=_dtype_rule,
    opaque=True,
    lower=_lower,
)
for _name in ("_custom", "_custom_loss"):
    _define_step(
        _name,
        "The forward step of a Custom operator.",
        prepare=lambda call: call.attrs.instance.prepare_forward(call),
        gradient=_gradient,
        is_loss=_name == "_custom_loss",
    )
_define_step(
    "_custom_backward",
    "The backward step of a Custom operator, which gives the gradients of all its arguments.",
    prepare=lambda call: call.attrs.instance.prepare_backward(call),
)
