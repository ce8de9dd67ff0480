"""``learning_curve``: the same models and test rows, with more and more training rows."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from predlearn.comparison import compare
from predlearn.curves import LearningCurve
from predlearn.errors import FitWarning, InputError, check_integer, check_keys
from predlearn.many import compare_quietly
from predlearn.studies.planning.config import NO_CURVE_EXPLAINED
from predlearn.studies.planning.contenders import enlist
from predlearn.studies.planning.sample import gather
from predlearn.studies.planning.splitting import make_splits
from predlearn.studies.planning.subsamples import subsamples
from predlearn.studies.running.collection import Collection

_ONE_SPLIT = (
    "A learning curve needs several splits, as one cannot show how much a score depends on the "
    "training rows that were drawn. Give folds, or test_fraction with repeats."
)


class _Repeated(list[Any]):
    """Given splits that tell ``compare`` of their repeats, as scikit-learn's splitters do."""

    n_repeats = 1


def learning_curve(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    sizes: Sequence[float] = (0.1, 0.2, 0.4, 0.7, 1.0),
    out: str | os.PathLike[str] | None = None,
    config: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> LearningCurve:
    """Compare models at several numbers of training rows, to see how much data each needs.

    The rows are split as by ``compare``. Each split keeps its test rows, and its training rows are
    cut to each size. Groups and copies stay whole, and every class is present in its share. With
    ``time``, the latest training rows are kept instead.

    Parameters
    ----------
    models : mapping
        As for ``compare``. Tuning is done anew at each size.
    X : data frame, array or tensor of shape (n, d)
        The features.
    y : array-like of shape (n,) or (n, t)
        The target, or several.
    sample_weight, groups, time : array-like of shape (n,), default=None
        As for ``compare``.
    sizes : sequence of numbers, default=(0.1, 0.2, 0.4, 0.7, 1.0)
        Numbers of training rows; or, up to 1, shares of each split's training rows.
    out : str or path, default=None
        A folder for the tables, the report and each size's run folder. Running there again fits
        only what is new.
    config : mapping, default=None
        What the folder's ``config.yaml`` should say.
    **arguments
        Further arguments of ``compare``, such as ``repeats``. There must be several splits.

    Returns
    -------
    LearningCurve
        The scores with their intervals, a plot, and the crossovers.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Friedman().sample(250)
    >>> curve = pr.learning_curve({"ols": pr.OLS()}, X, y, sizes=[50, 1.0])
    >>> list(curve.studies)
    [50, 200]
    """
    check_keys("argument", arguments, inspect.signature(compare).parameters)
    if arguments.get("explain") is not None:
        raise InputError(NO_CURVE_EXPLAINED)
    if arguments.pop("test", None) is not None:
        raise InputError(_ONE_SPLIT)
    data, seed = (X, y, sample_weight, groups, time), arguments.get("seed", 0)
    seed, repeats = check_integer("seed", seed, 0), arguments.pop("repeats", 1)
    classify = enlist(models, seed, sample_weight is not None)[1]
    sample = gather(data, None, classify, arguments.get("independent", False))
    folds, fraction = arguments.pop("folds", None), arguments.pop("test_fraction", None)
    splits = make_splits(sample, folds, check_integer("repeats", repeats), fraction, seed)
    if len(splits.pairs) < 2:
        raise InputError(_ONE_SPLIT)
    cuts = subsamples(sample, splits.pairs, sizes, seed)
    available, studies = [len(train) for train, _ in splits.pairs], {}
    folder = None if out is None else Collection.at(out, "curve")
    with nullcontext() if folder is None else folder.claimed(config):
        for rows, pairs in cuts.items():
            given = _Repeated((sample.row[train], sample.row[test]) for train, test in pairs)
            given.n_repeats = len(pairs) // splits.folds
            place = None if folder is None else folder.member(str(rows))
            own = {"refit": False, **arguments, "folds": given, "out": place}
            studies[rows] = compare_quietly(models, *data, **own)
            if folder is not None:
                shown = dict.fromkeys(map(str, studies))
                folder.list_members(shown, available=available, split=splits.method)
        curve = LearningCurve(studies, available, splits.method)
        if folder is not None:
            curve._write(folder.path, {"scores": curve.scores, "curve": curve.table})
    if len(failed := curve.failures):
        first = failed.iloc[0]
        message = f"{len(failed)} fit(s) failed; of {first.model!r} on {first.rows:,} rows"
        warnings.warn(f"{message}: {first.error}", FitWarning, stacklevel=2)
    return curve
