"""``ERM`` and its closed-form special case, ``OLS``."""

import os
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn

from predlearn import hypotheses, losses
from predlearn.data.dependence import Dependence
from predlearn.data.pixels import ImageEncoder
from predlearn.data.rows import Rows
from predlearn.data.schema import Schema
from predlearn.errors import InputError
from predlearn.estimator import storage
from predlearn.estimator.encoded import encode_targets
from predlearn.estimator.fitted import Fitted
from predlearn.estimator.fitting import Fit, fit_path, fit_together
from predlearn.estimator.settings import Settings
from predlearn.estimator.statistics import Statistics
from predlearn.solvers import Result
from predlearn.tuning import Path

T = TypeVar("T")


def _learned(doc: str, read: Callable[[Fitted], T | None], needs: str = "") -> T:
    """A read-only attribute of fitted models, which is absent where ``read`` gives None."""

    def get(model: "ERM") -> T:
        if (value := read(model.fitted_state())) is None:
            raise AttributeError(f"{doc} This model lacks that, as it needs {needs}.")
        return value

    return property(get, doc=doc)  # type: ignore[return-value]


def _column(table: np.ndarray | None, columns: int | slice) -> Any:
    return None if table is None else table[..., columns].copy()[()]


def _terms(fitted: Fitted) -> list[str] | None:
    hypothesis = fitted.hypothesis
    return [term.name for term in hypothesis.terms()] if hypothesis.has_coefficients else None  # type: ignore[operator]


def _aliased(fitted: Fitted) -> np.ndarray | None:
    return (
        None if _terms(fitted) is None else fitted.hypothesis.get_buffer("aliased").numpy().copy()
    )


def _strengths(fitted: Fitted) -> dict[str, float] | None:
    path = fitted.path
    return None if path is None else {n: float(s[path.best]) for n, s in path.strengths.items()}


def _has_scores(model: "ERM") -> bool:
    loss = model._loss()
    if not (isinstance(loss, losses.ClassLoss) or loss.has_link):
        raise AttributeError(
            "This needs a classification loss, such as loss='logistic', or a loss with a link."
        )
    return True


def _has_probabilities(model: "ERM") -> bool:
    loss = model._loss()
    score = torch.zeros(1, loss.outputs).squeeze(1)
    if not isinstance(loss, losses.ClassLoss) or loss.log_probabilities(score) is None:
        raise AttributeError(f"{loss} defines no probabilities; 'logistic' and 'probit' do.")
    return hasattr(model, "_fitted") or model.multiclass != "ovo"


_LINEAR = "a linear, polynomial or basis hypothesis"


class ERM(Statistics, BaseEstimator):
    """Minimizes the weighted mean ``loss`` of a ``hypothesis``, plus a ``penalty``.

    A component is a name, ``{name: {argument: value}}`` or a module; a penalty is
    ``{name: strength}``. The loss decides between regression and classification. ``X`` (n, d) is
    a data frame, an array or a tensor, and ``y`` is (n,).

    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> pr.ERM("polynomial", loss="absolute", penalty={"ridge": 0.01}).fit(X, y).result_.status
    'optimal'
    """

    module_: hypotheses.Hypothesis = _learned(
        "The fitted module, from ``transform_features(X)`` to scores.", lambda f: f.hypothesis
    )
    loss_: losses.Loss = _learned("The loss, with any argument that the fit set.", lambda f: f.loss)
    result_: Result = _learned("How the solver ended, with its certificate.", lambda f: f.result)
    objective_: float = _learned(
        "The risk plus the penalties, at the fit.", lambda f: f.result.objective
    )
    classes_: np.ndarray = _learned(
        "The labels in order (classes,).", lambda f: f.classes, "a classification loss"
    )
    coef_: np.ndarray = _learned(
        "The coefficients in the user's units, (terms,) or (outputs, terms).",
        lambda f: _column(f.coefficients, slice(1, None)),
        _LINEAR,
    )
    intercept_: Any = _learned(
        "The intercept: a number, or (outputs,).", lambda f: _column(f.coefficients, 0), _LINEAR
    )
    terms_: list[str] = _learned("The names of the coefficients.", _terms, _LINEAR)
    aliased_: np.ndarray = _learned(
        "A mask (terms,) of the terms left out as constant or dependent.", _aliased, _LINEAR
    )
    rank_: int = _learned(
        "The rank of the design, the intercept included.", lambda f: f.rank, _LINEAR
    )
    edf_: float = _learned(
        "The effective degrees of freedom.",
        lambda f: f.edf,
        "a spline or kernel with built-in penalties",
    )
    path_: Path = _learned(
        "The strengths that were tried, and their held-out risks.",
        lambda f: f.path,
        "a strength of 'cv'",
    )
    strengths_: dict[str, float] = _learned(
        "The strength chosen for each tuned penalty.", _strengths, "a strength of 'cv'"
    )
    n_features_in_: int = _learned("The number of columns of X.", lambda f: len(f.encoder.names))
    image_size_: tuple[int, ...] = _learned(
        "The height and width that images are given.",
        lambda f: f.encoder.shape[1:] if isinstance(f.encoder, ImageEncoder) else None,
        "images",
    )
    feature_names_in_: np.ndarray = _learned(
        "The names of the columns of X (d,).",
        lambda f: np.array(f.encoder.names, dtype=object) if f.encoder.named else None,
        "training data with column names",
    )
    schema_: Schema = _learned(
        "The column types, for reading new files alike.",
        lambda f: None if isinstance(f.encoder, ImageEncoder) else f.encoder.schema(),
        "a table",
    )

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        penalty: Any = "auto",
        *,
        solver: Any = "auto",
        standardize: bool = True,
        categorical: Any = None,
        missing: str = "impute",
        multiclass: str = "auto",
        device: str = "auto",
        random_state: int | str | None = "auto",
    ) -> None:
        self.hypothesis = hypothesis
        self.loss = loss
        self.penalty = penalty
        self.solver = solver
        self.standardize = standardize
        self.categorical = categorical
        self.missing = missing
        self.multiclass = multiclass
        self.device = device
        self.random_state = random_state

    def settings(self) -> Settings:
        """The arguments as components."""
        return Settings.of({name: getattr(self, name) for name in Settings.ARGUMENTS})

    def validate(self) -> None:
        """Raise an ``InputError`` for a bad name or argument, without any data."""
        self.settings()

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None,
        *, independent: bool = False,
    ) -> Self:  # fmt: skip
        """Fit to ``X`` (n, d) and ``y`` (n,); the other arguments are (n,) too.

        Any validation keeps ``groups`` whole and ``time`` in order. Without them it keeps
        copies of a row together, and cuts rows whose neighbours are alike in unbroken blocks,
        unless you declare the rows ``independent``.
        """
        dependence = Dependence.declared(independent)
        [error] = fit_together([Fit(self, X, y, sample_weight, groups, time, dependence)])
        if error is not None:
            raise error
        return self

    def path(self, X: Any, y: Any, sample_weight: Any = None) -> Path:
        """Exact fits to ``X`` (n, d) at every strength of ``"cv"``. The model stays as it is."""
        return fit_path(Fit(self, X, y, sample_weight, dependence=Dependence()))

    def transform_features(self, X: Any) -> Tensor:
        """``X`` as ``module_`` takes it: numbers (n, features), with text coded and gaps filled."""
        return self._encoded(X).clone()

    def predict(self, X: Any) -> np.ndarray:
        """Predict a number or a class label for each row.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,)
            A classifier's labels, or the loss's ``inverse_link`` of a regressor's scores.
        """
        fitted, score = self.fitted_state(), self._scores(X)
        if fitted.classes is None or not isinstance(fitted.loss, losses.ClassLoss):
            return fitted.loss.inverse_link(score).detach().numpy()
        return fitted.classes[fitted.loss.decide(score).numpy()]

    @available_if(_has_scores)
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of a classifier, or of a regressor whose loss has a link.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,) or (n, classes)
            The score before ``inverse_link``; of two classes, the last one's; of more, each one's.
        """
        loss, score = self.fitted_state().loss, self._scores(X)
        return (loss.class_scores(score) if isinstance(loss, losses.ClassLoss) else score).numpy()

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of each class's probability (n, classes)."""
        return np.asarray(self._class_loss().log_probabilities(self._scores(X)))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability (n, classes), in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def risk(self, X: Any, y: Any, loss: Any = None, sample_weight: Any = None) -> float:
        """The mean of ``loss``, or of the model's own, on ``X`` (n, d) and ``y`` (n,)."""
        fitted, rows = self.fitted_state(), Rows.of(X, y, sample_weight)
        target = encode_targets(rows, fitted.loss, fitted.classes)
        return fitted.risk(self._scores(rows.table), target, rows.weight, loss)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy or a regressor's R², on ``X`` (n, d) and ``y`` (n,)."""
        if self.fitted_state().classes is not None:
            return 1 - self.risk(X, y, "zero_one", sample_weight)
        rows = Rows.of(X, y, sample_weight)
        target = encode_targets(rows, self.loss_, None)
        variance = float((target - target @ rows.weight).square() @ rows.weight)
        prediction = self.loss_.inverse_link(self._scores(rows.table)).detach()
        error = float((target - prediction).square() @ rows.weight)
        return 1 - error / variance if variance else float(error == 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its preprocessing to one safetensors file, all or nothing."""
        kind = "OLS" if isinstance(self, OLS) else "ERM"
        storage.save(path, kind, self.get_params(deep=False), self.fitted_state())

    def fitted_state(self) -> Fitted:
        """Everything that the fit learned, for tools that build on the estimator."""
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._fitted

    def _scores(self, X: Any) -> Tensor:
        return self.fitted_state().hypothesis.scores(self._encoded(X))

    def _class_loss(self) -> losses.ClassLoss:
        loss = self.fitted_state().loss
        assert isinstance(loss, losses.ClassLoss)
        return loss

    def _loss(self) -> losses.Loss:
        """The loss as far as it is known; a bad name is left for ``fit`` to report."""
        if hasattr(self, "_fitted"):
            return self._fitted.loss
        try:
            return losses.resolve(self.loss)
        except InputError:
            return losses.Squared()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            classifies = isinstance(losses.resolve(self.loss), losses.ClassLoss)
        except InputError:
            classifies = False
        tags.estimator_type = "classifier" if classifies else "regressor"
        tags.classifier_tags = ClassifierTags() if classifies else None
        tags.regressor_tags = None if classifies else RegressorTags()
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class OLS(ERM):
    """Least squares in closed form, with an optional ``ridge`` strength (a number or ``"cv"``).

    >>> import predlearn as pr
    >>> pr.OLS().fit([[1], [2], [3]], [3, 5, 7]).predict([[5]]).round(9)
    array([11.])
    """

    loss = "squared"
    solver = "least_squares"
    multiclass = "auto"

    def __init__(
        self,
        ridge: float | str = 0,
        *,
        intercept: bool = True,
        standardize: bool = True,
        categorical: Any = None,
        missing: str = "impute",
        device: str = "auto",
        random_state: int | str | None = "auto",
    ) -> None:
        self.ridge = ridge
        self.intercept = intercept
        self.standardize = standardize
        self.categorical = categorical
        self.missing = missing
        self.device = device
        self.random_state = random_state

    @property
    def hypothesis(self) -> Any:
        """The hypothesis, as ``ERM`` would take it."""
        return {"linear": {"intercept": self.intercept}}

    @property
    def penalty(self) -> Any:
        """The penalty, as ``ERM`` would take it."""
        return {"ridge": self.ridge}


def load(
    path: str | os.PathLike[str],
    *,
    hypothesis: nn.Module | None = None,
    loss: nn.Module | None = None,
    penalty: Any = None,
) -> ERM:
    """Read a saved model, without running any code from the file.

    A model fitted with a module of your own needs that module again, under the same keyword.
    """
    supplied = {"hypothesis": hypothesis, "loss": loss, "penalty": penalty}
    model, fitted = storage.load(path, {"ERM": ERM, "OLS": OLS}, supplied)
    model._fitted = fitted
    return model
