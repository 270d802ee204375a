"""A network with its two Modules: one that trains it, and one that predicts from the same parameters."""

from __future__ import annotations

import io
import json
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

import symrt as mx
from symrt.models import networks
from symrt.models.encoded import Encoded, batches_of, count_of, taken
from symrt.models.encoder import Encoder
from symrt.models.errors import BadType, BadValue, Diverged
from symrt.models.inputs import Inputs
from symrt.models.label_means import IS_FRESH
from symrt.models.objectives import Objective
from symrt.models.shares import Occurrences

sym: Any = mx.sym
Network = Callable[[Inputs], mx.sym.Symbol]
Params = tuple[dict[str, Any], dict[str, Any]]

_LABELS = ["label", "sample_weight"]
_PREDICTED_ROWS = 4096
_LOGGER = logging.getLogger("symrt.models")


class Learner:
    """`symbol` predicts and `loss` trains. `tables` names the input that looks up each regularised table."""

    def __init__(self, symbol: Any, loss: Any, tables: dict[str, str], encoder: Encoder, rate: float, context: Any):
        self.precision = "float32"  # of training. Predictions are always made in float32
        self.symbol, self._loss, self.tables, self.rate, self.context = symbol, loss, tables, rate, context
        self._no_rows, self._heights = _no_rows(encoder), encoder.heights  # It has every input of either symbol.
        self._trainer: Any = None
        self._waiting_states: np.ndarray | None = None  # the optimizer's, until there is a trainer
        self.predictor: Any = None

    @classmethod
    def of_network(
        cls,
        network: Network,
        encoder: Encoder,
        objective: Objective,
        *,
        factors: int,
        penalties: tuple[float, float, dict[int, float]],
        rate: float,
        context: Any,
        precision: str,
    ) -> Self:
        """A learner with fresh parameters."""
        inputs, no_rows = Inputs(encoder, objective.outputs, factors), _no_rows(encoder)
        with mx.name.NameManager():
            scores = _checked_scores(network(inputs), no_rows, objective.outputs)
            bias = sym.Variable("base_bias", shape=(objective.outputs,))
            if encoder.label_means:
                term, is_fresh = networks.of_label_means(objective.outputs), sym.Variable(IS_FRESH)
                trained = scores + term * is_fresh + sym.BlockGrad(term) * (1 - is_fresh) + bias
                scores = scores + term + bias
            else:
                trained = scores = scores + bias
            heads = [objective.loss(trained, *map(sym.Variable, _LABELS))]
            if (penalty := inputs.penalty(*penalties)) is not None:
                heads.append(sym.MakeLoss(penalty))
            learner = cls(
                objective.prediction(scores), sym.Group(heads), inputs.table_sources(), encoder, rate, context
            )
        learner.precision = precision
        learner._start_training({"base_bias": objective.first_bias()}, None)
        return learner

    def adapted(self, encoder: Encoder, rate: float, context: Any, precision: str) -> Self:
        """A learner that goes on from this one, for an encoder that may know more values. It may be this one."""
        grown = {name: height for name, height in encoder.heights.items() if height != self._heights[name]}
        if not grown and (rate, context, precision) == (self.rate, self.context, self.precision):
            return self
        symbols = (_with_heights(symbol, grown) for symbol in (self.symbol, self._loss))
        learner = type(self)(next(symbols), next(symbols), self.tables, encoder, rate, context)
        learner.precision, learner._waiting_states = precision, self._optimizer_states()
        learner._start_training(*self.params())
        return learner

    def train(self, batches: Iterable[Encoded]) -> None:
        """Take a step for each batch."""
        if self._trainer is None:
            self._start_training(*self.params())
        feeds = (
            mx.io.DataBatch(list(self._inputs_from(batch, self._trainer).values()), [batch[name] for name in _LABELS])
            for batch in batches
        )
        try:
            self._trainer.fit(feeds, eval_metric=None, num_epoch=1, progress=False)
        except FloatingPointError as error:
            raise Diverged from error

    def predict(self, rows: Encoded, module: Any = None) -> np.ndarray:
        module = module or self.predictor
        if not count_of(rows):
            return np.zeros((0, module.output_shapes[0][1][1]), np.float32)
        batches = batches_of(self._inputs_from(rows, module), _PREDICTED_ROWS)
        return np.concatenate([module.predict(batch).asnumpy() for batch in batches])

    def scorer(self) -> Callable[[Encoded], np.ndarray]:
        """A function from rows to their scores, which `symbol`'s last operator makes predictions of."""
        module = self.new_predictor(self.predictor, self.symbol.get_children()[0])
        return lambda rows: self.predict(rows, module).astype(np.float64)

    def params(self) -> Params:
        return self.predictor.get_params()

    def set_params(self, params: Params) -> None:
        self.predictor.set_params(*params)

    def new_predictor(self, shared_module: Any = None, symbol: Any = None) -> Any:
        """A bound Module for `symbol`. Unless it shares another's parameters, it has none yet."""
        symbol = self.symbol if symbol is None else symbol
        module = mx.mod.Module(symbol, self._inputs_of(symbol), None, context=self.context)
        module.bind(self._descriptions(module.data_names), for_training=False, shared_module=shared_module)
        return module

    def to_state(self) -> dict[str, Any]:
        arguments, auxiliary = (list(part.items()) for part in self.params())
        return {
            "symbol": self.symbol.tojson(),
            "loss": self._loss.tojson(),
            "tables": list(self.tables.items()),
            "rate": self.rate,
            "arguments": arguments,
            "auxiliary": auxiliary,
            "optimizer": self._optimizer_states(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], encoder: Encoder, context: Any) -> Self:
        symbols = sym.load_json(state["symbol"]), sym.load_json(state["loss"])
        learner = cls(*symbols, dict(state["tables"]), encoder, state["rate"], context)
        learner.predictor, learner._waiting_states = learner.new_predictor(), state["optimizer"]
        learner.set_params((dict(state["arguments"]), dict(state["auxiliary"])))
        return learner

    def _optimizer_states(self) -> np.ndarray | None:
        if self._trainer is None:
            return self._waiting_states
        self._trainer.save_optimizer_states(stream := io.BytesIO())
        return np.frombuffer(stream.getbuffer(), np.uint8)

    def _start_training(self, arguments: dict[str, Any], auxiliary: dict[str, Any] | None) -> None:
        trainer = mx.mod.Module(self._loss, self._inputs_of(self._loss), _LABELS, _LOGGER, context=self.context)
        labels = [(name, (1,)) for name in _LABELS]
        trainer.bind(self._descriptions(trainer.data_names), labels, precision=self.precision)
        trainer.init_params(mx.init.Xavier(), arguments, auxiliary, allow_missing=True, allow_taller=True)
        # The loss is a sum over rows. With eps=1 a rare feature's first steps are small, in proportion to its gradient.
        trainer.init_optimizer(None, "adagrad", {"learning_rate": self.rate, "rescale_grad": 1, "eps": 1.0})
        if self._waiting_states is not None:
            trainer.load_optimizer_states(io.BytesIO(self._waiting_states.tobytes()), allow_taller=True)
        self._trainer, self.predictor, self._waiting_states = trainer, self.new_predictor(trainer), None

    def _inputs_from(self, rows: Encoded, module: Any) -> Encoded:
        """The rows may end in columns of ids that this network does without: see `Encoder.without_number_ids`."""
        widths = {name: self._no_rows[name].shape[1] for name in module.data_names}
        return {name: rows[name] if rows[name].shape[1] == n else rows[name][:, :n] for name, n in widths.items()}

    def _inputs_of(self, symbol: Any) -> list[str]:
        return [name for name in symbol.list_arguments() if name in self._no_rows]

    def _descriptions(self, names: list[str]) -> list[Any]:
        arrays = {name: self._no_rows[name] for name in names}
        return [mx.io.DataDesc(name, (1, array.shape[1]), array.dtype) for name, array in arrays.items()]


def _no_rows(encoder: Encoder) -> Encoded:
    rows = taken(Occurrences(encoder, False, rows=1).with_shares(encoder.no_rows()), slice(0))
    return rows | {IS_FRESH: np.zeros((0, 1), np.float32)}


def _with_heights(symbol: Any, heights: dict[str, int]) -> Any:
    """The symbol with taller tables for some inputs. A saved network has no function to be built again by."""
    graph = json.loads(symbol.tojson())
    nodes = graph["nodes"]

    def variable_at(entry: list[int]) -> dict[str, Any]:
        node = nodes[entry[0]]
        return variable_at(node["inputs"][0]) if node["op"] == "square" else node

    for node in nodes:
        operands = [variable_at(entry) for entry in node["inputs"]]
        grown = [one["name"] for one in operands if one["op"] == "null" and one["name"] in heights]
        if not grown or node["op"] in ("square", "_from_sizes"):
            continue
        table = next((one for one in operands if one["name"] != grown[0]), node)
        if node["op"] not in ("take", "Embedding", "dot") or table["op"] != "null":
            raise BadValue(
                f"the rows have new values, but the network's {node['op']} of {grown[0]!r} has no table that can be "
                "made taller; fit with categories='hash' or 'grow'"
            )
        if "input_dim" in node.get("attrs", {}):
            node["attrs"]["input_dim"] = str(heights[grown[0]])
        if shape := table.get("attrs", {}).get("__shape__"):
            table["attrs"]["__shape__"] = re.sub(r"\d+", str(heights[grown[0]]), shape, count=1)
    return sym.load_json(json.dumps(graph))


def _checked_scores(scores: Any, no_rows: Encoded, outputs: int) -> Any:
    if not isinstance(scores, sym.Symbol) or len(scores) != 1:
        raise BadType(f"the model's function must return one symbol, not {scores!r:.100}")
    shapes = {name: (7, array.shape[1]) for name, array in no_rows.items() if name in scores.list_arguments()}
    found = scores.infer_shape_partial(**shapes)[1][0]
    if not shapes or found != (7, outputs):
        raise BadValue(f"the model's function must give scores of shape (batch, {outputs}), but 7 rows give {found}")
    return scores
