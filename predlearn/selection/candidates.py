"""What every way of selecting shares: its data, the candidate columns, and the result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from predlearn.data.dependence import Dependence
from predlearn.data.encoding import column_named, declared_levels
from predlearn.data.inputs import Table, as_table, take_rows
from predlearn.data.rows import Rows
from predlearn.data.sparse_tables import SparseTable
from predlearn.data.terms import parse
from predlearn.devices import choose_device
from predlearn.errors import InputError, check_keys
from predlearn.estimator import ERM
from predlearn.estimator.encoded import encode
from predlearn.inference import Summary
from predlearn.linear.columns import full_problem
from predlearn.linear.model import LinearObjective
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers import exact_solver_for
from predlearn.losses import ClassLoss
from predlearn.penalties import GroupLasso, Sum

OPTIONS = (
    "loss",
    "offset",
    "class_weight",
    "categorical",
    "missing",
    "multiclass",
    "device",
    "random_state",
)


@dataclass(frozen=True)
class Selection:
    """The columns that a method chose, and the plain fit on them.

    Attributes
    ----------
    columns : list of str
        The chosen columns. An array's are named ``x0``, ``x1``, ...
    model : ERM or None
        The unpenalized linear model on them, or None if there are none.
    table : DataFrame
        What the method chose by, such as sizes or frequencies.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
    >>> chosen = pr.selection.forward(X, y, size=2)
    >>> sorted(chosen.columns), chosen.model.coef_.shape
    (['x0', 'x1'], (2,))
    """

    columns: list[str]
    model: ERM | None = field(repr=False)
    table: pd.DataFrame = field(repr=False)

    def transform(self, X: Any) -> pd.DataFrame:
        """Keep the chosen columns and any that the offset reads, which is what ``model`` takes.

        Parameters
        ----------
        X : data frame, array or tensor of shape (n, d)
            Rows with all the columns.

        Returns
        -------
        DataFrame of shape (n, columns)
            The chosen ones.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
        >>> pr.selection.forward(X, y, size=2).transform(X).shape
        (300, 2)
        """
        frame = named(as_table(X))
        kept = self.columns if self.model is None else self.model.fitted_state().encoder.names
        check_keys("column", kept, frame.columns)
        return frame[kept]

    def summary(self, cov: str | None = None, level: float = 0.95) -> Summary:
        """The summary of ``model``. It has p-values only after ``split_inference``.

        Parameters
        ----------
        cov : str, default=None
            The covariance, as in ``ERM.summary``.
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        Summary
            It is empty if no column was chosen.

        Examples
        --------
        >>> import predlearn as pr
        >>> X, y = pr.simulators.Sparse(features=5, active=2).sample(300)
        >>> pr.selection.split_inference(X, y, select="forward").summary().cov
        'HC3'
        """
        if self.model is None:
            return Summary(level=level, notes=["No column was selected."])
        return self.model.summary(cov, level)


def named(table: Table) -> pd.DataFrame:
    """``table`` with the names that a model gives its columns."""
    if table.ndim != 2:
        raise InputError("Selection needs a table with columns, but X holds images.")
    if isinstance(table, SparseTable):
        table = table.frame("Selection")
    frame = pd.DataFrame(table, copy=False)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    return frame.set_axis([f"x{n}" if unnamed else str(n) for n in frame.columns], axis=1)


def offset_columns(offset: str | None, names: Sequence[str]) -> list[str]:
    """Those of ``names`` that an offset reads. They are no features, and so no candidates."""
    if offset is None:
        return []
    used = [offset] if offset in names else [column_named(n, names) for n in parse(offset).names()]
    return [name for name in names if name in used]


@dataclass(frozen=True)
class SelectionData:
    """The rows that count, and those of ``ERM``'s arguments that selection takes."""

    rows: Rows
    options: dict[str, Any]
    #: Whether the rows were declared or found to be independent, so that no part needs a look.
    independent: bool

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any, groups: Any, time: Any, options: dict[str, Any],
        split: bool = True,
    ) -> "SelectionData":  # fmt: skip
        """Checked rows and options. Only rows that may be ``split`` are searched for dependence."""
        check_keys("option", options, [*OPTIONS, "independent"])
        dependence = Dependence.declared(options.get("independent", False))
        options = {key: value for key, value in options.items() if key in OPTIONS}
        settings = ERM(**options).settings()
        rows = Rows.of(X, y, sample_weight, groups, time, settings.missing == "drop", dependence)
        rows = rows.examined(isinstance(settings.loss, ClassLoss)) if split else rows
        independent = rows.dependence is not None and not rows.dependence.findings()
        table = named(rows.table)
        if isinstance(settings.offset, int):
            options["offset"] = column_named(settings.offset, list(table.columns))
        return cls(replace(rows, table=table), options, independent)

    def arguments(self, rows: Any) -> tuple[Any, ...]:
        """``X, y, sample_weight, groups, time`` of these positions, or of this slice."""
        own = self.rows
        parts = [own.y, own.weight.numpy() * own.weight_total, own.groups, own.time]
        y, *rest = (None if part is None else part[rows] for part in parts)
        table: Any = take_rows(own.table, rows)
        return (
            table,
            pd.DataFrame(y, table.index, own.target_names) if own.target_names else y,
            *rest,
        )

    def refit(self, columns: list[str], rows: np.ndarray | None = None) -> ERM | None:
        """The plain fit of these columns: on fresh ``rows``, or on those that chose them."""
        if not columns:
            return None
        X, *rest = self.arguments(slice(None) if rows is None else rows)
        declared = declared_levels(self.options.get("categorical"), list(X.columns))
        kept = {name: levels for name, levels in declared.items() if name in columns}
        model = ERM(penalty=None, **{**self.options, "categorical": kept or None})
        read = offset_columns(self.options.get("offset"), list(X.columns))
        model.fit(X[[*dict.fromkeys([*columns, *read])]], *rest, independent=self.independent)
        inference = model.fitted_state().inference
        assert inference is not None
        inference.selected = rows is None
        return model


class Candidates:
    """The linear problem in all columns, in which ``block`` (p,) ties each term to its column.

    The intercept's block is -1. A lasso becomes a group lasso where a column has several terms.
    """

    def __init__(self, data: SelectionData, sparse: bool) -> None:
        settings = ERM(penalty={"lasso": "cv"} if sparse else None, **data.options).settings()
        encoded = encode(settings, data.rows)
        objective, names = encoded.objective.dense("Selection"), encoded.encoder.names
        read = offset_columns(encoded.encoder.offset, names)
        self.names = [name for name in names if name not in read]
        #: It knows no offset, unlike the problem's.
        self.loss = encoded.loss
        assert isinstance(objective, LinearObjective)
        hypothesis = objective.hypothesis
        if sparse and len(hypothesis.terms()) > len(self.names):
            objective = objective.at(Sum([GroupLasso("cv")]))
            objective.penalty.bind(hypothesis.layout())
        solver = exact_solver_for(objective.loss, objective.penalty, objective.y)
        if solver is None:
            raise InputError(
                f"No exact solver takes {objective.loss} with {objective.penalty}, which keeps a "
                "categorical column's dummies together. Use a smooth loss, or selection.forward."
            )
        self.objective, self.solver = objective, solver
        # A search is many small solves, so it goes to a GPU only if one is named.
        self.device = str(choose_device(settings.device, worthwhile=False))
        expanded = cast(Tensor, hypothesis.expand_rows(objective.features.x)).to(self.device)
        self.problem = full_problem(hypothesis, expanded, objective.task, objective.penalty)
        place = {name: index for index, name in enumerate(self.names)}
        blocks = torch.tensor([-1, *(place[term.source] for term in hypothesis.terms())])
        self.block = blocks.to(self.device)[self.problem.coordinates.columns]

    def sizes(self, theta: Tensor) -> Tensor:
        """The norm of each column's standardized coefficients (columns,), for parameters (p, c)."""
        squares = (theta * self.problem.coordinates.unit.unsqueeze(1)).square().sum(1)
        sums = squares.new_zeros(len(self.names) + 1).index_add_(0, self.block + 1, squares)
        return sums[1:].sqrt().cpu()

    def on_rows(self, rows: np.ndarray) -> LinearProblem:
        """The problem on these rows alone."""
        return self.problem.take(torch.from_numpy(rows).to(self.device))
