"""scikit-learn estimators that take raw tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

import symrt as mx

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("symrt's estimators need scikit-learn; run pip install 'symrt[models]'") from error

from symrt.models import exporting, networks, saving
from symrt.models.devices import PRECISIONS, context_of
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue, check_choice, check_count, check_real
from symrt.models.examples import Examples
from symrt.models.fitting import Fit, Fitted
from symrt.models.objectives import Classes, ClassSurvey, QuantitySurvey
from symrt.models.seeds import seed_of

_OWN_FUNCTION = "<function>"  # stands for it in a saved model
# What a fitted model is built from. The other parameters may change between calls of partial_fit.
_STRUCTURE = (
    "model",
    "factors",
    "l2",
    "factor_l2",
    "columns",
    "categories",
    "min_count",
    "max_categories",
    "bins",
    "hash_size",
)

_PARAMETERS = """
    Parameters
    ----------
    model : {"auto", "linear", "fm", "ffm", "deepfm", "dcn"} or callable
        The network, or a function from `Inputs` to scores. "auto" chooses one on held-out rows.
    factors : int
        The size of each feature's vector.
    l2 : float or "auto"
        The penalty on the squared linear weights, which is scikit-learn's `1 / C`.
    factor_l2 : float or "auto"
        The penalty on the squared vectors.
    learning_rate : float
        AdaGrad's rate for the dense layers. Tables take larger steps.
    batch_size : int, optional
        The rows in a step. By default it grows with the rows, from 16 to 1,024.
    epochs : int, optional
        The limit for each candidate: by default 100, falling to 10 for large data sets. With nothing held out it is
        the exact number: by default 20, falling to 1 at a million rows.
    early_stopping : bool or "auto"
        Whether to hold rows out, by which to stop and to search. "auto" does from 500 rows on.
    validation_fraction : float
        The share of the rows that is held out, up to 50,000 rows.
    patience : int
        Training stops after this many scores of the held-out rows with no gain.
    refit : bool
        Whether the chosen candidate is trained again on all the rows.
    columns : dict, optional
        Roles by column name, as in `Encoder`. The other columns get a role from their values.
    categories : {"auto", "vocabulary", "hash", "grow"}
        How values get their ids. "auto" is "vocabulary" in `fit`, and "grow" if `partial_fit` comes first.
    min_count : int
        How often a value must occur in `fit` to be in a vocabulary.
    max_categories : int
        The most values in a column's vocabulary.
    bins : int
        The most ranges that a column of numbers is cut into.
    hash_size : int
        The number of ids that hashed columns share.
    read_options : dict, optional
        Options of `mx.io.read_tables`, for rows that are a file.
    device : str or Context
        "cpu", "gpu" or "gpu:N".
    precision : str
        "float32", "tf32" or "bfloat16": what a GPU rounds the layers' operands to in training.
    progress : bool, optional
        Whether to show a bar. By default it shows on a terminal.
    random_state : int or NumPy generator, optional
        An integer repeats a fit. A generator is drawn from, and by default that is NumPy's global one.
    """


class SparseEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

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
        precision: str = "float32",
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
        self.precision = precision

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn anew, and return the estimator.

        Parameters
        ----------
        X : table, matrix or path
            The rows. CSV and Parquet files are streamed.
        y : array or str
            The labels, or the name of their column.
        sample_weight : array or str, optional
            The rows' weights, or the name of their column. Only their ratios matter.
        """
        if self.model == _OWN_FUNCTION:
            raise BadValue(
                "a function is not saved with a model: to fit anew, pass it again with set_params(model=...)"
            )
        fit = self._start(X, y, sample_weight)
        with mx.random.own_generators(None):
            fitted = fit.whole(self._new_encoder("vocabulary"), self._new_survey(None, fit.label_dtype))
        return self._keep(fitted)

    def save(self, path: Any) -> None:
        """Write the model, with its encoder, as one file, atomically. `symrt.models.load` reads it.

        Parameters
        ----------
        path : str, path or binary file
        """
        check_is_fitted(self)
        random_state = self.random_state if isinstance(self.random_state, int | np.integer) else None
        settings = self._plain_settings() | {"device": "cpu", "random_state": random_state}
        kind = "SparseClassifier" if isinstance(self, SparseClassifier) else "SparseRegressor"
        saving.save(path, kind, {"settings": settings, "fitted": self._fitted.to_state()})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns = state["settings"]["columns"]
        model = cls(**state["settings"] | {"columns": columns and dict(columns)})
        return model._keep(Fitted.from_state(state["fitted"], mx.cpu()))

    def to_onnx(self, path: Any) -> None:
        """Write an ONNX model that has an input for each raw column, under its name.

        Parameters
        ----------
        path : str or path
        """
        check_is_fitted(self)
        exporting.export(self._fitted.encoder, self._fitted.learner, self._fitted.objective, path)

    @property
    def encoder_(self) -> Encoder:
        """What turns rows into the network's inputs."""
        check_is_fitted(self)
        return self._fitted.encoder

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
        with mx.random.own_generators(None):
            if hasattr(self, "_fitted"):
                fitted = self._fitted
                self._check_structure()
            else:
                fitted = fit.first_part(self._new_encoder("grow"), self._new_survey(classes, fit.label_dtype))
            return self._keep(fit.one_pass(fitted))

    def _check_structure(self) -> None:
        settings, fitted = self._plain_settings(), self._fitted
        for name, old in fitted.settings.items():
            if settings[name] != old and (name not in fitted.choice or settings[name] != fitted.choice[name]):
                raise BadValue(
                    f"{name} was {old!r} when the model was fitted, and partial_fit cannot change it to "
                    f"{settings[name]!r}; set it back, or call fit"
                )

    def _plain_settings(self) -> dict[str, Any]:
        """The parameters, as a saved model holds them."""
        return self.get_params(deep=False) | {
            "model": self.model if isinstance(self.model, str) else _OWN_FUNCTION,
            "columns": self.columns and list(map(list, self.columns.items())),
        }

    def _predict(self, X: Any) -> np.ndarray:
        frames = self.encoder_.frames_of(X, self.read_options)
        return _joined([self._fitted.predict(frame) for frame in frames if frame.rows])

    def _outcomes(self, X: Any, y: Any, sample_weight: Any) -> list[np.ndarray]:
        """The true labels, the predictions and the weights."""
        examples, fitted = Examples(X, y, sample_weight, self.read_options, self.encoder_.names), self._fitted
        parts = [(fitted.objective.truth(labels), fitted.predict(rows), weights) for rows, labels, weights in examples]
        return [_joined([part[place] for part in parts]) for place in range(3)]

    def _keep(self, fitted: Fitted) -> Self:
        self._fitted, self.n_features_in_ = fitted, fitted.encoder.width
        fitted.encoder.owner = type(self).__name__
        fitted.settings = fitted.settings or {name: self._plain_settings()[name] for name in _STRUCTURE}
        self.choice_, self.candidates_ = fitted.choice, fitted.candidates
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array(fitted.encoder.names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        if isinstance(fitted.objective, Classes):
            self.classes_ = fitted.objective.classes
        return self

    def _start(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        self._check_settings()
        known_names = [
            *(self.columns if isinstance(self.columns, Mapping) else ()),
            *getattr(self, "feature_names_in_", ()),
        ]
        examples = Examples(X, y, sample_weight, self.read_options, known_names)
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
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("early_stopping", self.early_stopping, ["auto", True, False])

    def _new_encoder(self, usual_categories: str) -> Encoder:
        names = ("min_count", "max_categories", "bins", "hash_size", "read_options")
        categories = usual_categories if self.categories == "auto" else self.categories
        return Encoder(self.columns, categories=categories, **{name: getattr(self, name) for name in names})

    def _new_survey(self, classes: Any, dtype: Any) -> ClassSurvey | QuantitySurvey:
        return ClassSurvey(classes, dtype) if isinstance(self, SparseClassifier) else QuantitySurvey()


class SparseClassifier(ClassifierMixin, SparseEstimator):
    __doc__ = f"Predicts one of two or more classes from a table's raw columns, or from a sparse matrix.\n{_PARAMETERS}"

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over these rows. Values that are new get weights of their own.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes : array, optional
            All the classes, unless the first rows hold them all.
        """
        if classes is not None and hasattr(self, "classes_") and not np.array_equal(np.unique(classes), self.classes_):
            raise BadValue(f"classes={classes!r} differs from the classes of the fitted model, {self.classes_!r}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`.

        Parameters
        ----------
        X : table, matrix or path
        """
        return self._predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class.

        Parameters
        ----------
        X : table, matrix or path
        """
        likeliest = self._predict(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        truth, probabilities, weights = self._outcomes(X, y, sample_weight)
        return float(np.average(truth == probabilities.argmax(axis=1), weights=weights))


class SparseRegressor(RegressorMixin, SparseEstimator):
    __doc__ = f"Predicts a number by least squares, from a table's raw columns or from a sparse matrix.\n{_PARAMETERS}"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on learning, with one pass over these rows. Values that are new get weights of their own.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        return self._partial_fit(X, y, sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's number.

        Parameters
        ----------
        X : table, matrix or path
        """
        return self._predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labels' variance that the predictions explain: R squared.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        """
        truth, predictions, weights = self._outcomes(X, y, sample_weight)
        return float(r2_score(truth, predictions, sample_weight=weights))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        raise BadValue("the table is empty: it has 0 samples, and at least 1 row is required")
    return np.concatenate(parts)
