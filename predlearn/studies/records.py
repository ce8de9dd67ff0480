"""What a study keeps: its plan, and one record for each fit. Both are plain values and arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from predlearn.studies.metrics import Metric, Output, Truth, metrics_for

#: Stands in place of a split's number, for the fit to all rows.
ALL_ROWS = -1


@dataclass(frozen=True)
class Plan:
    """The rows and splits that every model of a study shares."""

    #: The last is the trivial baseline.
    models: list[str]
    metric: Any
    target_name: str
    #: For several yes/no labels, a pair for each.
    classes: list[Any] | None
    #: How the rows were split, in words.
    method: str
    #: What counts as independent in a test: rows, groups, blocks or periods.
    unit_name: str
    folds: int
    train_sizes: list[int]
    #: For each split, the positions of its test rows in the arrays below.
    tests: list[np.ndarray]
    row: np.ndarray
    #: Rows that count as one share a unit. Periods are made of units, which are then in order.
    unit: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    #: The simulator that drew the rows, as ``{name: arguments}``, and its regression function.
    simulator: dict[str, Any] | None = None
    regression: np.ndarray | None = None
    #: Warnings about the data, which concern every model.
    notes: list[str] = field(default_factory=list)
    #: The names of several targets, and if they are numbers, their standard deviations.
    target_names: list[str] | None = None
    scale: np.ndarray | None = None
    #: The columns of a prediction, unless there is one for each target.
    output_names: list[str] | None = None
    #: What the baseline predicts, in words, unless it is the mean or the shares of the classes.
    baseline_rule: str | None = None
    #: How many models were tried in the run folder and are no longer shown.
    retired: int = 0
    #: How often a model with randomness is fitted on each split.
    seeds: int = 1

    def metrics(self) -> dict[str, Metric]:
        """The metrics by name, first the one that decides."""
        several, pointwise = self.target_names is not None, self.output_names is None
        return metrics_for(self.classes is not None, self.metric, several, pointwise)

    def truth(self, rows: np.ndarray) -> Truth:
        """The targets and weights of these rows."""
        return Truth(self.target, self.weight, self.regression, self.scale).take(rows)


@dataclass
class Record:
    """One model's fit on one split. With an ``error``, it failed and has no scores."""

    model: str
    split: int
    error: str | None = None
    #: Whether the error names a mistake in the user's input.
    mistake: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    #: The study's metric on the training rows.
    train: float = float("nan")
    #: Every metric on those rows, for when another comes to decide.
    train_scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    #: The fields of the solver's ``Result``, and the model's number of ``parameters``.
    result: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    #: The place of the chosen one among the model's tuning candidates.
    candidate: int = 0
    #: After a search, the picks from which the chosen trial is drawn again.
    picks: list[float] = field(default_factory=list)
    #: Which of the split's seeds this is. Those after the first hold only scores and predictions.
    seed: int = 0
    #: Curves of held-out scores, as ``{"x": name, "y": name, "values": [...], "scores": [...]}``.
    #: Without an ``x``, each value is one candidate's choices, or the number of one of the
    #: ``trials``. A curve along a range also has its ``low``, ``high``, ``log`` and ``integer``.
    tuning: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    output: Output | None = field(default=None, repr=False)
    #: What it gives on a sample of its training rows, for explaining it: numbers or probabilities.
    fitted: np.ndarray | None = field(default=None, repr=False)
    #: Kept only for the fit that becomes the study's saved model.
    estimator: Any = field(default=None, repr=False)
