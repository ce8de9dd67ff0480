"""What every solver offers, and the one kind of result."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from predlearn.components import Component
from predlearn.data.splits import Split
from predlearn.errors import InputError
from predlearn.objective import Objective, risk
from predlearn.penalties import Sum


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


class Solver(Component):
    """Holds settings only; the state of a run is in its ``Result``."""

    name: str

    def objection(self, objective: Objective) -> str | None:
        """Why this solver cannot take ``objective``, or None if it can."""
        return None

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Result]:
        """Leave a solution in each objective's hypothesis. The fits do not affect each other."""
        raise NotImplementedError

    def validate(
        self, objective: Objective, penalties: Sequence[Sum], folds: Sequence[Split], device: str
    ) -> Tensor:
        """The risk (folds, penalties) on each fold's test rows, of a fit to its training rows."""
        risks = torch.empty(len(folds), len(penalties), dtype=torch.float64)
        for fold, (train, test) in enumerate(folds):
            fits = [objective.on_rows(train, penalty) for penalty in penalties]
            results = self.solve(fits, device)
            x, y, weight = objective.features.x[test], objective.y[test], objective.weight[test]
            for place, (fit, result) in enumerate(zip(fits, results, strict=True)):
                held_out = risk(objective.loss, fit.hypothesis.eval().scores(x), y, weight)
                risks[fold, place] = torch.inf if result.status == "diverged" else held_out
        return risks


def choose_device(device: str, worthwhile: bool = True) -> torch.device:
    """The device that a user's setting means; ``auto`` takes a GPU for ``worthwhile`` work."""
    if device == "auto":
        return torch.device("cuda" if worthwhile and torch.cuda.is_available() else "cpu")
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or index.isdecimal()):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA device(s)."
        )
    return torch.device(kind if kind == "cpu" else device)
