"""``ERM`` and its closed-form special case, ``OLS``."""

import os
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from predlearn import hypotheses, losses
from predlearn.data.dependence import Dependence
from predlearn.data.dummies import dense_rows
from predlearn.data.inputs import as_table
from predlearn.data.pixels import ImageEncoder
from predlearn.data.rows import Rows
from predlearn.data.schema import Schema
from predlearn.errors import InputError
from predlearn.estimator import attributes, storage
from predlearn.estimator.attributes import learned
from predlearn.estimator.fitting import Fit, fit_path, fit_together
from predlearn.estimator.nested import with_argument
from predlearn.estimator.settings import Settings
from predlearn.estimator.statistics import InferenceMixin
from predlearn.solvers import Result
from predlearn.tuning import Path


def _declared_loss(spec: Any) -> losses.Loss:
    """The loss before any fit; a bad name is left for ``fit`` to report."""
    try:
        return losses.resolve(spec)
    except InputError:
        return losses.Squared()


def _is_joint(loss: losses.Loss) -> bool:
    return loss.outputs > 1 and not loss.output_losses()


def _has_scores(model: "ERM") -> bool:
    loss = model._loss()
    if not (isinstance(loss, losses.ClassLoss) or loss.has_link or _is_joint(loss)):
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


_COMPONENTS = ("hypothesis", "loss", "penalty", "solver")
_LINEAR = "a linear, polynomial or basis hypothesis"


class ERM(InferenceMixin, BaseEstimator):
    """Empirical risk minimization with any hypothesis, loss and penalty.

    A scikit-learn estimator that minimizes, over the functions ``f`` of the hypothesis:

        sum_i w_i * loss(f(x_i), y_i) / sum_i w_i  +  strength * penalty(f)

    The loss decides between regression and classification. Each component is a name,
    ``{name: {argument: value}}`` or a module; ``predlearn list`` prints the names and their
    arguments. Scaling, text columns and gaps need no preprocessing.

    Parameters
    ----------
    hypothesis : str, mapping, nn.Module, class or function, default="linear"
        The class of functions: ``linear``, ``polynomial``, ``basis``, ``spline``, ``kernel``,
        ``perceptron``, ``mlp``, ``resnet``, ``conv_resnet``, or your own module, which is copied.
        A module class or factory, alone or as ``{Net: {"width": 8}}``, makes new weights for each
        seed, and its parameters ``inputs`` and ``outputs`` get the data's sizes.
    loss : str, mapping or nn.Module, default="squared"
        For numbers, ``squared``, ``absolute``, ``quantile``, ``huber`` or ``gaussian``. For counts
        and amounts, ``poisson``, ``gamma`` or ``tweedie``. For classes, ``logistic``, ``probit``,
        ``hinge``, ``squared_margin`` or ``smooth_zero_one``.
    penalty : mapping, str, nn.Module, list or None, default="auto"
        ``{name: strength}`` with ``ridge``, ``lasso``, ``group_lasso``, ``roughness``,
        ``column_ridge`` or ``gradient``; several add up. A strength of ``"cv"``, or a bare name, is
        chosen by cross-validation. ``"auto"`` is a tuned roughness for ``spline``, a tuned ridge
        for ``kernel`` and otherwise none. Intercepts and biases are never penalized.
    solver : str, mapping or Solver, default="auto"
        ``"auto"`` is the first of ``least_squares``, ``interior_point``, ``newton``,
        ``proximal`` and ``lightning`` that applies. Settings of training go here, as in
        ``{"lightning": {"epochs": 50}}``.
    offset : str or int, default=None
        A column, or a term of ``basis`` such as ``"log(years)"``, that is added to the score. Its
        columns are not features, and ``predict`` reads them from its own rows.
    class_weight : "balanced" or mapping, default=None
        Multiplies each training row's weight by its class's, which is 1 where a mapping names none.
        ``"balanced"`` gives all classes the same total. Metrics stay unweighted, and probabilities
        are those of the reweighted classes.
    standardize : bool, default=True
        Whether penalties act on standardized numeric features (for polynomials, on standardized
        monomials of centred features) or on raw ones. Coefficients and risks are in your units
        either way.
    categorical : list or mapping, default=None
        Columns that are categorical, besides those of text. ``{column: [levels]}`` also asks
        for reference coding against the first level, even under a penalty or without an
        intercept.
    missing : {"impute", "drop"}, default="impute"
        ``impute`` fills numbers with their training mean (without far values, unless the
        hypothesis is ``linear``) and makes a gap in text a level. ``drop`` fits complete rows.
    multiclass : {"auto", "softmax", "ovr", "ovo"}, default="auto"
        For more than two classes: softmax (logistic only), each class against the rest, or each
        pair by vote (no probabilities). ``auto`` is softmax for ``logistic``, ``ovo`` for
        ``smooth_zero_one`` and ``ovr`` for the others.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where the fit runs. ``auto`` takes a GPU if there is one and the problem is large enough.
        The fitted model is always on the CPU.
    random_state : int, RandomState, "auto" or None, default="auto"
        The seed of folds, landmarks, starting weights and batches. ``"auto"`` is 0, or in a
        study its ``seed``. None is a new seed for each fit outside a study.

    Attributes
    ----------
    coef_ : ndarray of shape (terms,) or (outputs, terms)
        The coefficients of a linear, polynomial or basis model, in your units.
    intercept_ : float or ndarray of shape (outputs,)
        The intercept of a linear, polynomial or basis model.
    terms_ : list of str
        The names of the coefficients.
    aliased_ : ndarray of shape (terms,)
        A mask of the terms that are constant or depend on earlier ones; their coefficient is 0.
    rank_ : int
        The rank of a linear, polynomial or basis model's design, the intercept included.
    edf_ : float
        The effective degrees of freedom of a spline or kernel with built-in penalties.
    classes_ : ndarray of shape (classes,), or (t, 2) for several labels
        A classifier's labels in order; of two, the last is the positive class.
    target_names_ : list of str
        After a fit to several targets, their names: those of ``y``'s columns, or y0, y1, ...
    objective_ : float
        The risk plus the penalties, at the fit.
    result_ : Result
        How the solver ended, with its certificate and notes.
    strengths_ : dict of str to float
        The strength that was chosen for each penalty with ``"cv"``.
    path_ : Path
        The strengths that ``"cv"`` tried, and their held-out risks.
    module_ : nn.Module
        The fitted module, from ``transform_features(X)`` to scores.
    loss_ : Loss
        The loss as fitted, with any argument that the fit set, such as Huber's ``delta``.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (d,)
        The names of the columns of ``X``, if it had any.
    image_size_ : tuple of int
        After a fit to images, the height and width that new ones are given.
    schema_ : Schema
        After a fit to a table, its column types, for reading new files alike.

    See Also
    --------
    OLS : Least squares, with an optional ridge.
    predlearn.compare : Compare several models on the same splits.

    Notes
    -----
    The attributes are read-only, and one that does not apply to a model is absent. Scales,
    levels, fill values, knots and tuned values come from the rows of the fit alone.

    Unpenalized fits use a reference level and a reference class. Under a penalty, and in
    networks, each has its own coefficients, so renaming changes no prediction. An unseen level
    gets the column's average effect, with a warning.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> model = pr.ERM(loss="absolute", penalty={"ridge": 0.01}).fit(X, y)
    >>> model.result_.status, model.coef_.shape
    ('optimal', (8,))

    A classifier differs only in its loss:

    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> pr.ERM(loss="logistic").fit(X, y).predict([[0], [1]]).tolist()
    ['no', 'yes']
    """

    module_: hypotheses.Hypothesis = learned(lambda f: f.hypothesis)
    loss_: losses.Loss = learned(lambda f: f.loss)
    result_: Result = learned(lambda f: f.result)
    objective_: float = learned(lambda f: f.result.objective)
    classes_: np.ndarray = learned(lambda f: f.classes, "a classification loss")
    target_names_: list[str] = learned(attributes.target_names, "several targets")
    coef_: np.ndarray = learned(attributes.coefficients, _LINEAR)
    intercept_: Any = learned(attributes.intercepts, _LINEAR)
    terms_: list[str] = learned(attributes.terms, _LINEAR)
    aliased_: np.ndarray = learned(attributes.aliased, _LINEAR)
    rank_: int = learned(lambda f: f.rank, f"{_LINEAR}, with no penalty if sparse and wide")
    edf_: float = learned(
        lambda f: f.effective_df,
        "a spline, or a kernel of at most 4,000 rows, with built-in penalties",
    )
    path_: Path = learned(lambda f: f.path, "a strength of 'cv'")
    strengths_: dict[str, float] = learned(attributes.strengths, "a strength of 'cv'")
    n_features_in_: int = learned(lambda f: len(f.encoder.names))
    feature_names_in_: np.ndarray = learned(
        lambda f: np.array(list(f.encoder.names), dtype=object) if f.encoder.named else None,
        "training data with column names",
    )
    image_size_: tuple[int, ...] = learned(
        lambda f: f.encoder.shape[1:] if isinstance(f.encoder, ImageEncoder) else None, "images"
    )
    schema_: Schema = learned(
        lambda f: None if isinstance(f.encoder, ImageEncoder) else f.encoder.schema(), "a table"
    )

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        penalty: Any = "auto",
        *,
        solver: Any = "auto",
        offset: str | int | None = None,
        class_weight: Any = None,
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
        self.offset = offset
        self.class_weight = class_weight
        self.standardize = standardize
        self.categorical = categorical
        self.missing = missing
        self.multiclass = multiclass
        self.device = device
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        """Set arguments, and the arguments of components.

        ``hypothesis__width``, ``loss__tau`` and ``solver__lr`` reach into a name, a mapping or a
        module, so ``GridSearchCV`` can search over them. What you passed is never changed: a
        module is constructed again, with new weights, from the attributes that are named like its
        arguments. For ``solver__lr``, name the solver, as ``"auto"`` has no arguments.

        ``penalty__ridge`` sets that penalty's strength, and ``penalty__lasso__folds`` another of
        its arguments. Other penalties stay; ``"auto"`` counts as none.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        ERM
            This model.

        Examples
        --------
        >>> import predlearn as pr
        >>> model = pr.ERM("mlp").set_params(hypothesis__width=16, penalty__ridge=0.1)
        >>> model.hypothesis, model.penalty
        ({'mlp': {'width': 16}}, {'ridge': 0.1})
        """
        nested: dict[str, Any] = {}
        for key in list(params):
            role, *path = key.split("__")
            # scikit-learn itself reaches into a component that has its own set_params.
            spec = params.get(role, getattr(self, role, None))
            if path and role in _COMPONENTS and not hasattr(spec, "set_params"):
                nested[role] = with_argument(role, nested.get(role, spec), path, params.pop(key))
        return super().set_params(**params | nested)

    def settings(self) -> Settings:
        """Resolve the arguments to new components, for tools that build on the estimator.

        Returns
        -------
        Settings
            The checked hypothesis, loss, penalty, solver and options.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.ERM(loss={"quantile": {"tau": 0.9}}).settings().loss.tau
        0.9
        """
        return Settings.of(self)

    def validate(self) -> None:
        """Raise an ``InputError`` for a bad name or argument, without any data.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.ERM("polynomial", "huber").validate()
        """
        self.settings()

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None,
        *, independent: bool = False, X_val: Any = None, y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:  # fmt: skip
        """Minimize the objective on these rows.

        Parameters
        ----------
        X : data frame, array, sparse matrix or tensor of shape (n, d), or images
            The features; a frame is pandas' or polars'. Named columns are later matched by name.
        y : array-like of shape (n,) or (n, t)
            Numbers, or any two or more class labels. Several columns are several targets, or
            several yes/no labels. The loss is then their mean, while a penalty sums over all
            weights. Rows that lack a target are left out.
        sample_weight : array-like of shape (n,), default=None
            Relative precisions. A row of weight 0 is absent, from degrees of freedom too.
        groups : array-like of shape (n,), default=None
            Validation keeps each group whole, and standard errors are by group.
        time : array-like of shape (n,), default=None
            Validation keeps this order, and standard errors allow for dependence over it.
        independent : bool, default=False
            Without ``groups`` and ``time``, validation keeps copies of a row together, and cuts
            rows whose neighbours are alike in unbroken blocks. True asks for plain shuffled folds.
        X_val : data frame, array or tensor of shape (m, d), default=None
            Your own validation rows, so that all of ``X`` is trained on. Training picks its best
            state on them, and ``"cv"`` picks its strength on them instead of on folds. An exact fit
            without ``"cv"`` has nothing to pick, and ``result_.notes`` says so.
        y_val : array-like of shape (m,) or (m, t), default=None
            Their targets.
        sample_weight_val : array-like of shape (m,), default=None
            Their relative weights. ``class_weight`` applies to these rows too.

        Returns
        -------
        ERM
            This model, fitted.

        Raises
        ------
        InputError
            If an argument or the data cannot be used; the message says what to do.
        DivergenceError
            If the objective is not finite.

        Warns
        -----
        FitWarning
            If the classes are separated, or an exact solver stops short of the optimum.
        DataWarning
            If ``X_val`` decides on fewer than 20 rows, or on one class.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.ERM().fit([[0], [0], [1]], [0, 4, 5], sample_weight=[3, 1, 1]).coef_.round(6)
        array([4.])
        """
        dependence = Dependence.declared(independent)
        held_out = (X_val, y_val, sample_weight_val)
        fit = Fit(self, X, y, sample_weight, groups, time, dependence, *held_out)
        [error] = fit_together([fit])
        if error is not None:
            raise error
        return self

    def path(self, X: Any, y: Any, sample_weight: Any = None) -> Path:
        """Fit exactly at every strength that ``"cv"`` would try. The model stays as it is.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, t)
            Their targets or class labels.
        sample_weight : array-like of shape (n,), default=None
            The rows' relative weights, as in ``ERM.fit``.

        Returns
        -------
        Path
            A certified fit to all rows at each strength, without validation.

        Examples
        --------
        >>> import predlearn as pr
        >>> model = pr.ERM(penalty={"ridge": {"grid": [1, 3]}})
        >>> path = model.path([[-1], [1]], [-4, 4])
        >>> path.strengths["ridge"], path.coef.round(6).tolist()
        (array([3., 1.]), [[1.0], [2.0]])
        """
        return fit_path(Fit(self, X, y, sample_weight, dependence=Dependence()))

    def transform_features(self, X: Any) -> Tensor:
        """Encode rows as ``module_`` takes them, with text coded and gaps filled.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        Tensor of shape (n, features)
            A new tensor on the CPU. It is not standardized: ``module_`` does that.

        Examples
        --------
        >>> import predlearn as pr
        >>> model = pr.OLS().fit([[1], [2], [3]], [3, 5, 7])
        >>> model.transform_features([[float("nan")], [5]]).tolist()
        [[2.0], [5.0]]
        """
        x = self._encoded(X)
        if isinstance(x, Tensor):
            return x.clone(memory_format=torch.contiguous_format)
        return dense_rows(x, self.fitted_state().encoder.features(), "transform_features")

    def predict(self, X: Any) -> np.ndarray:
        """Predict a number or a class label for each row.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,), or with a column for each target or quantile
            A classifier's labels, or the loss's ``inverse_link`` of a regressor's scores.

        Examples
        --------
        >>> import predlearn as pr
        >>> pr.ERM().fit([[1], [2], [3]], [3, 5, 7]).predict([[5]]).round(6)
        array([11.])
        """
        return self.fitted_state().predictions(self._scores(X))

    @available_if(_has_scores)
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of a classifier, or of a regressor whose loss has a link.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n,) or (n, outputs)
            The score before ``inverse_link``, any offset included; of two classes, the last one's;
            of more, each one's.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> pr.ERM(loss="logistic").fit(X, y).decision_function([[0], [1]]).round(3)
        array([-0.693,  0.693])
        """
        loss, score = self.fitted_state().loss, self._scores(X)
        return (loss.class_scores(score) if isinstance(loss, losses.ClassLoss) else score).numpy()

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of the class probabilities, where the loss defines them.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, classes)
            In the order of ``classes_``. Of several labels, a column for each one's positive class.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> pr.ERM(loss="logistic").fit(X, y).predict_log_proba([[1]]).round(3)
        array([[-1.099, -0.405]])
        """
        return self.fitted_state().probabilities(self._scores(X), log=True)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The class probabilities, where the loss defines them, as logistic and probit do.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, classes)
            In the order of ``classes_``. Of several labels, a column for each one's positive class.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
        >>> pr.ERM(loss="logistic").fit(X, y).predict_proba([[1]]).round(3)
        array([[0.333, 0.667]])
        """
        return self.fitted_state().probabilities(self._scores(X))

    def risk(self, X: Any, y: Any, loss: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean loss on these rows, without penalties.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, t)
            Their targets or class labels.
        loss : str, mapping or nn.Module, default=None
            The loss to evaluate, such as ``zero_one``. By default it is the model's own.
        sample_weight : array-like of shape (n,), default=None
            The rows' relative weights, as in ``ERM.fit``.

        Returns
        -------
        float
            ``sum(w * loss(f(x), y)) / sum(w)``.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> model = pr.OLS().fit(X, y)
        >>> round(model.risk(X, y), 6), round(model.risk(X, y, loss="absolute"), 6)
        (0.72, 0.8)
        """
        fitted, rows = self.fitted_state(), Rows.of(X, y, sample_weight)
        target = fitted.targets(rows)
        return fitted.risk(self._scores(rows.table), target, rows.weight, loss)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or a regressor's R².

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            The rows.
        y : array-like of shape (n,) or (n, t)
            Their targets or class labels.
        sample_weight : array-like of shape (n,), default=None
            The rows' relative weights, as in ``ERM.fit``.

        Returns
        -------
        float
            At most 1; higher is better. Of several targets or labels, it is their mean.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
        >>> round(pr.OLS().fit(X, y).score(X, y), 6)
        0.64
        """
        if self.fitted_state().classes is not None:
            return 1 - self.risk(X, y, "zero_one", sample_weight)
        rows = Rows.of(X, y, sample_weight)
        target = self.fitted_state().targets(rows)
        prediction = self.loss_.inverse_link(self._scores(rows.table)).detach()
        if prediction.shape != target.shape:
            raise InputError(f"R² needs one prediction a target. For {self.loss_}, use risk.")
        variance = rows.weight @ (target - rows.weight @ target).square()
        error = rows.weight @ (target - prediction).square()
        return float(torch.where(variance > 0, 1 - error / variance, error == 0).mean())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its preprocessing to one safetensors file, for ``load``.

        The file holds no code and no training table, but it does hold the covariances that
        ``summary`` needs.

        Parameters
        ----------
        path : str or path-like
            The file. It is written whole or not at all.

        Examples
        --------
        >>> import predlearn as pr
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     pr.OLS().fit([[1], [2], [3]], [3, 5, 7]).save(f"{folder}/line.safetensors")
        ...     pr.load(f"{folder}/line.safetensors").coef_.round(6)
        array([2.])
        """
        kind = "OLS" if isinstance(self, OLS) else "ERM"
        storage.save(path, kind, self.get_params(deep=False), self.fitted_state())

    def _scores(self, X: Any) -> Tensor:
        return self.fitted_state().scores(as_table(X))

    def _loss(self) -> losses.Loss:
        return self._fitted.loss if hasattr(self, "_fitted") else _declared_loss(self.loss)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        classifies = isinstance(_declared_loss(self.loss), losses.ClassLoss)
        tags.estimator_type = "classifier" if classifies else "regressor"
        tags.classifier_tags = ClassifierTags() if classifies else None
        tags.regressor_tags = None if classifies else RegressorTags()
        tags.target_tags.multi_output = not classifies
        tags.target_tags.required = tags.input_tags.allow_nan = tags.input_tags.string = True
        # A bad argument is left for fit to report.
        with suppress(InputError):
            named = isinstance(self.hypothesis, str | dict)
            hypothesis = hypotheses.resolve(self.hypothesis) if named else self.hypothesis
            tags.input_tags.sparse = getattr(hypothesis, "takes_sparse", False) is True
        return tags


class OLS(ERM):
    """Least squares in closed form, with an optional ridge.

    It is the ``ERM`` that minimizes ``mean((y - intercept - X @ coef)²) + ridge * sum(w²)``, where
    ``w`` are the standardized coefficients, and it has every method and attribute of one. With
    more features than rows and no ridge, it gives the solution of least norm in ``w``.

    Parameters
    ----------
    ridge : float or "cv", default=0
        The strength of the ridge; ``"cv"`` chooses it by cross-validation.
    intercept : bool, default=True
        Whether there is an intercept. It is never penalized.
    offset : str or int, default=None
        A column, or a term of ``basis`` such as ``"log(years)"``, that is added to the score. Its
        columns are not features, and ``predict`` reads them from its own rows.
    standardize : bool, default=True
        Whether the ridge acts on standardized coefficients or on raw ones.
    categorical : list or mapping, default=None
        Columns that are categorical, besides those of text. ``{column: [levels]}`` also asks
        for reference coding against the first level, even under a penalty or without an
        intercept.
    missing : {"impute", "drop"}, default="impute"
        ``impute`` fills numbers with their training mean and makes a gap in text a level.
        ``drop`` fits complete rows, which ``summary`` needs for p-values.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where the fit runs. ``auto`` takes a GPU if there is one and the problem is large enough.
        The fitted model is always on the CPU.
    random_state : int, RandomState, "auto" or None, default="auto"
        The seed of the folds and of a bootstrap, as in ``ERM``.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.OLS().fit([[1], [2], [3]], [3, 5, 7])
    >>> model.coef_.round(6), model.predict([[5]]).round(6)
    (array([2.]), array([11.]))
    """

    loss = "squared"
    solver = "least_squares"
    multiclass = "auto"
    class_weight = None

    def __init__(
        self,
        ridge: float | str = 0,
        *,
        intercept: bool = True,
        offset: str | int | None = None,
        standardize: bool = True,
        categorical: Any = None,
        missing: str = "impute",
        device: str = "auto",
        random_state: int | str | None = "auto",
    ) -> None:
        self.ridge = ridge
        self.intercept = intercept
        self.offset = offset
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
