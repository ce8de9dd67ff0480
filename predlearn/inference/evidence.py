"""A fit's uncertainty, worked out from its training rows when it is first asked for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from scipy import special
from torch import Tensor

from predlearn.data.features import Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError, check_choice
from predlearn.hypotheses import FeatureMap, Hypothesis, Task
from predlearn.inference.bootstrap import bootstrap_root
from predlearn.inference.covariance import hessian_at, sandwich_root
from predlearn.inference.dependence import Dependence, cosine_count, gradient_sums
from predlearn.inference.facts import (
    ROBUST,
    Facts,
    default_kind,
    follows_groups,
    follows_time,
    has_kink,
    is_gaussian,
    objection,
    posterior_kind,
    posterior_scale,
    shortfall,
)
from predlearn.inference.reliability import profile, reliability
from predlearn.limits import check_entries
from predlearn.linalg.products import is_even
from predlearn.linalg.threads import single_threaded
from predlearn.linear.columns import reconditioned
from predlearn.linear.model import FittedProblem
from predlearn.linear.optimum import rows_on_kink
from predlearn.linear.problem import LinearProblem
from predlearn.losses import Loss
from predlearn.objective import Objective, risk
from predlearn.penalties import Sum
from predlearn.solving import Result

DRAWS = 1000
#: Parameters up to which a saved model holds its default covariance, and every other closed form.
_SAVE_DEFAULT, _SAVE_ALL = 2000, 200
#: Rows that are enough to show unequal noise, and the chance of seeing it where there is none.
_NOISE_ROWS, _NOISE_LEVEL = 4096, 1e-3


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
    #: Whether each weight is taken for a number of identical rows.
    counted: bool = False

    @classmethod
    def of(
        cls, objective: Objective, hypothesis: Hypothesis, weight_total: float, result: Result,
        rank: int | None,
    ) -> "Evidence | None":  # fmt: skip
        """For the ``hypothesis`` that solved ``objective``; None unless it is a ``FeatureMap``."""
        if not isinstance(hypothesis, FeatureMap):
            return None
        seen = (objective.features, objective.task, objective.rows, weight_total, result, rank)
        return cls(hypothesis, objective.loss, objective.penalty, TrainingRows(*seen))

    def facts(self) -> Facts:
        """What summaries need to know of the training rows."""
        if self.known is None:
            with self._problem("A summary") as (problem, score, rows):
                self.known = _facts_of(problem, score, rows, self.hypothesis.has_coefficients)
        return self.known

    def objection(self) -> str | None:
        """Why no standard errors are valid, or None."""
        return objection(self.facts(), self.loss, self.selected)

    def with_weights(self, weights: str) -> "Evidence":
        """The evidence with weights that are ``relative``, or ``counts`` of identical rows."""
        if check_choice("weights", weights, ["relative", "counts"]) == "relative":
            return self
        facts = self.facts()
        if not facts.whole_weights:
            raise InputError("weights='counts' needs a fit whose sample_weight was whole numbers.")
        rows = round(facts.weight_total)
        facts = replace(facts, rows=rows, log_weights=0.0, even_weights=True)
        return replace(self, known=facts, counted=True)

    def has(self, kind: str, draws: int = DRAWS) -> bool:
        """Whether ``root`` can give this, with its reliability if it is robust."""
        if self.training is not None:
            return True
        needed = [kind, f"{kind}.reliability"] if kind in ROBUST else [kind]
        return all(self._key(part, draws) in self.roots for part in needed)

    def root(self, kind: str, draws: int = DRAWS) -> Tensor:
        """A root (1 + terms, c, r) of this kind of covariance of the hypothesis's parameters.

        ``curvature`` is the inverse Hessian of the objective, not yet scaled to a covariance. A
        robust kind also has a ``.reliability`` and a ``.profile``, which say how good it is.
        """
        facts, key = self.facts(), self._key(kind, draws)
        if key not in self.roots and kind.endswith(".profile"):
            freedom = self.root(kind.replace("profile", "reliability"))[..., 1]
            # Where no row matters much, there is nothing for a profile to say.
            if freedom.isinf().all():
                self.roots[key] = torch.zeros(0)
        if key not in self.roots:
            size = self.hypothesis.theta.numel()
            check_entries("The covariance is a matrix", 8 * size, size)
            with self._problem(f"The {kind} covariance") as (problem, score, rows):
                self.roots[key] = self._root_of(kind, problem, score, rows, draws)
        if kind not in ("classical", "expected"):
            return self.roots[key]
        if is_gaussian(self.loss):
            return self.roots[key] * math.sqrt(2 * facts.risk / (facts.rows - facts.rank))
        return self.roots[key] / math.sqrt(facts.rows)

    def to_json(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Plain values and tensors that stand in for the training rows."""
        if self.training is not None:
            # A model must be saved even if its rows have changed, or a covariance is undefined.
            with suppress(InputError):
                for kind in self._worth_keeping():
                    with suppress(InputError):
                        self.root(kind)
                self._complete()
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

    def _key(self, kind: str, draws: int) -> str:
        if kind == "classical" or (kind == "expected" and is_gaussian(self.loss)):
            return "curvature"
        if kind == "expected":
            return "information"
        key = f"bootstrap_{draws}" if kind == "bootstrap" else kind
        return f"counts.{key}" if self.counted and kind != "curvature" else key

    def _worth_keeping(self) -> list[str]:
        facts, size = self.facts(), self.hypothesis.theta.numel()
        if has_kink(self.loss) or shortfall(facts, self.loss) or size > _SAVE_DEFAULT:
            return []
        if self.objection() is not None:
            form = self.penalty.form()
            kinds = ["curvature", posterior_kind(facts, self.loss)]
            return kinds if size <= _SAVE_ALL and form and not form.kinked else []
        others = ["sandwich", "expected", *["HC3"] * (self.loss.outputs == 1)]
        return [default_kind(facts, self.loss), "curvature", *others * (size <= _SAVE_ALL)]

    def _complete(self) -> None:
        """Work out how good the robust covariances are that will be kept."""
        for key in list(self.roots):
            kind = key.removeprefix("counts.").split("_")[0]
            if kind in ROBUST:
                own = self.with_weights("counts" if key.startswith("counts.") else "relative")
                own.root(f"{kind}.reliability")
                if self.loss.outputs == 1 and not has_kink(self.loss):
                    own.root(f"{kind}.profile")

    def _root_of(
        self, name: str, problem: LinearProblem, score: Tensor, rows: TrainingRows, draws: int
    ) -> Tensor:
        (kind, _, part), hypothesis, facts = name.partition("."), self.hypothesis, self.facts()
        inner, back = reconditioned(problem)

        def lift(directions: Tensor) -> Tensor:
            return problem.coordinates.lift(back(directions))

        dependence = self._dependence(kind, inner, score, rows)
        if part == "reliability":
            return reliability(
                inner, score, dependence, kind, lambda steps: hypothesis.coefficients(lift(steps))
            )
        if part == "profile":
            root = profile(inner, score, dependence, kind)
        elif kind == "bootstrap":
            own = problem.coordinates.lower(hypothesis.theta.detach()) if inner is problem else None
            inner = replace(inner, conditioned=True)
            root = bootstrap_root(inner, own, dependence, draws, rows.task.seed)
        elif kind in ROBUST:
            root = sandwich_root(inner, score, dependence, kind, posterior_scale(facts, self.loss))
        else:
            root = hessian_at(inner, score, expected=kind == "expected").inverse_root()
        return lift(root.flatten(1)).unflatten(1, root.shape[1:])

    def _dependence(
        self, kind: str, problem: LinearProblem, score: Tensor, rows: TrainingRows
    ) -> Dependence:
        facts, structure = self.facts(), rows.structure
        groups = _codes(structure.groups) if follows_groups(facts, kind) else None
        counts = (problem.weight * rows.weight_total).round() if self.counted else None
        if not follows_time(facts, kind):
            return Dependence(groups, None, counts)
        times = _codes(structure.time, in_order=True)
        slope = self.loss.value_and_slope(score, problem.y)[1].reshape(len(score), -1)
        return Dependence(groups, times, counts, cosine_count(gradient_sums(problem, slope, times)))

    @contextmanager
    def _problem(self, wanted: str) -> Iterator[tuple[LinearProblem, Tensor, TrainingRows]]:
        rows, hypothesis = self.training, self.hypothesis
        if rows is None:
            raise InputError(
                f"{wanted} needs the training rows, which a saved or pickled model does not hold. "
                "Ask for it before saving, and it is kept; or fit again."
            )
        with single_threaded(), torch.no_grad():
            fit = FittedProblem.of(
                hypothesis, rows.features, rows.task, self.penalty, reduced=False
            )
            if not fit.reproduces(hypothesis, rows.result.objective):
                raise InputError(
                    "The training data or the model's parameters have changed since the fit, and "
                    f"{wanted.lower()} needs them as they were. Fit again."
                )
            yield fit.problem, fit.score, rows


def _codes(values: Any, in_order: bool = False) -> Tensor:
    return torch.from_numpy(pd.factorize(values, sort=in_order)[0])


def _distinct(values: Any) -> int:
    return 0 if values is None else len(pd.unique(values))


def _facts_of(problem: LinearProblem, score: Tensor, rows: TrainingRows, named: bool) -> Facts:
    weight, y, width = problem.weight, problem.y.double(), problem.design.width
    penalized, gaussian = bool(problem.penalty.terms()), is_gaussian(problem.loss)
    intercept = problem.coordinates.intercept or (
        gaussian and named and _spans_constant(problem, rows.features.precision)
    )
    centred, given = y - y @ weight * intercept, weight * rows.weight_total
    # The solver's own value may carry more digits than one from rounded scores.
    value = risk(problem.loss, score, problem.y, weight) if penalized else rows.result.objective
    times = _distinct(rows.structure.time)
    return Facts(
        rows=len(y),
        weight_total=rows.weight_total,
        log_weights=float(weight.log().sum()) + len(y) * math.log(rows.weight_total),
        even_weights=is_even(weight),
        whole_weights=bool(((given - given.round()).abs() <= 1e-12 * given).all()),
        groups=_distinct(rows.structure.groups),
        # Rows of a single time are a cross-section.
        timed=times > 1,
        times=times * (times > 1),
        imputed=list(rows.features.imputed),
        status=rows.result.status,
        objective=rows.result.objective,
        risk=float(value),
        variance=float(centred.square() @ weight),
        intercept=intercept,
        columns=width,
        rank=width if rows.rank is None else rows.rank,
        free=0 if problem.penalty.form() is None else int(problem.shrinkage.free.sum()),
        penalized=penalized,
        tied=has_kink(problem.loss) and _is_tied(problem, score),
        unequal_noise=gaussian and _is_unequal(problem, score),
    )


def _spans_constant(problem: LinearProblem, precision: float) -> bool:
    dense = problem.design.dense()
    dense, ones = dense / dense.norm(dim=0).clamp_min(1e-300), dense.new_ones(len(dense), 1)
    miss = dense @ torch.linalg.lstsq(dense, ones, driver="gelsd").solution - ones
    return bool(miss.abs().max() <= max(1e-10, 10 * precision))


def _is_unequal(problem: LinearProblem, score: Tensor) -> bool:
    """Glejser's test: whether the size of the residuals follows any column, or its size."""
    rows = slice(None, None, 1 + len(score) // _NOISE_ROWS)
    size = (problem.y[rows] - score[rows]).abs() * problem.weight[rows].sqrt()
    dense = problem.design.dense(rows)
    columns, size = torch.cat([dense, dense.abs()], dim=1), size - size.mean()
    columns = columns - columns.mean(0)
    correlation = size @ columns / (size.norm() * columns.norm(dim=0).clamp_min(1e-9))
    bound = -special.ndtri(_NOISE_LEVEL / 2 / max(1, columns.shape[1]))
    return bool((correlation.abs() * math.sqrt(len(size)) > bound).any())


def _is_tied(problem: LinearProblem, score: Tensor) -> bool:
    loss, (target, present) = problem.loss.binary_loss, problem.loss.output_targets(problem.y)
    spread = loss.score_units(target[:, 0], problem.weight)[1]
    # In a binary problem that the hinge separates, any larger multiple fits as well.
    costless = (loss(score.view_as(target), target) * present).amax(0) <= 1e-6 * spread
    most = max(3 * problem.design.width, 0.1 * len(target))
    return bool(costless.any() or rows_on_kink(problem, score).max() > most)
