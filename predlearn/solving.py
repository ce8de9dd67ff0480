"""What every solver offers, and the one kind of result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from predlearn.components import Component
from predlearn.errors import InputError
from predlearn.hypotheses import Hypothesis
from predlearn.losses import Loss
from predlearn.objective import HeldOut, Objective, risk
from predlearn.penalties import Sum
from predlearn.validation import CrossValidation


@dataclass(frozen=True)
class Result:
    """How a fit ended, with the evidence. A fitted model holds one as ``result_``.

    Attributes
    ----------
    solver : str
        The name of the solver.
    status : str
        One of

        - ``optimal``: the ``certificate`` shows a global minimum;
        - ``stationary``: it shows a zero gradient, of a loss that is not declared convex;
        - ``separation``: no finite minimizer exists, as for separated classes, or under a log link
          for a level whose counts are all 0. A warning suggests a penalty;
        - ``not_converged``: an exact solver fell short. A warning says so, and ``certificate`` says
          by how much;
        - ``uncertified``: a hypothesis that is linear in its parameters was trained, not solved;
        - ``early_stopped``: a network stopped because more training no longer paid on validation;
        - ``budget``: it took all the steps that it was given, or that its ``effort`` allows;
        - ``diverged``: the objective stopped being finite. ``ERM.fit`` raises ``DivergenceError``.
    objective : float
        The weighted mean loss plus the penalty, at the fitted parameters.
    iterations : int
        The number of steps taken.
    seconds : float
        The time that the solver took.
    certificate : float or None
        How far the fit is from the optimality conditions. A trained model has None.
    certificate_kind : str or None
        ``gradient_norm``, ``kkt_residual`` or ``duality_gap``.
    notes : list of str
        Remarks on the fit, such as a hand-over to another solver.
    history : dict of str to list of float
        Training curves by name, such as ``step``, ``train`` and ``validation``.
    chosen : dict of str to float
        What validation chose for ``mlp`` or ``resnet``: the ``width``, ``depth``, ``members``,
        ``steps`` and ``batch_size``, after how many ``rounds``; and the ``linear_share``.

    Examples
    --------
    >>> import predlearn as pr
    >>> result = pr.OLS().fit(*pr.datasets.concrete()).result_
    >>> result.solver, result.status, result.certificate < 1e-8
    ('least_squares', 'optimal', True)
    """

    solver: str
    status: str
    objective: float
    iterations: int
    seconds: float
    certificate: float | None = None
    certificate_kind: str | None = None
    notes: list[str] = field(default_factory=list)
    history: dict[str, list[float]] = field(default_factory=dict, repr=False)
    chosen: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Solved:
    """All that a solver found: the fitted ``hypothesis``, on the CPU, and how the fit ended."""

    hypothesis: Hypothesis
    result: Result


def held_out_risks(loss: Loss, fits: Iterable[Solved], rows: HeldOut) -> Tensor:
    """Each fit's risk on ``rows``; infinite for one that diverged."""
    return torch.stack([
        risk(loss, fit.hypothesis.eval().scores(rows.x), rows.y, rows.weight)
        if fit.result.status != "diverged" else rows.weight.new_tensor(torch.inf)
        for fit in fits
    ])  # fmt: skip


@dataclass(frozen=True)
class Trials:
    """What a solver found for the first m of several penalties. It leaves out what it lacks."""

    #: The risks (folds, m) on each fold's test rows.
    risks: Tensor | None = None
    #: Fits to all rows, in the solver's own coordinates, from which a final solve may start.
    starts: Tensor | None = None
    #: Their intercepts and coefficients (m, ..., 1 + terms).
    coefficients: np.ndarray | None = None
    objectives: np.ndarray | None = None
    certificates: np.ndarray | None = None
    statuses: list[str] | None = None


class Solver(Component):
    """The base class of solvers, which minimize ``weighted mean loss + penalty``.

    A solver holds settings only. What it finds is in what its methods return.

    Attributes
    ----------
    name : str
        Its name in configs and results.
    exact : bool
        Whether its results have certificates, and many strengths cost little more than one.
    stacks : bool
        Whether it gains from solving many objectives in one call.

    Examples
    --------
    >>> import predlearn as pr
    >>> solver = pr.solvers.Newton(max_iterations=50)
    >>> isinstance(solver, pr.solvers.Solver), solver.name, solver.exact
    (True, 'newton', True)
    """

    name: str
    exact = False
    stacks = False

    @property
    def as_named(self) -> bool:
        """Whether the user named its optimizer and rate, so that nothing may be rescaled."""
        return False

    def objection(self, objective: Objective) -> str | None:
        """Why this solver cannot take an objective.

        Parameters
        ----------
        objective : Objective
            The hypothesis, loss, penalty and rows.

        Returns
        -------
        str or None
            The reason, or None if it can.
        """
        return None

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        """Solve each objective. The fits do not affect each other.

        Parameters
        ----------
        objectives : sequence of Objective
            The problems to solve.
        device : str
            ``"auto"``, ``"cpu"`` or a CUDA device.

        Returns
        -------
        list of Solved
            The fitted ``hypothesis`` and the ``result`` of each.
        """
        raise NotImplementedError

    def validate(
        self, objective: Objective, penalties: Sequence[Sum], folds: CrossValidation, device: str
    ) -> Trials:
        """Cross-validate several penalties.

        Parameters
        ----------
        objective : Objective
            The hypothesis, loss, penalty and rows.
        penalties : sequence of Sum
            The penalties to put in place of its own, from the strongest to the weakest.
        folds : CrossValidation
            The training and test rows of each fold.
        device : str
            ``"auto"``, ``"cpu"`` or a CUDA device.

        Returns
        -------
        Trials
            The held-out ``risks`` (folds, m) of the first m penalties. An exact solver stops once
            the risk has clearly turned up.
        """

        def held_out(train: np.ndarray, test: np.ndarray) -> Tensor:
            rows = HeldOut(objective.features.x[test], objective.y[test], objective.weight[test])
            fits = self.solve([objective.on_rows(train, penalty) for penalty in penalties], device)
            return held_out_risks(objective.loss, fits, rows)

        return Trials(folds.risks(held_out))

    def trace(self, objective: Objective, penalties: Sequence[Sum], device: str) -> Trials:
        """Fit all rows for each of m penalties, with certificates. Only exact solvers can.

        Parameters
        ----------
        objective : Objective
            The hypothesis, loss, penalty and rows.
        penalties : sequence of Sum
            The penalties to put in place of its own, from the strongest to the weakest.
        device : str
            ``"auto"``, ``"cpu"`` or a CUDA device.

        Returns
        -------
        Trials
            The ``coefficients`` (m, ..., 1 + terms), and m ``objectives``, ``certificates`` and
            ``statuses``.
        """
        raise InputError(f"A path needs an exact solver, and this problem goes to {self.name}.")
