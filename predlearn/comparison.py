"""``compare``: from models and data to a finished study."""

import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from predlearn import fingerprint, limits
from predlearn.data.labels import spelling
from predlearn.errors import FitWarning, InputError, check_integer
from predlearn.process import filters_kept, interruptible
from predlearn.reporting.spreadsheet import csv
from predlearn.studies.gap import findings
from predlearn.studies.gap.closing import explained
from predlearn.studies.gap.request import checked_request
from predlearn.studies.planning.baseline import fair_baseline
from predlearn.studies.planning.config import check_slurm
from predlearn.studies.planning.contenders import Contender, enlist
from predlearn.studies.planning.effort import Planned, planned
from predlearn.studies.planning.leaks import check_columns
from predlearn.studies.planning.sample import Sample, gather
from predlearn.studies.planning.scoring import Scoring, choose_scoring, class_metric
from predlearn.studies.planning.simulated import known_truth
from predlearn.studies.planning.splitting import Splits, evidence_units, make_splits
from predlearn.studies.planning.suitability import check_models, check_range
from predlearn.studies.records import ALL_ROWS, Plan
from predlearn.studies.running.execution import run_pending
from predlearn.studies.running.fitting import Setup
from predlearn.studies.running.folder import RunFolder
from predlearn.studies.running.keeping import resumed
from predlearn.studies.running.nesting import on_paths
from predlearn.study import Study


def compare(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    folds: Any = None,
    repeats: int = 1,
    test_fraction: float | None = None,
    test: tuple | None = None,
    inner_folds: int = 5,
    trials: int | None = None,
    seeds: int = 1,
    independent: bool = False,
    metric: Any = None,
    explain: Mapping[str, Any] | None = None,
    simulator: Any = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    refit: bool | None = None,
    jobs: int = 1,
    slurm: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    config: Mapping[str, Any] | None = None,
) -> Study:
    """Fit and score several models on the same splits, and test the differences between them.

    A trivial ``baseline`` always joins: it predicts the mean, the shares of the classes, or the
    best constant under a loss that is the metric, and it uses the models' offset. Without
    ``groups`` or ``time``, splits keep copies of a row together, and cut rows whose neighbours are
    alike in unbroken blocks.

    Parameters
    ----------
    models : mapping
        By name, any scikit-learn estimator, or a mapping of ``ERM``'s arguments. Any argument may
        be ``tune([...])`` or ``sweep([...])``. All must be classifiers, or all regressors.
    X : data frame, array or tensor of shape (n, d)
        The features; or images (n, c, h, w), or n texts for a scikit-learn pipeline.
    y : array-like of shape (n,) or (n, t)
        Numbers or class labels; several columns are several targets, or several yes/no labels.
        Rows that lack a target are left out.
    sample_weight : array-like of shape (n,), default=None
        Weights, which count in fitting and in scoring. Rows with a weight of 0 are left out.
    groups : array-like of shape (n,), default=None
        No group is divided between training and test rows. This holds for the inner folds and a
        network's validation rows too.
    time : array-like of shape (n,), default=None
        Numbers, dates or ISO 8601 text. In all those splits, the training rows come first.
    folds : int, splitter or list of (train, test), default=None
        The number of shuffled folds, stratified for classes; or a scikit-learn splitter, or pairs
        of row positions. None means 5, unless ``test_fraction`` or ``test`` is given.
    repeats : int, default=1
        How often the rows are split anew. It must be 1 with ``time``, ``test`` or given folds.
    test_fraction : float, default=None
        In place of folds, the share of rows to hold out, once for each repeat.
    test : tuple, default=None
        In place of folds, a separate test set: ``(X, y)``, or
        ``(X, y, sample_weight, groups, time)`` with None for what is not used.
    inner_folds : int, default=5
        The folds of each split's training rows on which ``tune`` chooses. The search of a
        trained model uses only one of them, as a holdout.
    trials : int, default=None
        How many candidates Optuna's seeded sampler tries in each split, for a model with a range
        to ``tune`` or with a larger grid. By default a range gets 20, and a grid is tried in full.
    seeds : int, default=1
        How often each model with randomness is fitted on each split. Its scores are averaged
        within the split, and ``table`` gains their standard deviation, ``seed_sd``.
    independent : bool, default=False
        Whether to shuffle plainly, whatever the rows look like.
    metric : str, mapping, Loss, scorer or function, default=None
        What ranks, tunes and tests the models. For regression ``"rmse"``, ``"mae"``, ``"r2"``, a
        built-in loss, or ``"poisson_deviance"``, ``"gamma_deviance"`` or ``"tweedie_deviance"``.
        The default is rmse, unless all models share a deviance, a quantile loss, ``gaussian`` or a
        loss of your own with several outputs. Of several targets it is ``"scaled_rmse"`` or the
        like, which takes each in units of its standard deviation. For classes ``"error"``,
        ``"log_loss"``, ``"brier"``, ``"balanced_error"``, ``"auroc"`` or ``"average_precision"``;
        the default is log_loss, or error if a model gives no probabilities. It may also be a loss
        of your own, a scikit-learn scorer or its name, or a function of ``(y, prediction)``.
    explain : mapping, default=None
        ``{"model": name, "against": name, "terms": 5}`` asks for ``Study.explanation``: the terms
        that close the gap between these two models, as ``predlearn.explain`` finds them.
        ``against`` may be left out if the study has one linear model.
    simulator : str, mapping or Simulator, default=None
        The built-in simulator that drew the rows. The scores then include ``excess_risk``.
    seed : int, default=0
        Fixes the splits, and any ``random_state`` that is not set to a number.
    out : str or path, default=None
        A run folder for every fit, the tables, the report and the models. The same call resumes
        there. Without it, nothing is written.
    refit : bool, default=None
        Whether to fit each model to all rows too, for ``Study.models``; by default only with
        ``out``. With a single split, the models that were tested are kept instead.
    jobs : int, default=1
        The number of worker processes, which take the GPUs in turn; or of cluster jobs.
    slurm : mapping, default=None
        Runs the fits on a SLURM cluster, which needs ``out``. ``minutes`` is required; the other
        keys are ``cpus``, ``gpus``, ``memory_gb``, ``partition``, ``account``, ``qos``,
        ``constraint`` and ``executor``.
    progress : bool, default=None
        Whether to show the progress; by default only in a terminal or a notebook.
    config : mapping, default=None
        What the run folder's ``config.yaml`` should say; by default a description of this call.

    Returns
    -------
    Study
        The scores, the tests and the verdict. A fit that fails gives a ``FitWarning``, and the
        others go on.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> study = pr.compare({"ols": pr.OLS(), "spline": pr.ERM("spline")}, X, y)
    >>> study.best, study.test("spline", "ols").p < 0.05
    ('spline', True)
    """
    seed, repeats = check_integer("seed", seed, least=0), check_integer("repeats", repeats)
    inner_folds, jobs = check_integer("inner_folds", inner_folds, 2), check_integer("jobs", jobs)
    trials = None if trials is None else check_integer("trials", trials)
    seeds = check_integer("seeds", seeds)
    for name, count in (("trials", trials or 0), ("seeds", seeds)):
        limits.check("MAX_GRID", count, f"{name} is {count:,}")
    folder = None if out is None else RunFolder(Path(out).expanduser().absolute())
    if slurm is not None:
        if folder is None:
            raise InputError("Cluster jobs hand back their fits in the run folder: give out=.")
        slurm = check_slurm(slurm)
    with filters_kept(), interruptible(), ExitStack() as stack:
        rows = X, y, sample_weight, groups, time
        (*contenders, baseline), sample, scoring = checked_inputs(
            models, rows, test, metric, seed, independent
        )
        deciding, classify = scoring.deciding, sample.classes is not None

        request = None
        if explain is not None:
            request = checked_request(explain, contenders, sample, scoring, seed)

        # A baseline that is fair by the deciding metric.
        candidates = [model for contender in contenders for model in contender.candidates]
        if (fair := fair_baseline(candidates, scoring.aim(contenders))) is not None:
            baseline = replace(baseline, template=fair, candidates=[fair])

        # The work that each model gets.
        budgeted = (planned(each, trials, seeds, len(sample.X)) for each in contenders)
        entrants = [on_paths(each, deciding, inner_folds) for each in budgeted]
        entrants.append(Planned(**vars(baseline)))

        # The splits.
        splits = make_splits(sample, folds, repeats, test_fraction, seed)
        scoring.check_splits(len(splits.pairs))
        ours = [contender.candidates[0] for contender in entrants if contender.ours]
        target, copies = sample.target[: len(sample.X)], sample.dependence.copies
        notes = check_columns(sample.X, target, copies, classify, ours)

        # What to fit. With one split, the model that was tested is the one to keep.
        wanted = folder is not None if refit is None else refit
        kept = 0 if len(splits.pairs) == 1 else ALL_ROWS if wanted else None
        setup = Setup(
            entrants, sample, splits.pairs, scoring, seed, inner_folds, kept, trials=trials,
            seeds=seeds, folds=splits.folds,
        )  # fmt: skip
        plan = _plan(setup, splits, y, simulator, notes)
        plan = replace(plan, baseline_rule=None if fair is None else fair.rule())

        # The fits that an earlier run has not made.
        if folder is not None:
            setup = stack.enter_context(resumed(folder, setup, plan, config))
            plan = replace(plan, retired=setup.retired)
        records = run_pending(setup, folder, jobs, slurm, progress)

        # The results. The setup lets a resumed study fit a model that has no file.
        study = Study(plan, records, folder, None if folder is None else setup)
        if request is not None:
            local_jobs = jobs if slurm is None else 1
            study._findings = explained(request, study, setup, local_jobs, progress)
        elif folder is not None:
            findings.discard(folder)
        if folder is not None:
            _write_files(study, folder)
    if (why := study.explanation) is not None and why._findings.error is not None:
        warnings.warn(why.summary, FitWarning, stacklevel=2)
    if failed := [record for record in study.records.values() if record.error]:
        message = f"{len(failed)} fit(s) failed; of {failed[0].model!r}: {failed[0].error}"
        warnings.warn(message, FitWarning, stacklevel=2)
    return study


def checked_inputs(
    models: Mapping[str, Any], rows: tuple, test: Any, metric: Any, seed: int, independent: bool
) -> tuple[list[Contender], Sample, Scoring]:
    """The models with the baseline last, the rows and the metric, if they suit each other.

    ``rows`` is ``(X, y, sample_weight, groups, time)``.
    """
    (*contenders, baseline), classify = enlist(models, seed, rows[2] is not None)
    metric = class_metric(metric, contenders) if classify else metric
    sample = gather(rows, test, classify, independent)
    given = [rows[1]] if test is None else [rows[1], test[1]]
    check_models(contenders, sample, given)
    scoring = choose_scoring(metric, contenders, sample)
    check_range(f"The metric {scoring.deciding.name}", scoring.deciding.support, sample, given)
    return [*contenders, baseline], sample, scoring


def _plan(setup: Setup, splits: Splits, y: Any, simulator: Any, notes: list[str]) -> Plan:
    """What judging needs to know of the models, rows and splits, as values that can be stored."""
    sample, scoring = setup.sample, setup.scoring
    unit, unit_name = evidence_units(sample, splits.pairs)
    return Plan(
        models=[contender.name for contender in setup.contenders],
        metric=fingerprint.describe(scoring.metric),
        target_name=", ".join(sample.target_names or [str(getattr(y, "name", None) or "y")]),
        target_names=sample.target_names,
        output_names=scoring.output_names,
        classes=None if sample.classes is None else _label(sample.classes),
        method=splits.method,
        unit_name=unit_name,
        folds=splits.folds,
        train_sizes=[len(train) for train, _ in splits.pairs],
        tests=[test for _, test in splits.pairs],
        row=sample.row,
        unit=unit,
        notes=notes,
        seeds=setup.seeds,
        **vars(sample.truth()) | known_truth(simulator, sample, not scoring.output_names),
    )


def _label(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return list(map(_label, value))
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (bool, int, float) else spelling(value)


def _write_files(study: Study, folder: RunFolder) -> None:
    """Write the run folder's tables and report anew from its fits."""
    for name in ("scores", "fits", "differences"):
        folder.write(f"{name}.csv", csv(getattr(study, name)))
    # All predictions at once could outweigh the data.
    heads = list(study._predictions_by_fit(slice(0)))
    header = pd.concat(heads) if heads else pd.DataFrame()
    folder.write("predictions.csv", csv(header, study._predictions_by_fit()))
    if study.explanation is not None:
        folder.write(findings.TABLE, csv(study.explanation.table))
    folder.write("table.md", study.to_markdown().encode(errors="replace"))
    folder.write("table.tex", study.to_latex().encode(errors="replace"))
    # matplotlib is slow to import, and a study without a folder does without it.
    from predlearn.reporting import report

    report.write(study, folder.path, study._findings)
