"""scikit-learn estimators that take raw tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

import symrt as mx

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("symrt's estimators need scikit-learn; run pip install 'symrt[models]'") from error

from symrt.models import exporting, networks, saving
from symrt.models.devices import context_of
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue, check_choice, check_count, check_real
from symrt.models.examples import Examples
from symrt.models.fitting import Fit, Fitted
from symrt.models.frames import frames_of
from symrt.models.objectives import Classes, ClassSurvey, QuantitySurvey
from symrt.models.seeds import seed_of

_OWN_FUNCTION = "<function>"  # stands for it in a saved model


class SparseEstimator(BaseEstimator):
    """What the classifier and the regressor share. docs/models.md describes each parameter."""

    _fitted: Fitted

    def __init__(
        self,
        model: Any = "auto",
        *,
        factors: int = 16,
        l2: float | str = "auto",
        factor_l2: float | str = "auto",
        learning_rate: float = 0.05,
        batch_size: int | None = None,
        epochs: int | None = None,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.2,
        patience: int = 4,
        refit: bool = True,
        columns: Mapping[Any, str] | None = None,
        categories: str = "auto",
        min_count: int = 2,
        max_categories: int = 2**18,
        bins: int = 32,
        hash_size: int = 2**18,
        read_options: Mapping[str, Any] | None = None,
        device: Any = "cpu",
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.model, self.factors, self.l2, self.factor_l2 = model, factors, l2, factor_l2
        self.learning_rate, self.batch_size, self.epochs = learning_rate, batch_size, epochs
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.patience, self.refit = patience, refit
        self.columns, self.categories, self.min_count = columns, categories, min_count
        self.max_categories, self.bins, self.hash_size = max_categories, bins, hash_size
        self.read_options, self.device, self.progress, self.random_state = read_options, device, progress, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table, a matrix, or a CSV or Parquet file. `y` and `sample_weight` may name columns of it."""
        if self.model == _OWN_FUNCTION:
            raise BadValue(
                "a function is not saved with a model: to fit anew, pass it again with set_params(model=...)"
            )
        fit = self._start(X, y, sample_weight)
        with mx.random.own_generators(None):
            return self._keep(fit.whole(self._new_encoder("vocabulary"), self._new_survey(None)))

    def save(self, path: Any) -> None:
        """Write the model, with its encoder, as one file, atomically. `symrt.models.load` reads it."""
        check_is_fitted(self)
        settings = self.get_params(deep=False) | {
            "model": self.model if isinstance(self.model, str) else _OWN_FUNCTION,
            "columns": self.columns and list(self.columns.items()),
            "device": "cpu",
            "random_state": self.random_state if isinstance(self.random_state, int | np.integer) else None,
        }
        kind = "SparseClassifier" if isinstance(self, SparseClassifier) else "SparseRegressor"
        saving.save(path, kind, {"settings": settings, "fitted": self._fitted.to_state()})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns = state["settings"]["columns"]
        model = cls(**state["settings"] | {"columns": columns and dict(columns)})
        return model._keep(Fitted.from_state(state["fitted"], mx.cpu()))

    def to_onnx(self, path: Any) -> None:
        """Write an ONNX model that has an input for each raw column, under its name."""
        check_is_fitted(self)
        exporting.export(self._fitted.encoder, self._fitted.learner, self._fitted.objective, path)

    @property
    def symbol_(self) -> mx.sym.Symbol:
        """The network, from the encoder's arrays to the prediction."""
        check_is_fitted(self)
        return self._fitted.learner.symbol

    @property
    def module_(self) -> mx.mod.Module:
        """The Module that predicts, with the fitted parameters."""
        check_is_fitted(self)
        return self._fitted.learner.predictor

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        fit = self._start(X, y, sample_weight)
        is_first = not hasattr(self, "_fitted")
        with mx.random.own_generators(None):
            fitted = fit.first_part(self._new_encoder("grow"), self._new_survey(classes)) if is_first else self._fitted
            fit.one_pass(fitted)
        return self._keep(fitted)

    def _predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        parts = [self._fitted.predict(frame) for frame in frames_of(X, self.read_options) if frame.rows]
        if not parts:
            raise BadValue("the table is empty: it has 0 samples, and at least 1 row is required")
        return np.concatenate(parts)

    def _keep(self, fitted: Fitted) -> Self:
        self._fitted, self.encoder_, self.n_features_in_ = fitted, fitted.encoder, fitted.encoder.width
        fitted.encoder.owner = type(self).__name__
        self.choice_, self.candidates_ = fitted.choice, fitted.candidates
        self.__dict__.pop("feature_names_in_", None)
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array(fitted.encoder.names, object)
        if isinstance(fitted.objective, Classes):
            self.classes_ = fitted.objective.classes
        return self

    def _start(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        self._check_settings()
        examples = Examples(X, y, sample_weight, isinstance(self, SparseClassifier), self.read_options)
        return Fit(self, examples, context_of(self.device), seed_of(self.random_state))

    def _check_settings(self) -> None:
        if not callable(self.model) and not (self.model == _OWN_FUNCTION and hasattr(self, "_fitted")):
            check_choice("model, unless it is a function,", self.model, ["auto", *networks.__all__])
        for name in ("l2", "factor_l2"):
            if getattr(self, name) != "auto":
                check_real(f"{name}, unless it is 'auto',", getattr(self, name))
        for name in ("factors", "patience", "batch_size", "epochs"):
            if getattr(self, name) is not None or name in ("factors", "patience"):
                check_count(name, getattr(self, name))
        check_real("learning_rate", self.learning_rate)
        check_real("validation_fraction", self.validation_fraction, below=1)
        check_choice("early_stopping", self.early_stopping, ["auto", True, False])

    def _new_encoder(self, usual_categories: str) -> Encoder:
        names = ("min_count", "max_categories", "bins", "hash_size", "read_options")
        categories = usual_categories if self.categories == "auto" else self.categories
        return Encoder(self.columns, categories=categories, **{name: getattr(self, name) for name in names})

    def _new_survey(self, classes: Any) -> ClassSurvey | QuantitySurvey:
        return ClassSurvey(classes) if isinstance(self, SparseClassifier) else QuantitySurvey()


class SparseClassifier(ClassifierMixin, SparseEstimator):
    """Predicts one of two or more classes from categories, numbers and lists, or from a sparse matrix.

    `model` is "linear", "fm", "ffm", "deepfm", "dcn", or a function from `Inputs` to scores. By default the network,
    its penalties and the number of epochs are chosen on held-out rows, and the choice is then trained on all the rows.
    """

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over these rows. Give `classes` unless the first rows hold them all."""
        if classes is not None and hasattr(self, "classes_") and not np.array_equal(np.unique(classes), self.classes_):
            raise BadValue(f"classes={classes!r} differs from the classes of the fitted model, {self.classes_!r}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        likeliest = self._predict(X).argmax(axis=1)
        return self.classes_[likeliest]


class SparseRegressor(RegressorMixin, SparseEstimator):
    """Predicts a number, by least squares. It takes the same rows and parameters as `SparseClassifier`."""

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over these rows."""
        return self._partial_fit(X, y, sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)
