"""A study's results: scores, tests and the verdict."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from predlearn.errors import InputError, check_choice, check_number
from predlearn.files import write_atomically
from predlearn.reporting import export
from predlearn.studies.judging import pooling, significance, verdict
from predlearn.studies.judging.excess import Excess
from predlearn.studies.judging.significance import Estimate
from predlearn.studies.metrics import Metric, Output, metrics_for
from predlearn.studies.planning import grids
from predlearn.studies.records import ALL_ROWS, Plan, Record
from predlearn.studies.running.folder import RunFolder
from predlearn.terminal import printable

if TYPE_CHECKING:
    from predlearn.studies.running.keeping import Origin


@dataclass(frozen=True)
class Difference:
    """The ``metric`` of ``first`` minus that of ``second``; NaN where it is undefined.

    ``p`` and the interval concern this pair alone. ``p_holm`` allows for all pairs of the study.
    """

    first: str
    second: str
    metric: str
    difference: float
    ci_low: float
    ci_high: float
    p: float
    p_holm: float


class Study:
    """What ``compare`` returns and ``load_study`` reopens."""

    def __init__(
        self,
        plan: Plan,
        records: list[Record],
        folder: RunFolder | None = None,
        origin: "Origin | None" = None,
    ) -> None:
        self.plan, self.folder, self._origin = plan, folder, origin
        self.metrics = metrics_for(plan.classes is not None, plan.metric)
        #: The name of the metric that decides.
        self.metric = next(iter(self.metrics))
        self.baseline = plan.models[-1]
        found = {(record.model, record.split): record for record in records}
        self.records: dict[tuple[str, int], Record] = {}
        for model, split in itertools.product(plan.models, [*range(len(plan.tests)), ALL_ROWS]):
            if (model, split) in found or split != ALL_ROWS:
                unfinished = Record(model, split, error="The run is unfinished.")
                self.records[model, split] = found.get((model, split), unfinished)
        self.excess = Excess.of(plan)
        if self.excess is not None:
            # Scored here, after the fits, so that no tuning can see the truth.
            self._add_metric(self.excess.metric())
        #: By metric and pair of models: the estimate, and its p-value after Holm's correction.
        self._estimates: dict[str, dict[tuple[str, str], tuple[Estimate, float]]] = {}

    @property
    def bayes_risk(self) -> float | None:
        """The risk from which ``excess_risk`` is measured, if a simulator drew the rows."""
        return None if self.excess is None else self.excess.bayes_risk()

    def records_of(self, model: str) -> list[Record]:
        """The model's record on each split."""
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
        means.loc[[any(record.error for record in own) for own in records]] = math.nan
        means["seconds"] = [sum(record.seconds for record in own) for own in records]
        ascending = not self.metrics[self.metric].higher_is_better
        return means.sort_values(self.metric, ascending=ascending, kind="stable")

    @property
    def best(self) -> str:
        """The model with the best mean score, whether or not its lead is more than chance."""
        return str(self.table.index[0])

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row for each fit: its solver, certificate, tuned values and error."""
        solving = ["solver", "status", "certificate", "certificate_kind", "iterations"]
        return pd.DataFrame(
            self._place(record)
            | {name: record.result.get(name) for name in solving}
            | {"train": record.train, "seconds": record.seconds}
            | {"chosen": grids.caption(record.chosen), "error": record.error}
            for record in self.records.values()
        )

    @property
    def failures(self) -> pd.DataFrame:
        """The fits that failed, each with its ``error``."""
        return self.fits.loc[self.fits["error"].notna(), ["model", "repeat", "fold", "error"]]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Every out-of-fold prediction. ``row`` is a position in the data, counted from 0."""
        classes = self.plan.classes
        labels = None if classes is None else pd.Index(classes).to_numpy()
        frames = []
        for record in self.records.values():
            if record.output is None:
                continue
            tested, output = self.plan.tests[record.split], record.output
            values = {"target": self.plan.target[tested], "prediction": output.prediction}
            if labels is not None:
                values = {name: labels[positions] for name, positions in values.items()}
            if classes is not None and output.probability is not None:
                values |= export.probability_columns(classes, output.probability)
            frames.append(
                pd.DataFrame(self._place(record) | {"row": self.plan.row[tested]} | values)
            )
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    @cached_property
    def models(self) -> dict[str, Any]:
        """The estimators fitted to all training rows, if the study was asked to keep them."""
        from predlearn.studies.running.keeping import kept_models

        split = 0 if len(self.plan.tests) == 1 else ALL_ROWS
        kept = [self.records.get((name, split)) for name in self.plan.models[:-1]]
        return kept_models([record for record in kept if record], self.folder, self._origin)

    def out_of_fold(self, model: str) -> tuple[np.ndarray, Output]:
        """The tested rows of the first repeat, as positions in ``plan``, and their predictions."""
        done = {r.split: r.output for r in self.records_of(model)[: self.plan.folds] if r.output}
        if not done:
            raise InputError(f"The model {model!r} has no predictions, as its fits failed.")
        parts = {name: [getattr(o, name) for o in done.values()] for name in Output.__annotations__}
        whole = {n: np.concatenate(p) for n, p in parts.items() if all(a is not None for a in p)}
        return np.concatenate([self.plan.tests[split] for split in done]), Output(**whole)

    def test(
        self, first: str, second: str, metric: str | None = None, level: float = 0.95
    ) -> Difference:
        """Is ``first`` different from ``second``? The interval has the confidence ``level``."""
        name = check_choice("metric", metric or self.metric, self.metrics)
        for model in (first, second):
            check_choice("model", model, self.plan.models)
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

    @property
    def verdict(self) -> str:
        """The conclusion, in one sentence."""
        return verdict.sentence(self)

    @cached_property
    def warnings(self) -> list[str]:
        """Failed fits, undefined scores, and whatever a fit had to report."""
        lines = list(self.plan.notes)
        for model in self.plan.models:
            own = [record for record in self.records.values() if record.model == model]
            notes = Counter(note for record in own for note in dict.fromkeys(record.notes))
            notes.update(f"Failed: {record.error}" for record in own if record.error)
            lines += [f"{model} ({n} of {len(own)} fits): {note}" for note, n in notes.items()]
            scored = [record for record in own if record.scores]
            for name in self.metrics:
                count = sum(math.isnan(record.scores[name]) for record in scored)
                if count and (count < len(scored) or name == self.metric):
                    lines.append(f"{model}: {name} is undefined on {count} of {len(scored)} folds.")
        return lines

    def to_markdown(self, metrics: Sequence[str] | None = None) -> str:
        """The main ``metrics``, and each model's difference from the best, as Markdown."""
        return export.markdown(export.summary_cells(self, metrics))

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """The same table as a LaTeX ``tabular``; it needs the booktabs package."""
        return export.latex(export.summary_cells(self, metrics))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one self-contained HTML file."""
        from predlearn.reporting.report import render

        write_atomically(path, render(self).encode(errors="replace"))

    def write_files(self) -> None:
        """Write the run folder's tables and report anew from its fits."""
        assert self.folder is not None
        for name in ("scores", "fits", "differences", "predictions"):
            self.folder.write(f"{name}.csv", export.csv(getattr(self, name)))
        self.folder.write("table.md", self.to_markdown().encode(errors="replace"))
        self.folder.write("table.tex", self.to_latex().encode(errors="replace"))
        self.report(self.folder.path / "report.html")

    def __repr__(self) -> str:
        notes = [printable(f"Warning: {warning}") for warning in self.warnings]
        table = export.plain(export.summary_cells(self))
        split = printable(f"Split: {self.plan.method}.")
        return "\n".join([table, "", printable(self.verdict), split, *notes])

    def _repr_html_(self) -> str:
        from predlearn.reporting.report import render_summary

        return render_summary(self)

    def _add_metric(self, metric: Metric) -> None:
        """Score the stored predictions, in the column after the metric that decides."""
        self.metrics = {self.metric: self.metrics[self.metric], metric.name: metric, **self.metrics}
        for record in self.records.values():
            if record.output is not None:
                truth = self.plan.truth(self.plan.tests[record.split])
                record.scores[metric.name] = metric(truth, record.output)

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
        by_folds = Estimate()
        if len(plan.tests) > 1:
            scores = pooling.fold_scores(plan, metric, records)
            ours, theirs = np.reshape(scores, (2, -1, plan.folds))
            ratio = sum(map(len, plan.tests)) / sum(plan.train_sizes)
            by_folds = significance.over_folds(ours, theirs, ratio, int(plan.unit.max()) + 1)
            if by_folds.se != 0 or by_folds.difference == 0:
                return by_folds
        (rows, one), (_, other) = self.out_of_fold(first), self.out_of_fold(second)
        truth, unit = plan.truth(rows), plan.unit[rows]
        if plan.unit_name == "periods":
            # A metric without a value for each row depends on time as the others do.
            by_row = next(
                each.of_rows
                for each in (metric, *self.metrics.values())
                if each.of_rows and not math.isnan(each(truth, one) - each(truth, other))
            )
            unit = significance.periods(by_row(truth, one) - by_row(truth, other), unit)
        by_rows = significance.over_rows(metric, truth, one, other, unit)
        # Counts of errors can differ by the same amount on every fold, which is no certainty.
        return (
            by_rows if by_folds.se != 0 else Estimate(by_folds.difference, by_rows.se, by_rows.df)
        )


def load_study(path: str | os.PathLike[str]) -> Study:
    """Reopen a run folder, finished or not, without running any code from it."""
    folder = RunFolder(Path(path).expanduser().absolute())
    folder.manifest()
    return Study(folder.plan(), folder.records(), folder)
