"""A network with its two Modules: one that trains it, and one that predicts from the same parameters."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

import symrt as mx
from symrt.models.encoder import Encoder
from symrt.models.errors import BadType, BadValue
from symrt.models.inputs import Inputs
from symrt.models.objectives import Objective
from symrt.models.rows import Rows, batches_of, count_of, taken
from symrt.models.shares import Occurrences

sym: Any = mx.sym
Network = Callable[[Inputs], mx.sym.Symbol]
Params = tuple[dict[str, Any], dict[str, Any]]

_LABELS = ["label", "sample_weight"]
_PREDICTED_ROWS = 4096


class Learner:
    """`symbol` predicts and `loss` trains. `tables` names the input that looks up each regularised table."""

    def __init__(self, symbol: Any, loss: Any, tables: dict[str, str], no_rows: Rows, rate: float, context: Any):
        self.symbol, self._loss, self.tables, self._rate, self.context = symbol, loss, tables, rate, context
        self._no_rows = no_rows  # It has every input that either symbol may take.
        self._trainer: Any = None
        self._waiting_states: np.ndarray | None = None  # the optimizer's, of a loaded model
        self.predictor: Any = None

    @classmethod
    def of_network(
        cls,
        network: Network,
        encoder: Encoder,
        objective: Objective,
        *,
        factors: int,
        penalties: tuple[float, float],
        rate: float,
        context: Any,
    ) -> Self:
        """A learner with fresh parameters."""
        inputs, no_rows = Inputs(encoder, objective.outputs, factors), _no_rows(encoder)
        with mx.name.NameManager():
            scores = _checked_scores(network(inputs), no_rows, objective.outputs)
            scores = sym.broadcast_add(scores, sym.Variable("base_bias", shape=(objective.outputs,)))
            heads = [objective.loss(scores, *map(sym.Variable, _LABELS))]
            if (penalty := inputs.penalty(*penalties)) is not None:
                heads.append(sym.MakeLoss(penalty))
            learner = cls(
                objective.prediction(scores), sym.Group(heads), inputs.table_sources(), no_rows, rate, context
            )
        learner._start_training({"base_bias": objective.first_bias()}, None)
        return learner

    def train(self, batch: Rows) -> None:
        """Take one step."""
        if self._trainer is None:
            self._start_training(*self.params())
        data = list(self._inputs_from(batch, self._trainer).values())
        self._trainer.forward_backward(mx.io.DataBatch(data, [batch[name] for name in _LABELS]))
        self._trainer.update()

    def predict(self, rows: Rows, module: Any = None) -> np.ndarray:
        module = module or self.predictor
        if not count_of(rows):
            return np.zeros((0, module.output_shapes[0][1][1]), np.float32)
        batches = batches_of(self._inputs_from(rows, module), _PREDICTED_ROWS)
        return np.concatenate([module.predict(batch).asnumpy() for batch in batches])

    def params(self) -> Params:
        return self.predictor.get_params()

    def set_params(self, params: Params) -> None:
        self.predictor.set_params(*params)

    def new_predictor(self, shared_module: Any = None) -> Any:
        """A bound Module for `symbol`. Unless it shares another's parameters, it has none yet."""
        module = mx.mod.Module(self.symbol, self._inputs_of(self.symbol), None, context=self.context)
        module.bind(self._descriptions(module.data_names), for_training=False, shared_module=shared_module)
        return module

    def to_state(self) -> dict[str, Any]:
        states = self._waiting_states
        if self._trainer is not None:
            with tempfile.TemporaryDirectory() as folder:
                self._trainer.save_optimizer_states(path := Path(folder, "states"))
                states = np.fromfile(path, np.uint8)
        arguments, auxiliary = (list(part.items()) for part in self.params())
        return {
            "symbol": self.symbol.tojson(),
            "loss": self._loss.tojson(),
            "tables": list(self.tables.items()),
            "rate": self._rate,
            "arguments": arguments,
            "auxiliary": auxiliary,
            "optimizer": states,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, context: Any) -> Self:
        symbols = sym.load_json(state["symbol"]), sym.load_json(state["loss"])
        learner = cls(*symbols, dict(state["tables"]), _no_rows(encoder), state["rate"], context)
        learner.predictor, learner._waiting_states = learner.new_predictor(), state["optimizer"]
        learner.set_params((dict(state["arguments"]), dict(state["auxiliary"])))
        return learner

    def _start_training(self, arguments: dict[str, Any], auxiliary: dict[str, Any] | None) -> None:
        trainer = mx.mod.Module(self._loss, self._inputs_of(self._loss), _LABELS, context=self.context)
        trainer.bind(self._descriptions(trainer.data_names), [(name, (1,)) for name in _LABELS])
        trainer.init_params(mx.init.Xavier(), arguments, auxiliary, allow_missing=True)
        # The loss is a sum over rows. With eps=1 a rare feature's first steps are small, in proportion to its gradient.
        trainer.init_optimizer(None, "adagrad", {"learning_rate": self._rate, "rescale_grad": 1, "eps": 1.0})
        if self._waiting_states is not None:
            with tempfile.TemporaryDirectory() as folder:
                self._waiting_states.tofile(path := Path(folder, "states"))
                generator = np.random.get_state()
                trainer.load_optimizer_states(path)
                np.random.set_state(generator)  # Loading sets it, but it is the program's.
        self._trainer, self.predictor, self._waiting_states = trainer, self.new_predictor(trainer), None

    def _inputs_from(self, rows: Rows, module: Any) -> Rows:
        """The rows may end in columns of ids that this network does without: see `Encoder.without_number_ids`."""
        widths = {name: self._no_rows[name].shape[1] for name in module.data_names}
        return {name: rows[name] if rows[name].shape[1] == n else rows[name][:, :n] for name, n in widths.items()}

    def _inputs_of(self, symbol: Any) -> list[str]:
        return [name for name in symbol.list_arguments() if name in self._no_rows]

    def _descriptions(self, names: list[str]) -> list[Any]:
        arrays = {name: self._no_rows[name] for name in names}
        return [mx.io.DataDesc(name, (1, array.shape[1]), array.dtype) for name, array in arrays.items()]


def _no_rows(encoder: Encoder) -> Rows:
    return taken(Occurrences(encoder, False, rows=1).with_shares(encoder.no_rows()), slice(0))


def _checked_scores(scores: Any, no_rows: Rows, outputs: int) -> Any:
    if not isinstance(scores, sym.Symbol) or len(scores) != 1:
        raise BadType(f"the model's function must return one symbol, not {scores!r:.100}")
    shapes = {name: (7, array.shape[1]) for name, array in no_rows.items() if name in scores.list_arguments()}
    found = scores.infer_shape_partial(**shapes)[1][0]
    if not shapes or found != (7, outputs):
        raise BadValue(f"the model's function must give scores of shape (batch, {outputs}), but 7 rows give {found}")
    return scores
