"""``explain``: one model against the linear one, and the terms that close the gap."""

import inspect
from typing import Any

from predlearn import hypotheses
from predlearn.comparison import checked_inputs, compare
from predlearn.errors import InputError, check_integer, check_keys
from predlearn.explanation import Explanation
from predlearn.process import heard
from predlearn.studies.gap.request import linear_for
from predlearn.studies.planning.contenders import enlist

_KEYS = [key for key in inspect.signature(compare).parameters if key not in ("models", "explain")]


def explain(
    model: Any, X: Any, y: Any, against: Any = None, terms: int = 5, **arguments: Any
) -> Explanation:
    """Find the few curves and surfaces that bring a linear model close to ``model``.

    The two are compared as by ``compare``. If ``model`` wins, each split chooses terms from its
    training rows and the predictions of ``model`` for them, fits the linear model plus those terms
    exactly, and scores it on its test rows. After k terms, the share of the gap that is closed is

        (risk(against) - risk(k terms)) / (risk(against) - risk(model))

    in the deciding metric, which for rmse is taken without its root.

    Parameters
    ----------
    model : estimator or mapping
        Any scikit-learn estimator, or a mapping of ``ERM``'s arguments, for numbers, counts or
        classes.
    X : data frame or array of shape (n, d)
        The features, as a dense table.
    y : array-like of shape (n,)
        Numbers or class labels.
    against : estimator or mapping, default=None
        The simpler model. By default it is linear, with a tuned ridge, and has the loss, offset
        and categorical columns of ``model``. Where those give no exact fit, or ``model`` is not
        predlearn's, its loss is logistic, the deviance that is the ``metric``, or squared.
    terms : int, default=5
        The most terms to add. Fewer are chosen if a further one adds nothing.
    **arguments
        Further arguments of ``compare``, such as ``sample_weight``, ``groups``, ``time``,
        ``folds``, ``metric``, ``seed``, ``out`` and ``jobs``.

    Returns
    -------
    Explanation
        The ``table`` of terms and shares, the explaining ``model``, and the ``study``. The table
        is empty if ``model`` does not beat ``against``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> why = pr.explain(pr.ERM("spline"), X, y, terms=1, test_fraction=0.3)
    >>> why.summary.split(" closes ")[0], why.model.predict(X).shape
    ('A curve in age', (1030,))
    """
    check_keys("argument", arguments, _KEYS)
    seed = check_integer("seed", arguments.get("seed", 0), least=0)
    rows = X, y, *map(arguments.get, ("sample_weight", "groups", "time"))
    name = _name(model, seed)
    if against is None:
        # Warnings, and the examination of the rows, are left to the study itself.
        with heard():
            given = rows, arguments.get("test"), arguments.get("metric"), seed
            (contender, _), sample, scoring = checked_inputs({name: model}, *given, True)
            against = linear_for(contender, sample, scoring, seed)
        against.set_params(penalty={"ridge": "cv"})
    if (other := _name(against, seed)).casefold() == name.casefold():
        name, other = "model", "against"
    request = {"model": name, "against": other, "terms": terms}
    study = compare({other: against, name: model}, X, y, explain=request, **arguments)
    assert study.explanation is not None
    return study.explanation


def _name(model: Any, seed: int) -> str:
    """The name of its hypothesis, or else of its class."""
    contender, *others = enlist({"model": model}, seed, weighted=False)[0][:-1]
    if contender.name != "model" or others:
        raise InputError("A sweep makes several models. Name one in compare(..., explain=...).")
    first = contender.candidates[0]
    if not contender.ours:
        return type(first).__name__
    return str(next(iter(hypotheses.FAMILY.describe(first.settings().hypothesis) or ["model"])))
