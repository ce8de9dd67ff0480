"""What every solver offers, and the one kind of result."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from predlearn.components import Component
from predlearn.errors import InputError
from predlearn.hypotheses import Hypothesis
from predlearn.objective import Objective, risk
from predlearn.penalties import Sum
from predlearn.validation import CrossValidation


@dataclass(frozen=True)
class Result:
    """How a fit ended, with the evidence. Its fields are plain values.

    ``status`` is one of

    - ``optimal``: the ``certificate`` shows a global minimum;
    - ``stationary``: it shows a zero gradient, of a loss that is not declared convex;
    - ``separation``: no finite minimizer exists, as for separated classes, or under a log link
      for a level whose counts are all 0;
    - ``not_converged``: an exact solver fell short;
    - ``uncertified``: a hypothesis that is linear in its parameters was trained, not solved;
    - ``early_stopped`` or ``budget``: how a network's training ended;
    - ``diverged``: the objective stopped being finite. ``ERM.fit`` raises instead.
    """

    solver: str
    status: str
    objective: float
    iterations: int
    seconds: float
    certificate: float | None = None
    #: ``gradient_norm``, ``kkt_residual`` or ``duality_gap``.
    certificate_kind: str | None = None
    notes: list[str] = field(default_factory=list)
    #: Training curves by name, such as ``step``, ``train`` and ``validation``.
    history: dict[str, list[float]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Solved:
    """All that a solver found: the fitted ``hypothesis``, on the CPU, and how the fit ended."""

    hypothesis: Hypothesis
    result: Result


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
    """Holds settings only; the state of a run is in its ``Result``."""

    name: str
    #: Whether its results have certificates, and many strengths cost little more than one.
    exact = False
    #: Whether it gains from solving many objectives in one call.
    stacks = False

    def objection(self, objective: Objective) -> str | None:
        """Why this solver cannot take ``objective``, or None if it can."""
        return None

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        """Solve each objective. The fits do not affect each other."""
        raise NotImplementedError

    def validate(
        self, objective: Objective, penalties: Sequence[Sum], folds: CrossValidation, device: str
    ) -> Trials:
        """The held-out ``risks`` of each penalty."""

        def held_out(train: np.ndarray, test: np.ndarray) -> Tensor:
            x, y, weight = objective.features.x[test], objective.y[test], objective.weight[test]
            fits = self.solve([objective.on_rows(train, penalty) for penalty in penalties], device)
            risks = [
                risk(objective.loss, fit.hypothesis.eval().scores(x), y, weight) for fit in fits
            ]
            diverged = torch.tensor([fit.result.status == "diverged" for fit in fits])
            return torch.stack(risks).masked_fill(diverged, torch.inf)

        return Trials(folds.risks(held_out))

    def trace(self, objective: Objective, penalties: Sequence[Sum], device: str) -> Trials:
        """A certified fit to all rows for each penalty."""
        raise InputError(f"A path needs an exact solver, and this problem goes to {self.name}.")
