"""A fit's uncertainty, worked out from its training rows when it is first asked for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError
from predlearn.hypotheses import FeatureMap, Task
from predlearn.inference.bootstrap import bootstrap_root
from predlearn.inference.covariance import inverse_root, sandwich_root
from predlearn.inference.facts import (
    ROBUST,
    Facts,
    default_kind,
    has_kink,
    is_gaussian,
    objection,
    shortfall,
)
from predlearn.inference.reliability import reliability
from predlearn.limits import check_entries
from predlearn.linalg.products import is_even
from predlearn.linalg.threads import single_threaded
from predlearn.losses import Loss
from predlearn.objective import LinearObjective, risk
from predlearn.objective.coordinates import reconditioned, unreduced_objective
from predlearn.penalties import Sum
from predlearn.solvers import Result
from predlearn.solvers.exact import binary_part

DRAWS = 1000
#: Parameters up to which a saved model holds its default covariance, and every other closed form.
_SAVE_DEFAULT, _SAVE_ALL = 2000, 200


@dataclass(frozen=True)
class TrainingRows:
    """What a fit saw and how it ended. ``features.x`` may be the caller's own array."""

    features: Features
    task: Task
    structure: RowStructure
    weight_total: float
    result: Result
    rank: int | None


@dataclass
class Evidence:
    """Facts and covariance roots of a hypothesis that is linear in its parameters.

    The ``training`` rows are never saved or pickled: what can be kept is worked out beforehand.
    """

    hypothesis: FeatureMap
    loss: Loss
    penalty: Sum
    training: TrainingRows | None = None
    #: Whether the columns were chosen by looking at the training rows.
    selected: bool = False
    known: Facts | None = None
    roots: dict[str, Tensor] = field(default_factory=dict)

    def facts(self) -> Facts:
        """What summaries need to know of the training rows."""
        if self.known is None:
            with self._problem("A summary") as (problem, score, rows):
                self.known = _facts_of(problem, score, rows)
        return self.known

    def objection(self) -> str | None:
        """Why no standard errors are valid, or None."""
        return objection(self.facts(), self.loss, self.selected)

    def root(self, kind: str, draws: int = DRAWS) -> Tensor:
        """A root (1 + terms, c, r) of this kind of covariance of the hypothesis's parameters.

        ``curvature`` is the inverse Hessian of the objective, not yet scaled to a covariance.
        ``reliability`` is no root: it comes with robust errors, and says how good they are.
        """
        facts = self.facts()
        if kind == "classical" or (kind == "expected" and is_gaussian(self.loss)):
            noise = 2 * facts.risk / (facts.rows - facts.rank) if is_gaussian(self.loss) else None
            return self.root("curvature") * math.sqrt(1 / facts.rows if noise is None else noise)
        key = f"bootstrap_{draws}" if kind == "bootstrap" else kind
        if key not in self.roots:
            size = self.hypothesis.theta.numel()
            check_entries("The covariance is a matrix", 8 * size, size)
            with self._problem(f"The {kind} covariance") as (problem, score, rows):
                self.roots[key] = _root_of(kind, problem, score, rows, self.hypothesis, draws)
            if kind in ROBUST:
                self.root("reliability")
        return self.roots[key]

    def to_json(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Plain values and tensors that stand in for the training rows."""
        if self.training is not None:
            # A model must be saved even if its rows have changed, or a covariance is undefined.
            with suppress(InputError):
                for kind in self._worth_keeping():
                    with suppress(InputError):
                        self.root(kind)
        facts = None if self.known is None else asdict(self.known)
        return {"facts": facts, "selected": self.selected}, self.roots

    @classmethod
    def from_json(cls, stored: dict[str, Any], roots: dict[str, Tensor], *parts: Any) -> "Evidence":
        """The inverse of ``to_json``; ``parts`` are the hypothesis, loss and penalty."""
        hypothesis, loss, penalty = parts
        facts = None if stored["facts"] is None else Facts(**stored["facts"])
        return cls(hypothesis, loss, penalty, None, stored["selected"], facts, roots)

    def __getstate__(self) -> dict[str, Any]:
        self.to_json()
        return {**vars(self), "training": None}

    def __deepcopy__(self, memo: dict) -> "Evidence":
        return self

    def _worth_keeping(self) -> list[str]:
        facts, size = self.facts(), self.hypothesis.theta.numel()
        if has_kink(self.loss) or shortfall(facts, self.loss) or size > _SAVE_DEFAULT:
            return []
        if self.objection() is not None:
            form = self.penalty.form()
            return ["curvature"] if size <= _SAVE_ALL and form and not form.kinked else []
        others = ["curvature", "sandwich", "expected", *["HC3"] * (self.loss.outputs == 1)]
        return [default_kind(facts, self.loss), *others * (size <= _SAVE_ALL)]

    @contextmanager
    def _problem(self, wanted: str) -> Iterator[tuple[LinearObjective, Tensor, TrainingRows]]:
        rows, hypothesis = self.training, self.hypothesis
        if rows is None:
            raise InputError(
                f"{wanted} needs the training rows, which a saved or pickled model does not hold. "
                "Ask for it before saving, and it is kept; or fit again."
            )
        with single_threaded(), torch.no_grad():
            expanded = hypothesis.expand_rows(rows.features.x)
            problem = unreduced_objective(hypothesis, expanded, rows.task, self.penalty)
            theta = problem.coordinates.lower(hypothesis.theta.detach())
            score = problem.design.scores(theta).squeeze(1)
            value = risk(self.loss, score, problem.y, problem.weight)
            drift = abs(
                float(value + hypothesis.penalty_value(self.penalty)) - rows.result.objective
            )
            size = abs(float(risk(self.loss, score.mean(0).expand_as(score), problem.y)))
            if not drift <= 1e-6 * abs(rows.result.objective) + 1e-9 * size + _rounding(problem):
                raise InputError(
                    "The training data or the model's parameters have changed since the fit, and "
                    f"{wanted.lower()} needs them as they were. Fit again."
                )
            yield problem, score, rows


def _rounding(problem: LinearObjective) -> float:
    """What rounding the scores can do to a risk."""
    y = problem.y[:: 1 + len(problem.y) // 100]
    if not y.is_floating_point():
        return 0.0
    return abs(float((problem.loss(y * (1 + 1e-12), y) - problem.loss(y, y)).mean()))


def _group_codes(rows: TrainingRows) -> Tensor | None:
    groups = rows.structure.groups
    return None if groups is None else torch.from_numpy(pd.factorize(groups)[0])


def _facts_of(problem: LinearObjective, score: Tensor, rows: TrainingRows) -> Facts:
    weight, y, width = problem.weight, problem.y.double(), problem.design.width
    penalized, groups = bool(problem.penalty.terms()), _group_codes(rows)
    centred = y - y @ weight * problem.coordinates.intercept
    # The solver's own value may carry more digits than one from rounded scores.
    value = risk(problem.loss, score, problem.y, weight) if penalized else rows.result.objective
    return Facts(
        rows=len(y),
        weight_total=rows.weight_total,
        log_weights=float(weight.log().sum()) + len(y) * math.log(rows.weight_total),
        even_weights=is_even(weight),
        groups=0 if groups is None else int(groups.max()) + 1,
        timed=rows.structure.time is not None,
        imputed=list(rows.features.imputed),
        status=rows.result.status,
        objective=rows.result.objective,
        risk=float(value),
        variance=float(centred.square() @ weight),
        intercept=problem.coordinates.intercept,
        columns=width,
        rank=width if rows.rank is None else rows.rank,
        free=0 if problem.penalty.form() is None else int(problem.shrinkage.free.sum()),
        penalized=penalized,
        tied=has_kink(problem.loss) and _is_tied(problem, score),
    )


def _is_tied(problem: LinearObjective, score: Tensor) -> bool:
    loss, y = problem.loss, problem.y
    y = (loss.get_buffer("code")[y] if score.ndim == 2 else y.unsqueeze(1)).T
    score, binary = score.reshape(y.shape[1], -1).T, binary_part(loss)
    unit = binary.score_units(y[0], problem.weight)[1]
    on_kink = ((y - score).abs() <= 1e-6 * unit).sum(1)
    # In a binary problem that the hinge separates, any larger multiple fits as well.
    costless = (binary(score, y) * ((y != 0) | (loss is binary))).amax(1) <= 1e-6 * unit
    return bool(costless.any() or on_kink.max() > max(3 * problem.design.width, 0.1 * y.shape[1]))


def _root_of(
    kind: str, problem: LinearObjective, score: Tensor, rows: TrainingRows, hypothesis: FeatureMap,
    draws: int,
) -> Tensor:  # fmt: skip
    inner, back = reconditioned(problem)
    if kind == "reliability":

        def to_terms(directions: Tensor) -> Tensor:
            return hypothesis.coefficients(problem.coordinates.lift(back(directions)))

        return reliability(inner, score, _group_codes(rows), to_terms)
    if kind == "bootstrap":
        theta = problem.coordinates.lower(hypothesis.theta.detach()) if inner is problem else None
        inner = replace(inner, conditioned=True)
        root = bootstrap_root(inner, theta, _group_codes(rows), draws, rows.task.seed)
    elif kind == "sandwich":
        root = sandwich_root(inner, score, _group_codes(rows))
    elif kind == "HC3":
        root = sandwich_root(inner, score, jackknife=True)
    else:
        root = inverse_root(inner, score, expected=kind == "expected")
        root = root / math.sqrt(len(score)) if kind == "expected" else root
    return problem.coordinates.lift(back(root.flatten(1))).unflatten(1, root.shape[1:])
