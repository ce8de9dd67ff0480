"""A fit's covariances: computed when they are first asked for, and saved with the model."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from predlearn.data.dummies import dense_features
from predlearn.data.features import Features, SparseColumns
from predlearn.errors import InputError, check_choice
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.inference import fit_info
from predlearn.inference.families import variance_power
from predlearn.inference.fit_info import ROBUST, FitInfo, has_kink, is_gaussian
from predlearn.inference.training_problem import TrainingData, TrainingProblem
from predlearn.limits import check_entries
from predlearn.linalg.threads import single_threaded
from predlearn.linear.model import FittedProblem
from predlearn.losses import Loss
from predlearn.losses.margin import BinaryReduction
from predlearn.objective import risk
from predlearn.penalties import Sum

DRAWS = 1000
#: Parameters up to which a saved model holds its default covariance, and every other closed form.
_SAVE_DEFAULT, _SAVE_ALL = 2000, 200
#: The entries up to which saving a model makes sparse input dense, for those covariances.
_SAVE_DENSE = 2**22


@dataclass
class InferenceCache:
    """What a model that is linear in its parameters keeps for inference. ``Covariances`` fills it.

    The ``training`` rows are never saved or pickled: what can be kept is computed beforehand.
    """

    hypothesis: FeatureMap
    loss: Loss
    penalty: Sum
    training: TrainingData | None = None
    #: Whether the columns were chosen by looking at the training rows.
    selected: bool = False
    info: FitInfo | None = None
    #: Covariance roots and their small-sample corrections, under their names in a model file.
    roots: dict[str, Tensor] = field(default_factory=dict)
    #: What ``by_output`` gives, once it has been asked for.
    parts: list["InferenceCache"] = field(default_factory=list)
    #: Whether it is a part whose share of a formless penalty is unknown; its whole was checked.
    trusted: bool = False

    @property
    def separates(self) -> bool:
        """Whether the fit is as good as separate ones, to each target, label or quantile."""
        return bool(self.loss.output_losses()) and not isinstance(self.loss, BinaryReduction)

    def by_output(self) -> list["InferenceCache"]:
        """The separate fits that this one amounts to; or else this one alone."""
        if not self.separates:
            return [self]
        if not self.parts:
            data = self.training
            fit = None if data is None else self.rebuilt("A summary")
            self.parts = [self._part(place, fit) for place in range(self.loss.outputs)]
        return self.parts

    def _part(self, place: int, fit: FittedProblem | None) -> "InferenceCache":
        whole, own, data = self.hypothesis, slice(place, place + 1), self.training
        theta, low = whole.theta.detach()[:, own], whole.theta_low[:, own]
        hypothesis, share = whole.with_parameters(theta, low, whole.aliased), self.loss.output_share
        penalty = Sum([term.at(term.strength / share) for term in self.penalty.terms()])
        formless = penalty.form() is None
        if data is not None and fit is not None:
            task = data.task
            y = task.loss.output_targets(task.y)[0][:, place].contiguous()
            task = replace(task, loss=task.loss.output_losses()[place], y=y)
            value = risk(task.loss, fit.score[:, place], y, task.weight)
            value = value if formless else value + hypothesis.penalty_value(penalty).detach()
            data = replace(data, task=task, result=replace(data.result, objective=float(value)))
        loss = self.loss.output_losses()[place]
        return InferenceCache(hypothesis, loss, penalty, data, self.selected, trusted=formless)

    def rebuilt(self, purpose: str) -> FittedProblem:
        """The problem that the fit solved, unless its rows are gone or have changed."""
        data, hypothesis = self.training, self.hypothesis
        if data is None:
            raise InputError(
                f"{purpose} needs the training rows, which a saved or pickled model does not hold. "
                "Ask for it before saving, and it is kept; or fit again."
            )
        with single_threaded():
            features = dense_features(data.features, purpose)
            fit = FittedProblem.of(hypothesis, features, data.task, self.penalty, False)
            if not (self.trusted or fit.reproduces(hypothesis, data.result.objective)):
                raise InputError(
                    "The training data or the model's parameters have changed since the fit, "
                    f"and {purpose.lower()} needs them as they were. Fit again."
                )
        return fit

    def to_json(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Plain values and tensors that stand in for the training rows."""
        if self.training is not None and self._saves_covariances(self.training.features):
            # A model must be saved even if its rows have changed, or a covariance is undefined.
            with suppress(InputError):
                for part in self.by_output():
                    Covariances(part).compute_for_saving(self.hypothesis.theta.numel())
        facts = [cache.info and asdict(cache.info) for cache in [self, *self.parts]]
        roots = dict(self.roots)
        for place, part in enumerate(self.parts):
            roots |= {f"{place}.{name}": root for name, root in part.roots.items()}
        return {"facts": facts[0], "parts": facts[1:], "selected": self.selected}, roots

    def _saves_covariances(self, features: Features) -> bool:
        """Saving must not factorize a kernel, nor make a large sparse matrix dense in vain."""
        if self.hypothesis.in_dual_form or isinstance(features.x, Tensor):
            return not self.hypothesis.in_dual_form
        if isinstance(features.columns, SparseColumns):
            return features.x.shape.numel() <= _SAVE_DENSE
        return features.x.shape[1] < _SAVE_DEFAULT

    @classmethod
    def from_json(
        cls, hypothesis: FeatureMap, loss: Loss, penalty: Sum, stored: dict[str, Any],
        roots: dict[str, Tensor],
    ) -> "InferenceCache":  # fmt: skip
        """The inverse of ``to_json``."""
        whole = cls(hypothesis, loss, penalty, None, stored["selected"])
        if hypothesis.in_dual_form:
            return whole
        several = {f"{place}.": facts for place, facts in enumerate(stored.get("parts", []))}
        own = several or {"": stored["facts"]}
        for part, (prefix, facts) in zip(whole.by_output(), own.items(), strict=False):
            part.info = facts and FitInfo(**facts)
            part.roots = {
                n.removeprefix(prefix): r for n, r in roots.items() if n.startswith(prefix)
            }
        return whole

    def __getstate__(self) -> dict[str, Any]:
        self.to_json()
        return {**vars(self), "training": None}

    def __deepcopy__(self, memo: dict) -> "InferenceCache":
        return self


class Covariances:
    """A fit's covariances, under ``weights`` that are ``relative`` or ``counts`` of equal rows.

    It rebuilds the design matrix at most once and then holds it, so make one for each request.
    """

    def __init__(self, cache: InferenceCache, weights: str = "relative") -> None:
        self.cache, self.hypothesis, self.loss = cache, cache.hypothesis, cache.loss
        self.weights = check_choice("weights", weights, ["relative", "counts"])
        self._prefix = "counts." if weights == "counts" else ""
        self._problem: TrainingProblem | None = None
        cache.info = cache.info or self._compute("A summary", TrainingProblem.info)
        self.info = cache.info.as_counts() if weights == "counts" else cache.info
        #: Why no standard errors are valid, or None.
        self.objection = fit_info.objection(self.info, self.loss, cache.selected)

    def has(self, kind: str, draws: int = DRAWS) -> bool:
        """Whether ``root`` can give this kind, with its corrections if it is robust."""
        corrected = kind not in ROBUST or self._available(f"{self._prefix}{kind}.reliability")
        return corrected and self._available(self._key(kind, draws))

    def root(self, kind: str, draws: int = DRAWS) -> Tensor:
        """A root (1 + terms, c, r) of this kind of covariance of the hypothesis's parameters.

        The kind ``curvature`` is the objective's inverse Hessian, not yet scaled to a covariance.
        """
        if kind == "classical" and variance_power(self.loss) is not None:
            # As in every GLM program, which fits by Fisher scoring.
            kind = "expected"
        info, key = self.info, self._key(kind, draws)
        root = self._cached(key, kind, lambda problem: problem.covariance_root(kind, info, draws))
        if kind not in ("classical", "expected"):
            return root
        return root * math.sqrt(fit_info.classical_scale(info, self.loss))

    def coefficient_corrections(self, kind: str) -> Tensor | None:
        """``small_sample.for_coefficients``, if this kind has them."""
        key = f"{self._prefix}{kind}.reliability"
        if kind not in ROBUST or not self._available(key):
            return None
        return self._cached(key, kind, lambda p: p.coefficient_corrections(kind, self.info))

    def prediction_corrections(self, kind: str) -> Tensor | None:
        """``small_sample.for_predictions``, if this kind has them; empty if none are needed."""
        key, terms = f"{self._prefix}{kind}.profile", self.coefficient_corrections(kind)
        if terms is None or not self._available(key):
            return None
        if terms[..., 1].isinf().all():
            return self.cache.roots.setdefault(key, torch.zeros(0))
        return self._cached(key, kind, lambda p: p.prediction_corrections(kind, self.info))

    def compute_for_saving(self, size: int) -> None:
        """Cache the covariances that a model of this many parameters saves, and corrections."""
        for kind in self._kinds_to_save(size):
            with suppress(InputError):
                self.root(kind)
        for key in list(self.cache.roots):
            if (kind := key.removeprefix("counts.").split("_")[0]) in ROBUST:
                own = Covariances(self.cache, "counts") if key.startswith("counts.") else self
                own.coefficient_corrections(kind)
                if (self.loss.outputs == 1 or not self.loss.classifies) and not has_kink(self.loss):
                    own.prediction_corrections(kind)

    def _kinds_to_save(self, size: int) -> list[str]:
        info, loss = self.info, self.loss
        if has_kink(loss) or fit_info.shortfall(info, loss) or size > _SAVE_DEFAULT:
            return []
        if self.objection is not None:
            form = self.cache.penalty.form()
            kinds = ["curvature", fit_info.posterior_kind(info, loss)]
            return kinds if size <= _SAVE_ALL and form and not form.kinked else []
        others = ["sandwich", "expected", *["HC3"] * (loss.outputs == 1)]
        return [fit_info.valid_kinds(info, loss)[0], "curvature", *others * (size <= _SAVE_ALL)]

    def _key(self, kind: str, draws: int) -> str:
        if kind in ROBUST:
            return self._prefix + (f"bootstrap_{draws}" if kind == "bootstrap" else kind)
        return "information" if kind == "expected" and not is_gaussian(self.loss) else "curvature"

    def _available(self, key: str) -> bool:
        return self.cache.training is not None or key in self.cache.roots

    def _cached(self, key: str, kind: str, compute: Callable[[TrainingProblem], Tensor]) -> Tensor:
        if key not in self.cache.roots:
            size = self.hypothesis.theta.numel()
            check_entries("The covariance is a matrix", 8 * size, size)
            self.cache.roots[key] = self._compute(f"The {kind} covariance", compute)
        return self.cache.roots[key]

    def _compute[T](self, purpose: str, compute: Callable[[TrainingProblem], T]) -> T:
        if self._problem is None:
            fit, data = self.cache.rebuilt(purpose), self.cache.training
            assert data is not None
            self._problem = TrainingProblem(self.hypothesis, data, fit, self.weights == "counts")
        with single_threaded(), torch.no_grad():
            return compute(self._problem)


def inference_for(
    hypothesis: Hypothesis, loss: Loss, penalty: Sum, training: TrainingData
) -> InferenceCache | None:
    """What serves a fit's summaries and intervals, if it has any. ``loss`` knows no offset."""
    if isinstance(hypothesis, FeatureMap):
        return InferenceCache(hypothesis, loss, penalty, training)
    return None
