"""What is known of a fit's training rows, and which errors they make valid."""

import math
from dataclasses import dataclass, replace

from predlearn.errors import InputError
from predlearn.inference.families import variance_power
from predlearn.losses import ClassLoss, Loss

KINDS = ("classical", "expected", "HC3", "sandwich", "HAC", "bootstrap")
#: The kinds that assume no model of the noise, and allow for few rows behind a coefficient.
ROBUST = ("HC3", "sandwich", "HAC", "bootstrap")
#: A panel with fewer distinct times than this is short.
_SHORT_PANEL = 8


@dataclass(frozen=True)
class FitInfo:
    """Plain values, which are saved with a model. Risks are weighted means."""

    rows: int
    #: The sum of the weights as the user gave them, and the sum of their logarithms.
    weight_total: float
    log_weights: float
    even_weights: bool
    #: Whether the weights are whole numbers, and so may be counts.
    whole_weights: bool
    #: The number of groups, or 0.
    groups: int
    timed: bool
    #: The number of distinct times, or 0 if there are none or it is not known.
    times: int
    imputed: list[str]
    status: str
    objective: float
    risk: float
    #: The mean square of the targets about their mean, or without an intercept about 0.
    variance: float
    #: Whether the design spans a constant, as it does with a dummy for every level.
    intercept: bool
    #: The columns that are not aliased, their rank, and how many of them no penalty touches.
    columns: int
    rank: int
    free: int
    penalized: bool
    #: Whether so many rows lie on the loss's kink that the fit has no smooth distribution.
    tied: bool
    #: Whether the residuals clearly contradict the variance of least squares or of a GLM.
    unequal_noise: bool
    #: Of a GLM: the mean squared Pearson residual, and the risk of an intercept beside the offset.
    pearson: float | None = None
    null_risk: float | None = None
    #: Its log-likelihood, if it has one; and the same where the weights are counts.
    loglik: float | None = None
    counted_loglik: float | None = None

    @property
    def mean_weight(self) -> float:
        """The weight of a typical row, in the user's units."""
        return self.weight_total / self.rows

    @property
    def dispersion(self) -> float:
        """The variance of a response of weight 1, over any variance function.

        It is Pearson's estimate, with any penalty as the prior.
        """
        squares = self.objective
        if self.pearson is not None:
            squares = self.pearson + 2 * (self.objective - self.risk)
        return squares * self.weight_total / max(1, self.rows - self.free)

    @property
    def short_panel(self) -> bool:
        """Whether there are groups, and too few times to show the dependence between them."""
        return self.groups > 1 and 0 < self.times < _SHORT_PANEL

    def follows_groups(self, kind: str) -> bool:
        """Whether this kind of covariance allows for the fit's groups."""
        # One group over time is a single series.
        return kind in ("sandwich", "HAC", "bootstrap") and self.groups > self.follows_time(kind)

    def follows_time(self, kind: str) -> bool:
        """Whether it allows for the fit's times."""
        return self.times > 0 and (kind == "HAC" or (kind == "bootstrap" and not self.short_panel))

    def as_counts(self) -> "FitInfo":
        """The same for a table in which each row is repeated as often as its weight says."""
        if not self.whole_weights:
            raise InputError("weights='counts' needs a fit whose sample_weight was whole numbers.")
        rows, loglik = round(self.weight_total), self.counted_loglik
        return replace(self, rows=rows, log_weights=0.0, even_weights=True, loglik=loglik)


def is_gaussian(loss: Loss) -> bool:
    """Whether the loss is the squared error of a number."""
    return loss.quadratic and not isinstance(loss, ClassLoss)


def has_dispersion(loss: Loss) -> bool:
    """Whether it is a likelihood up to a noise level, as are least squares and the GLMs."""
    return is_gaussian(loss) or variance_power(loss) is not None


def is_modelled(loss: Loss) -> bool:
    """Whether it states a distribution of the targets."""
    return loss.likelihood or has_dispersion(loss)


def is_joint(loss: Loss) -> bool:
    """Whether a regressor has several scores, such as a spread whose error rests on the tails."""
    return loss.outputs > 1 and not loss.classifies


def has_kink(loss: Loss) -> bool:
    """Whether the loss is declared not to be smooth."""
    return loss.summand.smooth is False


def valid_kinds(info: FitInfo, loss: Loss) -> list[str]:
    """The default covariance for this loss and these rows, then a stored model's fallbacks."""
    if has_kink(loss):
        return ["bootstrap"]
    # A likelihood without a noise level has no place for precisions.
    modelled = is_gaussian(loss) or (loss.likelihood and info.even_weights and not is_joint(loss))
    kinds = ["sandwich"]
    if modelled and not info.groups:
        kinds = ["HC3"] * is_gaussian(loss) + ["classical"]
    return ["HAC"] * (info.timed and not info.short_panel) + kinds


def posterior_kind(info: FitInfo, loss: Loss) -> str:
    """The inverse Hessian, unless the rows contradict the likelihood that makes it a covariance."""
    if is_gaussian(loss):
        return "HC3" if info.unequal_noise else "curvature"
    if is_joint(loss) or info.unequal_noise:
        return "sandwich"
    return "curvature" if info.even_weights or has_dispersion(loss) else "sandwich"


def classical_scale(info: FitInfo, loss: Loss, estimated: bool = False) -> float:
    """The factor from the objective's inverse Hessian to a covariance, or to a posterior's.

    Poisson's dispersion is 1, unless it is to be ``estimated``.
    """
    if not has_dispersion(loss):
        return 1 / info.rows
    dispersion = 1.0 if variance_power(loss) == 1 and not estimated else info.dispersion
    # The squared loss is a whole deviance, and the others are half of one.
    return (2 if is_gaussian(loss) else 1) * dispersion / info.weight_total


def residual_df(info: FitInfo, loss: Loss) -> float:
    """Rows less parameters; NaN under a penalty."""
    equations = loss.summand.free_outputs
    return math.nan if info.penalized else info.rows - info.rank * equations


def shortfall(info: FitInfo, loss: Loss) -> str | None:
    """Why the fit is no minimizer that errors or a posterior could be centred on, if so."""
    if info.status == "one_class":
        return "a label never varies, so its intercept has no finite value. Leave that label out"
    if info.status == "separation":
        return (
            "the rows show separation, so some coefficients have no finite value. Add a "
            "penalty, such as {'ridge': 'cv'}, and use posterior()"
        )
    # A likelihood has the usual errors at a local maximum, and the Hessian shows if it is one.
    if loss.summand.convex is False and not is_modelled(loss):
        return "the loss is not convex, so the fit may be one of many. Use a convex loss"
    if info.status not in ("optimal", "stationary"):
        return (
            f"the fit is {info.status}, not a certified minimum. Fit with solver='auto'; a loss "
            "of your own must be smooth, or declare its slopes"
        )
    if info.imputed:
        return (
            f"gaps were imputed in {', '.join(map(repr, info.imputed[:5]))}, which falsifies "
            'errors. Fit with missing="drop"'
        )
    if not info.penalized and (info.rank < info.columns or info.rows <= info.rank):
        return (
            "there are too few rows for the terms. Use a penalty with posterior(), or "
            "selection.split_inference"
        )
    return None


def objection(info: FitInfo, loss: Loss, selected: bool) -> str | None:
    """Why no standard error or p-value is valid, and what to do instead; None if they are."""
    if selected:
        return "the columns were selected on these rows. Use selection.split_inference"
    if info.penalized:
        return (
            "a penalty biases the coefficients. Fit without one; or use posterior() after ridge, "
            "and selection.split_inference after lasso"
        )
    if (reason := shortfall(info, loss)) is not None:
        return reason
    if info.groups == 1 and not info.times:
        return "all rows are in one group. Fit without groups if the rows are independent"
    if info.tied:
        return (
            "too many rows lie exactly on the loss's kink, or beyond its reach, for the bootstrap "
            "to hold. Use a smooth loss, such as huber or logistic"
        )
    return None
