"""scikit-learn estimators that take raw tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

import symrt as mx

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import r2_score, roc_auc_score
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("symrt's estimators need scikit-learn; run pip install 'symrt[models]'") from error

from symrt.data.frames import frame_of
from symrt.models import explaining, exporting, holding_out, networks, saving
from symrt.models.devices import PRECISIONS, context_of
from symrt.models.encoded import Encoded, count_of, joined, taken
from symrt.models.encoder import Encoder
from symrt.models.errors import BadValue, NotFitted, check_choice, check_count, check_real
from symrt.models.examples import Examples
from symrt.models.fitting import Fit, Fitted
from symrt.models.judging import scorer_of
from symrt.models.objectives import Classes, ClassSurvey, Objective, Quantile, Quantity, QuantitySurvey, Tweedie
from symrt.models.seeds import seed_of

_EMPTY = "the table is empty: it has 0 samples, and at least 1 row is required"
_OWN_FUNCTION = "<function>"  # stands for it in a saved model
# What a fitted model is built from. The other parameters may change between calls of partial_fit.
_STRUCTURE = (
    "model",
    "factors",
    "l2",
    "factor_l2",
    "label_means",
    "columns",
    "categories",
    "min_count",
    "max_categories",
    "bins",
    "hash_size",
    "class_weight",
    "loss",
    "power",
    "quantile",
)
_DICTS = ("columns", "class_weight")  # Their keys need not be text, so a saved model holds them as pairs.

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
    label_means : bool or "auto"
        Whether the mean labels of each id, and of some pairs, are inputs. With `model="auto"`, "auto" tries them.
    learning_rate : float
        AdaGrad's rate for the dense layers. Tables take larger steps.
    batch_size : int, optional
        The rows in a step. By default it grows with the rows, from 16 to 1,024.
    epochs : int, optional
        The limit for each candidate: by default 100, falling to 10 for large data sets. With nothing held out it is
        the exact number: by default 20, falling to 1 at a million rows.
    early_stopping : bool or "auto"
        Whether to hold rows out, by which to stop and to search. "auto" does from 500 rows on, or if `hold_out` or
        `scoring` is set.
    hold_out : {"auto", "random", "latest", "latest:COLUMN", "last", "groups:COLUMN"}
        Which rows: the latest by a column, the table's last, or all that share some values of a column. "auto" is
        "latest" if there is a column of dates, and otherwise "random".
    scoring : str or scorer
        What the held-out rows judge by: "loss", the name of a scikit-learn scorer, or a result of `make_scorer`.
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
        An integer repeats a fit. A generator is drawn from, and by default that is NumPy's global one."""

_CLASSIFIER_PARAMETERS = """
    class_weight : dict or "balanced", optional
        What the weights of each class's rows are multiplied by. "balanced" gives every class the same total.
    """

_REGRESSOR_PARAMETERS = """
    loss : {"squared_error", "poisson", "tweedie", "quantile"}
        "poisson" is for counts and "tweedie" for amounts that are often 0. Both predict a mean, which is above 0.
    power : float
        For "tweedie": the variance grows as the mean to this power, which is at least 1 and below 2.
    quantile : float
        For "quantile": the share of the labels that should lie below their predictions.
    """


@dataclass(eq=False, repr=False)
class SparseEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    model: Any = "auto"
    _: KW_ONLY
    factors: int = 16
    l2: float | str = "auto"
    factor_l2: float | str = "auto"
    label_means: bool | str = "auto"
    learning_rate: float = 0.05
    batch_size: int | None = None
    epochs: int | None = None
    early_stopping: bool | str = "auto"
    hold_out: str = "auto"
    scoring: Any = "loss"
    validation_fraction: float = 0.2
    patience: int = 4
    refit: bool = True
    columns: Mapping[Any, str] | None = None
    categories: str = "auto"
    min_count: int = 2
    max_categories: int = 2**18
    bins: int = 32
    hash_size: int = 2**18
    read_options: Mapping[str, Any] | None = None
    device: Any = "cpu"
    precision: str = "float32"
    progress: bool | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Learn anew, and return the estimator.

        Parameters
        ----------
        X : table, matrix or path
            The rows. CSV and Parquet files are streamed.
        y : array or str
            The labels, or the name of their column.
        sample_weight : array or str, optional
            The rows' weights, or the name of their column. Only their ratios matter.
        eval_set : tuple, optional
            `(X, y)` or `(X, y, sample_weight)`, to stop and to search by in place of held-out rows. They are kept in
            memory, and never trained on.
        """
        for name in ("model", "scoring"):
            if getattr(self, name) == _OWN_FUNCTION:
                raise BadValue(
                    f"a function is not saved with a model: to fit anew, pass it again with set_params({name}=...)"
                )
        scorer_of(self.scoring)
        fit = self._start(X, y, sample_weight)
        check_choice("refit", self.refit, [True, False])
        if not self.early_stopping and self.hold_out != "auto":
            raise BadValue(f"hold_out={self.hold_out!r} holds rows out, which early_stopping=False turns off; drop one")
        judged = None if eval_set is None else self._eval_examples(eval_set)
        with mx.random.own_generators(None):
            fitted = fit.whole(self._new_encoder("vocabulary"), self._new_survey(None, fit.label_dtype), judged)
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
        settings = state["settings"]
        model = cls(
            **settings | {name: dict(settings[name]) for name in _DICTS if isinstance(settings.get(name), list)}
        )
        return model._keep(Fitted.from_state(state["fitted"], mx.cpu()))

    def to_onnx(self, path: Any) -> None:
        """Write an ONNX model that has an input for each raw column, under its name.

        Parameters
        ----------
        path : str or path
        """
        check_is_fitted(self)
        exporting.export(self._fitted.encoder, self._fitted.learner, self._fitted.objective, path)

    def explain(self, X: Any, background: Any = None) -> explaining.ScoreExplanation:
        """Each column's contribution to each row's score, as `columns`, `contributions` and `base`.

        The score is the log odds of the second class, the softmax's input for more classes, or the prediction (with
        the Poisson and Tweedie losses, its logarithm).

        Parameters
        ----------
        X : table, matrix or path
        background : table or path, optional
            The rows to compare with, of which 64 are drawn. By default it is a row of which nothing is known.
        """
        encoder = self.encoder_
        score, rows = self._fitted.scorer(), self._encoded(X)
        if encoder.roles:
            others = explaining.unknown_row(encoder) if background is None else self._encoded(background)
            drawn = np.random.default_rng(0).permutation(count_of(others))[: explaining.MOST_BACKGROUND]
            columns, values, base = explaining.by_column(score, encoder, rows, taken(others, drawn))
        elif background is None:
            columns, values, base = explaining.by_entry(score, encoder, frame_of(X).matrix)
        else:
            raise BadValue("a sparse matrix is compared with an empty row, and takes no background")
        if len(base) == 1:
            values, base = values[..., 0] if columns else values[0], float(base[0])
        return explaining.ScoreExplanation(columns, values, base)

    def importances(self, X: Any) -> np.ndarray:
        """`feature_importances_`, measured now, on up to 1,000 of these rows.

        Parameters
        ----------
        X : table or path
        """
        if not self.encoder_.roles:
            raise BadValue("the columns of a sparse matrix have no importances; explain gives each entry's part")
        return explaining.importances(self._fitted.scorer(), self.encoder_, self._encoded(X), np.random.default_rng(0))

    def vectors(self, column: str, values: Any, name: str = "factors") -> np.ndarray:
        """The learned vector of each value, as the rows of a matrix.

        Parameters
        ----------
        column : str
            A column of categories, lists, tags or text.
        values : sequence
            Its values, items, or words in lower case.
        name : str
            As in `Inputs.embed`. "linear" gives the weights.
        """
        if np.ndim(values) != 1:
            raise BadValue(f"values must be a list, such as [{values!r:.100}]")
        return explaining.vectors(self.encoder_, self.module_.get_params()[0], name, str(column), list(values))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the change in score when its values are shuffled, as measured at the end of `fit`."""
        check_is_fitted(self)
        if self._fitted.importances is None:
            raise NotFitted("only fit on a table measures feature_importances_; call importances(X) or explain(X)")
        return self._fitted.importances

    def plot_learning_curve(self, ax: Any = None) -> Any:
        """Draw `learning_curve_`, with a mark at the chosen epoch, and return the axes. It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        """
        curve = self.learning_curve_
        if not curve:
            raise BadValue("no rows were held out, so there is no curve; fit with early_stopping=True or an eval_set")
        if ax is None:
            import matplotlib.pyplot

            ax = matplotlib.pyplot.subplots()[1]
        measure = "score" if "score" in curve else "loss"
        ax.plot(curve["epochs"], curve[measure], marker=".", label=self.choice_["model"])
        if "levelled" in curve:
            ax.plot(curve["epochs"], curve["levelled"], marker=".", label=f"{self.choice_['model']}, levelled")
            ax.legend()
        ax.axvline(self.choice_["epochs"], color="gray", linestyle=":")
        ax.set(xlabel="epochs", ylabel=f"held-out {measure}")
        return ax

    @property
    def learning_curve_(self) -> dict[str, np.ndarray]:
        """The chosen candidate's held-out `loss` after each of `epochs`, and its `score` if `scoring` is set.

        For the latest rows there is also `levelled`, which is what chose: the same, less each period's shared error.
        """
        check_is_fitted(self)
        checks = self._fitted.curve
        return {name: np.array([check[name] for check in checks]) for name in checks[0]} if checks else {}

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
        settings = self.get_params(deep=False)
        pairs = {
            name: list(map(list, settings[name].items())) for name in _DICTS if isinstance(settings.get(name), Mapping)
        }
        functions = {name: _OWN_FUNCTION for name in ("model", "scoring") if callable(settings[name])}
        return settings | pairs | functions

    def _predict(self, X: Any) -> np.ndarray:
        frames = self.encoder_.frames_of(X, self.read_options)
        return _joined([self._fitted.predict(frame) for frame in frames if frame.rows])

    def _encoded(self, X: Any) -> Encoded:
        frames = self.encoder_.frames_of(X, self.read_options)
        if not (parts := [self.encoder_.transform(frame) for frame in frames if frame.rows]):
            raise BadValue(_EMPTY)
        return joined(parts)

    @property
    def _objective(self) -> Objective:
        check_is_fitted(self)
        return self._fitted.objective

    def _outcomes(self, X: Any, y: Any, sample_weight: Any, read: Callable[[Any], np.ndarray]) -> list[np.ndarray]:
        """The labels as `read` gives them, the predictions and the weights."""
        examples = Examples(X, y, sample_weight, self.read_options, self.encoder_.names)
        parts = [(read(labels), self._fitted.predict(rows), weights) for rows, labels, weights in examples]
        outcomes = [_joined([part[place] for part in parts]) for place in range(3)]
        if not outcomes[-1].any():
            raise BadValue("the sample weight of every row is zero")
        return outcomes

    def _keep(self, fitted: Fitted) -> Self:
        self._fitted: Fitted = fitted
        self.n_features_in_ = fitted.encoder.width
        fitted.encoder.owner = type(self).__name__
        settings = self._plain_settings()
        fitted.settings = {name: settings[name] for name in _STRUCTURE if name in settings} | fitted.settings
        self.choice_, self.candidates_, self.hold_out_ = fitted.choice, fitted.candidates, fitted.hold_out
        if fitted.encoder.has_names:
            self.feature_names_in_ = np.array(fitted.encoder.names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        if isinstance(fitted.objective, Classes):
            self.classes_ = fitted.objective.classes
        return self

    def _start(self, X: Any, y: Any, sample_weight: Any) -> Fit:
        self._check_settings()
        return Fit(self, self._examples(X, y, sample_weight), context_of(self.device), seed_of(self.random_state))

    def _examples(self, X: Any, y: Any, sample_weight: Any = None) -> Examples:
        known_names = [
            *(self.columns if isinstance(self.columns, Mapping) else ()),
            *getattr(self, "feature_names_in_", ()),
        ]
        return Examples(X, y, sample_weight, self.read_options, known_names)

    def _eval_examples(self, eval_set: Any) -> Examples:
        if isinstance(eval_set, list) and len(eval_set) == 1:  # as LightGBM and XGBoost take it
            eval_set = eval_set[0]
        if not isinstance(eval_set, tuple | list) or len(eval_set) not in (2, 3) or isinstance(eval_set[0], tuple):
            raise BadValue("eval_set must be one tuple, (X, y) or (X, y, sample_weight)")
        if self.early_stopping != "auto" and not self.early_stopping:
            raise BadValue("eval_set is for stopping and searching, which early_stopping=False turns off; drop one")
        if self.hold_out != "auto":
            raise BadValue(f"eval_set takes the place of hold_out={self.hold_out!r}; drop one")
        return self._examples(*eval_set)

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
        check_choice("label_means", self.label_means, ["auto", True, False])
        holding_out.parsed(self.hold_out)

    def _new_encoder(self, usual_categories: str) -> Encoder:
        names = ("min_count", "max_categories", "bins", "hash_size", "read_options")
        categories = usual_categories if self.categories == "auto" else self.categories
        return Encoder(self.columns, categories=categories, **{name: getattr(self, name) for name in names})

    def _new_survey(self, classes: Any, dtype: Any) -> ClassSurvey | QuantitySurvey:
        raise NotImplementedError


@dataclass(eq=False, repr=False, kw_only=True)
class SparseClassifier(ClassifierMixin, SparseEstimator):
    __doc__ = (
        "Predicts one of two or more classes from a table's raw columns, or from a sparse matrix.\n"
        f"{_PARAMETERS}{_CLASSIFIER_PARAMETERS}"
    )

    class_weight: Mapping[Any, float] | str | None = None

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
        truth, probabilities, weights = self._outcomes(X, y, sample_weight, self._objective.truth)
        return float(np.average(truth == probabilities.argmax(axis=1), weights=weights))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The `log_loss` and the `accuracy`, and for two classes the `auc`, which is NaN unless both occur.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. Of a file, only the labels and the predictions are kept in memory.
        """
        truth, probabilities, weights = self._outcomes(X, y, sample_weight, self._objective.encode)
        own = probabilities[np.arange(len(truth)), truth.astype(int)]
        measures = {
            "log_loss": np.average(-np.log(np.maximum(own, 1e-7)), weights=weights),
            "accuracy": np.average(truth == probabilities.argmax(axis=1), weights=weights),
        }
        if len(self.classes_) == 2:
            has_both = len(np.unique(truth[weights > 0])) == 2
            measures["auc"] = roc_auc_score(truth, probabilities[:, 1], sample_weight=weights) if has_both else np.nan
        return {name: float(value) for name, value in measures.items()}

    def _new_survey(self, classes: Any, dtype: Any) -> ClassSurvey:
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_real(f"the class_weight of {label!r}", weight)
                if not weight:
                    raise BadValue(f"the class_weight of {label!r} must be above 0; to ignore a class, drop its rows")
        else:
            check_choice("class_weight, unless it is a dict,", self.class_weight, [None, "balanced"])
        return ClassSurvey(classes, dtype, self.class_weight or None)


@dataclass(eq=False, repr=False, kw_only=True)
class SparseRegressor(RegressorMixin, SparseEstimator):
    __doc__ = (
        f"Predicts a number from a table's raw columns, or from a sparse matrix.\n{_PARAMETERS}{_REGRESSOR_PARAMETERS}"
    )

    loss: str = "squared_error"
    power: float = 1.5
    quantile: float = 0.5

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
        truth, predictions, weights = self._outcomes(X, y, sample_weight, Quantity.truth)
        return float(r2_score(truth, predictions, sample_weight=weights))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The `rmse`, the `mae` and `r2`, and the `deviance` or the `pinball_loss` of a model that was fitted by it.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. Of a file, only the labels and the predictions are kept in memory.
        """
        truth, predictions, weights = self._outcomes(X, y, sample_weight, (objective := self._objective).truth)
        measures = {
            "rmse": np.sqrt(np.average(np.square(truth - predictions), weights=weights)),
            "mae": np.average(abs(truth - predictions), weights=weights),
            "r2": r2_score(truth, predictions, sample_weight=weights) if len(truth) > 1 else np.nan,
        }
        if isinstance(objective, Tweedie | Quantile):
            name = "deviance" if isinstance(objective, Tweedie) else "pinball_loss"
            measures[name] = np.average(objective.losses(truth, predictions), weights=weights)
        return {name: float(value) for name, value in measures.items()}

    def _new_survey(self, classes: Any, dtype: Any) -> QuantitySurvey:
        check_choice("loss", self.loss, ["squared_error", "poisson", "tweedie", "quantile"])
        check_real("power", self.power, least=1, below=2)
        check_real("quantile", self.quantile, least=1e-6, below=1)
        for name, loss in (("power", "tweedie"), ("quantile", "quantile")):
            if self.loss != loss and getattr(self, name) != getattr(SparseRegressor, name):
                raise BadValue(f"{name}={getattr(self, name)} is for loss={loss!r}, but loss is {self.loss!r}")
        if self.loss == "quantile":
            return QuantitySurvey(quantile=float(self.quantile))
        return QuantitySurvey(power={"poisson": 1.0, "tweedie": float(self.power)}.get(self.loss))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        raise BadValue(_EMPTY)
    return np.concatenate(parts)
