"""A study's results: the scores of its models, and the tests between them."""

import itertools
import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from predlearn.errors import InputError, check_choice, check_keys, check_number
from predlearn.studies.judging import notices, pooling, significance
from predlearn.studies.judging.excess import Excess
from predlearn.studies.judging.significance import Estimate
from predlearn.studies.metrics import Metric, Output
from predlearn.studies.records import ALL_ROWS, Plan, Record
from predlearn.studies.running.folder import RunFolder


@dataclass(frozen=True)
class Difference:
    """The test of two models of a study, as ``Study.test`` returns it. NaN means undefined.

    Attributes
    ----------
    first, second : str
        The models.
    metric : str
        The metric on which they are compared.
    difference : float
        ``metric(first) - metric(second)``.
    ci_low, ci_high : float
        The confidence interval of the difference. It concerns this pair alone.
    p : float
        The two-sided p-value of this pair alone.
    p_holm : float
        The p-value after Holm's correction for all pairs of the study. The verdict follows it.

    Examples
    --------
    >>> import predlearn as pr
    >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
    >>> test = study.test("ols", "baseline")
    >>> test.metric, test.ci_low < test.difference < test.ci_high, test.p <= test.p_holm
    ('rmse', True, True)
    """

    first: str
    second: str
    metric: str
    difference: float
    ci_low: float
    ci_high: float
    p: float
    p_holm: float


class Results:
    """What the fits of a study show. ``Study`` adds the tables, the verdict and the report."""

    def __init__(self, plan: Plan, records: list[Record], folder: RunFolder | None = None) -> None:
        self.plan, self.folder = plan, folder
        self.metrics = plan.metrics()
        #: The name of the metric that decides.
        self.metric = next(iter(self.metrics))
        self.baseline = plan.models[-1]
        places = list(itertools.product(plan.models, [*range(len(plan.tests)), ALL_ROWS]))
        missing = [Record(m, s, "The run is unfinished.") for m, s in places if s != ALL_ROWS]
        found: dict[tuple[str, int], dict[int, Record]] = {}
        for record in [*missing, *records]:
            found.setdefault((record.model, record.split), {})[record.seed] = record
        #: By model and split, the record of each seed.
        self._seeds = {p: [found[p][k] for k in sorted(found[p])] for p in places if p in found}
        if stored := {name for record in records for name in record.scores}:
            # A run that is older than a metric keeps the tables that it had.
            self.metrics = {name: of for name, of in self.metrics.items() if name in stored}
        self.excess = None if plan.simulator is None else Excess(plan)
        if self.excess is not None:
            # Scored here, after the fits, so that no tuning can see the truth.
            deciding, excess = self.metrics[self.metric], self.excess.metric()
            self.metrics = {deciding.name: deciding, excess.name: excess} | self.metrics
        self._fill_scores()
        self.records = {place: _averaged(seeds) for place, seeds in self._seeds.items()}
        #: By metric and pair of models: the estimate, and its p-value after Holm's correction.
        self._estimates: dict[str, dict[tuple[str, str], tuple[Estimate, float]]] = {}

    @property
    def bayes_risk(self) -> float | None:
        """The risk from which ``excess_risk`` is measured, if a simulator drew the rows."""
        return None if self.excess is None else self.excess.simulator.bayes_risk(self.excess.loss)

    def records_of(self, model: str) -> list[Record]:
        """What the study keeps of each of a model's fits.

        Parameters
        ----------
        model : str
            The name of a model of the study.

        Returns
        -------
        list of Record
            One for each split, with its test ``scores`` by metric, its ``train`` score, the
            solver's ``result``, the ``chosen`` values and ``tuning`` curves, and any ``error``.
            With several seeds, the scores are their means, and the rest is the first seed's.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> [record.result["status"] for record in study.records_of("ols")[:2]]
        ['optimal', 'optimal']
        """
        check_choice("model", model, self.plan.models)
        return [self.records[model, split] for split in range(len(self.plan.tests))]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each model and split: ``model``, ``repeat``, ``fold`` and the metrics."""
        return pd.DataFrame(
            self._place(record) | {name: record.scores.get(name, math.nan) for name in self.metrics}
            for model in self.plan.models
            for record in self.records_of(model)
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each model's mean scores, the best first. A model with a failed fit has none."""
        means = self.scores.groupby("model", sort=False)[list(self.metrics)].mean()
        records = [self.records_of(model) for model in means.index]
        for name, metric in self.metrics.items():
            if pooling.applies(self.plan, metric):
                means[name] = [pooling.score(self.plan, metric, own) for own in records]
        if self.plan.seeds > 1:
            means["seed_sd"] = [self._seed_sd(str(model)) for model in means.index]
        means.loc[[any(record.error for record in own) for own in records]] = math.nan
        means["seconds"] = [sum(record.seconds for record in own) for own in records]
        ascending = self.metrics[self.metric].sign > 0
        return means.sort_values(self.metric, ascending=ascending, kind="stable")

    @property
    def best(self) -> str:
        """The model with the best mean score, whether or not its lead is more than chance."""
        return str(self.table.index[0])

    def out_of_fold(self, model: str) -> tuple[np.ndarray, Output]:
        """A model's predictions for the test rows of the first repeat, as arrays.

        Parameters
        ----------
        model : str
            The name of a model of the study.

        Returns
        -------
        rows : ndarray of shape (m,)
            The tested rows, as positions among the rows that count. ``plan.row[rows]`` are their
            positions in the data.
        output : Output
            Their ``prediction`` (m,), for a classifier as positions in ``plan.classes``, and any
            ``probability`` or decision ``score`` (m, classes), or ``sd`` (m,). Several targets,
            labels, quantiles or outputs add a second axis.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> rows, output = study.out_of_fold("ols")
        >>> rows.shape, output.prediction.shape
        ((1030,), (1030,))
        """
        return self._out_of_fold(model, 0)

    def _out_of_fold(self, model: str, seed: int) -> tuple[np.ndarray, Output]:
        """A model without randomness has the same predictions under every ``seed``."""
        check_choice("model", model, self.plan.models)
        seeds = [self._seeds[model, split] for split in range(self.plan.folds)]
        done = {r.split: r.output for r in (own[seed % len(own)] for own in seeds) if r.output}
        if not done:
            raise InputError(f"The model {model!r} has no predictions, as its fits failed.")
        parts = {name: [getattr(o, name) for o in done.values()] for name in Output.__annotations__}
        whole = {n: np.concatenate(p) for n, p in parts.items() if all(a is not None for a in p)}
        return np.concatenate([self.plan.tests[split] for split in done]), Output(**whole)

    def test(
        self, first: str, second: str, metric: str | None = None, level: float = 0.95
    ) -> Difference:
        """Test whether two models differ by more than chance.

        With several splits this is Nadeau and Bengio's corrected t-test: the mean of J differences
        with sample variance ``s2`` has the variance ``(1 / J + test rows / training rows) * s2``.
        With one test set it is a paired test over the rows, groups or periods, with a jackknife
        standard error. Seeds are averaged first, and are no further evidence.

        Parameters
        ----------
        first, second : str
            The names of two models; the baseline is one too.
        metric : str, default=None
            One of the study's ``metrics``; by default the one that decides.
        level : float, default=0.95
            The confidence of the interval.

        Returns
        -------
        Difference
            ``first`` minus ``second``. It is NaN if a fit of either failed, or a score is infinite.

        Examples
        --------
        >>> import predlearn as pr
        >>> study = pr.compare({"ols": pr.OLS()}, *pr.datasets.concrete())
        >>> test = study.test("ols", "baseline", metric="mae", level=0.9)
        >>> test.difference < 0
        True
        """
        name = check_choice("metric", metric or self.metric, self.metrics)
        check_keys("model", [first, second], self.plan.models)
        if first == second:
            raise InputError(f"A test needs two models, not {first!r} twice.")
        if name not in self._estimates:
            pairs = list(itertools.combinations(self.plan.models, 2))
            found = [self._estimate(*pair, self.metrics[name]) for pair in pairs]
            adjusted = significance.holm([estimate.p() for estimate in found]).tolist()
            self._estimates[name] = dict(zip(pairs, zip(found, adjusted, strict=True), strict=True))
        estimates = self._estimates[name]
        pair, sign = ((first, second), 1) if (first, second) in estimates else ((second, first), -1)
        own, p_holm = estimates[pair]
        own = Estimate(sign * own.difference + 0.0, own.se, own.df)
        interval = own.interval(check_number("level", level, below=1.0))
        return Difference(first, second, name, own.difference, *interval, own.p(), p_holm)

    @cached_property
    def against_best(self) -> list[Difference]:
        """Each other model minus the best, in the order of the table."""
        return [self.test(str(other), self.best) for other in self.table.index[1:]]

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The test of every pair, the better model first."""
        pairs = itertools.combinations(self.table.index, 2)
        return pd.DataFrame(asdict(self.test(*pair)) for pair in pairs)

    @cached_property
    def warnings(self) -> list[str]:
        """Failed fits, undefined scores, and whatever a fit had to report."""
        lines = list(self.plan.notes)
        lines += notices.unseen_levels(n for record in self.records.values() for n in record.notes)
        for model in self.plan.models:
            own = [record for record in self.records.values() if record.model == model]
            notes = Counter(note for r in own for note in notices.without_unseen_levels(r.notes))
            notes.update(f"Failed: {record.error}" for record in own if record.error)
            lines += [f"{model} ({n} of {len(own)} fits): {note}" for note, n in notes.items()]
            scored = [record for record in own if record.scores]
            for name in self.metrics:
                count = sum(math.isnan(record.scores[name]) for record in scored)
                if count and (count < len(scored) or name == self.metric):
                    lines.append(f"{model}: {name} is undefined on {count} of {len(scored)} folds.")
            if count := sum(math.isinf(record.scores[self.metric]) for record in scored):
                cause = ", where it predicts 0 or less" * bool(self.metrics[self.metric].support)
                lines.append(
                    f"{model}: {self.metric} is infinite on {count} of {len(scored)} folds{cause}. "
                    "It ranks last, and is tested only in the other metrics."
                )
        return lines

    def _fill_scores(self) -> None:
        """Score the stored predictions in the metrics that their fits lack."""
        for record in itertools.chain.from_iterable(self._seeds.values()):
            for name, metric in self.metrics.items():
                if record.output is not None and name not in record.scores:
                    truth = self.plan.truth(self.plan.tests[record.split])
                    record.scores[name] = metric(truth, record.output)

    def _seed_sd(self, model: str) -> float:
        """The deciding metric's standard deviation between seeds, pooled over the splits."""
        splits = [self._seeds[model, split] for split in range(len(self.plan.tests))]
        scores = [[r.scores.get(self.metric, math.nan) for r in seeds] for seeds in splits]
        finite = [own for own in scores if np.isfinite(own).all()]
        variances = [np.var(own, ddof=1) if np.ptp(own) else 0.0 for own in finite]
        return math.sqrt(np.mean(variances)) if variances else math.nan

    def _place(self, record: Record) -> dict[str, Any]:
        repeat, fold = divmod(record.split, self.plan.folds)
        if record.split == ALL_ROWS:
            repeat = fold = ALL_ROWS
        return {"model": record.model, "repeat": repeat, "fold": fold}

    def _estimate(self, first: str, second: str, metric: Metric) -> Estimate:
        plan, records = self.plan, [self.records_of(first), self.records_of(second)]
        # The folds on which a model did not fail are not a fair sample.
        if any(record.error for own in records for record in own):
            return Estimate()
        if any(math.isinf(record.scores[metric.name]) for own in records for record in own):
            return Estimate()
        by_folds = Estimate()
        if len(plan.tests) > 1:
            scores = pooling.fold_scores(plan, metric, records)
            ours, theirs = np.reshape(scores, (2, -1, plan.folds))
            ratio = sum(map(len, plan.tests)) / sum(plan.train_sizes)
            by_folds = significance.over_folds(ours, theirs, ratio, int(plan.unit.max()) + 1)
            if by_folds.se != 0 or by_folds.difference == 0:
                return by_folds
        by_rows = self._over_rows([first, second], metric)
        # Counts of errors can differ by the same amount on every fold, which is no certainty.
        return by_rows if by_folds.se != 0 else replace(by_rows, difference=by_folds.difference)

    def _over_rows(self, pair: list[str], metric: Metric) -> Estimate:
        plan, rows = self.plan, self.out_of_fold(pair[0])[0]
        truth, estimates = plan.truth(rows), []
        outputs = [
            [self._out_of_fold(model, seed)[1] for seed in range(len(self._seeds[model, 0]))]
            for model in pair
        ]
        for seed in range(max(map(len, outputs))):
            (one, other), unit = (own[seed % len(own)] for own in outputs), plan.unit[rows]
            if plan.unit_name == "periods":
                # A metric without a value for each row depends on time as the others do.
                by_row = next(
                    each.of_rows
                    for each in (metric, *self.metrics.values())
                    if each.of_rows and math.isfinite(each(truth, one) - each(truth, other))
                )
                unit = significance.periods(by_row(truth, one) - by_row(truth, other), unit)
            estimates.append(significance.over_rows(metric, truth, one, other, unit))
        scores = [[metric(truth, output) for output in own] for own in outputs]
        return significance.over_seeds(estimates, scores)


def _averaged(seeds: list[Record]) -> Record:
    """The first seed's record, with the mean of all seeds' scores."""
    first = seeds[0]
    if len(seeds) == 1 or first.error:
        return first

    def means(scores: list[dict[str, float]]) -> dict[str, float]:
        return {name: sum(own[name] for own in scores) / len(scores) for name in scores[0]}

    scores, train_scores = means([r.scores for r in seeds]), means([r.train_scores for r in seeds])
    train = sum(r.train for r in seeds) / len(seeds)
    return replace(first, scores=scores, train=train, train_scores=train_scores)
