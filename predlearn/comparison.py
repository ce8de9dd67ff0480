"""``compare``: from models and data to a finished study."""

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from predlearn import fingerprint, losses
from predlearn.data.labels import spelling
from predlearn.errors import FitWarning, InputError, check_flag, check_integer
from predlearn.process import filters_kept, interruptible
from predlearn.studies.judging.excess import known_truth
from predlearn.studies.metrics import deciding_metric
from predlearn.studies.planning.config import check_slurm, dump_config
from predlearn.studies.planning.contenders import Contender, enlist
from predlearn.studies.planning.leaks import check_columns
from predlearn.studies.planning.sample import gather
from predlearn.studies.planning.splitting import evidence_units, make_splits
from predlearn.studies.records import ALL_ROWS, Plan, Record
from predlearn.studies.running import execution, identity
from predlearn.studies.running.fitting import Setup
from predlearn.studies.running.folder import RunFolder
from predlearn.studies.running.keeping import Origin, resume
from predlearn.studies.running.nesting import on_paths
from predlearn.studies.running.progress import tracked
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
    independent: bool = False,
    metric: Any = None,
    simulator: Any = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    refit: bool | None = None,
    jobs: int = 1,
    slurm: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    config: Mapping[str, Any] | None = None,
) -> Study:
    """Fit and score ``models`` on the same splits of ``X`` (n, ...) and ``y`` (n,).

    A model is any scikit-learn estimator, or a mapping of ``ERM``'s arguments; any argument may
    be ``tune([...])`` or ``sweep([...])``. Rows are split by ``folds`` (5 by default; or a
    splitter, or pairs of row positions), by ``test_fraction``, or by a separate ``test=(X, y)``.
    Splits keep ``groups`` whole and ``time`` in order. Without those, they keep copies of a row
    together, and cut rows whose neighbours are alike in unbroken blocks; ``independent=True``
    asks for plain shuffling.
    With ``out``, every fit is kept in that folder, the same call resumes, and the models are
    ``refit`` on all rows and saved. ``config`` is what that folder's ``config.yaml`` should say.
    With the ``simulator`` that drew the rows, the scores include the excess risk.

    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> study = pr.compare({"ols": pr.OLS(), "spline": pr.ERM("spline")}, X, y)
    >>> study.best, study.test("spline", "ols").p < 0.05
    ('spline', True)
    """
    seed, repeats = check_integer("seed", seed, least=0), check_integer("repeats", repeats)
    inner_folds, jobs = check_integer("inner_folds", inner_folds, 2), check_integer("jobs", jobs)
    folder = None if out is None else RunFolder(Path(out).expanduser().absolute())
    if slurm is not None:
        if folder is None:
            raise InputError("Cluster jobs hand back their fits in the run folder: give out=.")
        slurm = check_slurm(slurm)
    with filters_kept(), interruptible(), ExitStack() as stack:
        contenders, classify = enlist(models, seed, sample_weight is not None)
        metric = _metric_spec(metric, contenders, classify)
        deciding = deciding_metric(classify, metric)
        contenders = [on_paths(contender, deciding, inner_folds) for contender in contenders]
        independent = check_flag("independent", independent)
        sample, given = gather((X, y, sample_weight, groups, time), test, classify, independent)
        splits, per_repeat, method = make_splits(
            sample, given, folds, repeats, test_fraction, test, seed
        )
        ours = [contender.candidates[0] for contender in contenders if contender.ours]
        target, copies = sample.target[: len(sample.X)], sample.dependence.copies
        notes = check_columns(sample.X, target, copies, classify, ours)
        tests = [test_rows for _, test_rows in splits]
        unit, unit_name = evidence_units(sample, splits, independent)
        plan = Plan(
            models=[contender.name for contender in contenders],
            metric=fingerprint.describe(metric),
            target_name=str(getattr(y, "name", None) or "y"),
            classes=None if sample.classes is None else list(map(_label, sample.classes)),
            method=method,
            unit_name=unit_name,
            folds=per_repeat,
            train_sizes=[len(train) for train, _ in splits],
            tests=tests,
            row=sample.row,
            unit=unit,
            notes=notes,
            **vars(sample.truth()) | known_truth(simulator, sample),
        )
        # With one split, the model that was tested is the one to keep.
        kept = 0 if len(splits) == 1 else ALL_ROWS if refit or (refit is None and folder) else None
        setup = Setup(sample, splits, metric, seed, inner_folds, kept)
        if folder is not None:
            described = _identity(setup, plan, contenders)
            stack.enter_context(folder.claimed(described, plan))
            folder.write("config.yaml", dump_config(config or described["config"]))
            setup = resume(setup, contenders, folder)
        records = _run(setup, contenders, folder, jobs, slurm, progress)
        origin = None if folder is None else Origin(setup, contenders)
        study = Study(plan, records, folder, origin)
        if folder is not None:
            study.write_files()
    if failed := [record for record in study.records.values() if record.error]:
        message = f"{len(failed)} fit(s) failed; of {failed[0].model!r}: {failed[0].error}"
        warnings.warn(message, FitWarning, stacklevel=2)
    return study


def _run(
    setup: Setup,
    contenders: list[Contender],
    folder: RunFolder | None,
    jobs: int,
    slurm: Any,
    progress: bool | None,
) -> list[Record]:
    records = [] if folder is None else folder.records()
    batches = execution.pending_batches(setup, contenders, records)
    if slurm is None or folder is None:
        arrivals = execution.run_locally(setup, batches, folder, jobs)
    else:
        arrivals = execution.run_on_cluster(setup, batches, folder, jobs, slurm)
    left = Counter(batch.contender.name for batch in batches for _ in batch.splits)
    # Closing stops the workers, which must not outlive this run's hold on the folder.
    with closing(arrivals):
        records += tracked(arrivals, left, jobs, progress)
    real = [record for record in records if record.model != contenders[-1].name]
    if all(record.mistake for record in real):
        if folder is not None:
            folder.discard()
        first = min(real, key=lambda record: record.split)
        raise InputError(f"Model {first.model!r}: {first.error}")
    return records


def _metric_spec(metric: Any, contenders: list[Contender], classify: bool) -> Any:
    without = [contender.name for contender in contenders if not contender.has_probabilities]
    if metric is None and classify:
        return "error" if without else "log_loss"
    if metric is None:
        return _shared_quantile(contenders[:-1]) or "rmse"
    metric = losses.FAMILY.describe(metric) or metric
    deciding = deciding_metric(classify, metric)
    if deciding.needs_probabilities and without:
        raise InputError(
            f"{deciding.name} needs probabilities, and the model {without[0]!r} gives none. "
            "Compare on 'error' or 'auroc'."
        )
    return metric


def _shared_quantile(contenders: list[Contender]) -> Any:
    """The loss of models that all aim at one quantile, which rmse would punish for hitting it."""
    if not all(contender.ours for contender in contenders):
        return None
    first, *rest = (
        losses.FAMILY.describe(model.settings().loss) or {}
        for contender in contenders
        for model in contender.candidates
    )
    return first if "quantile" in first and all(other == first for other in rest) else None


def _label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (bool, int, float) else spelling(value)


def _identity(setup: Setup, plan: Plan, contenders: list[Contender]) -> dict[str, Any]:
    models = {
        contender.name: fingerprint.describe(identity.settings_of(contender.template))
        for contender in contenders[:-1]
    }
    split = {"method": plan.method, "inner_folds": setup.inner_folds}
    source = {} if plan.simulator is None else {"simulator": plan.simulator}
    return {
        "config": {"split": split, "seed": setup.seed, "metric": plan.metric, "models": models},
        "data": {"rows": len(setup.sample), "sha256": identity.hash_sample(setup.sample), **source},
        "splits": fingerprint.hash_arrays(side for split in setup.splits for side in split),
    }
