"""What is known of a fit's training rows, and which errors they make valid."""

import math
from dataclasses import dataclass

from predlearn.losses import ClassLoss, Loss

KINDS = ("classical", "expected", "HC3", "sandwich", "HAC", "bootstrap")
#: The kinds that assume no model of the noise, and allow for few rows behind a coefficient.
ROBUST = ("HC3", "sandwich", "HAC", "bootstrap")
#: A panel with fewer distinct times shows nothing of the dependence between its groups.
_SHORT_PANEL = 8


@dataclass(frozen=True)
class Facts:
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
    #: Whether the residuals of least squares clearly vary in size with a column.
    unequal_noise: bool

    @property
    def mean_weight(self) -> float:
        """The weight of a typical row, in the user's units."""
        return self.weight_total / self.rows


def is_gaussian(loss: Loss) -> bool:
    """Whether the loss is the squared error of a number."""
    return loss.quadratic and not isinstance(loss, ClassLoss)


def has_kink(loss: Loss) -> bool:
    """Whether the loss is declared not to be smooth."""
    return loss.binary_loss.smooth is False


def valid_kinds(facts: Facts, loss: Loss) -> list[str]:
    """The covariance for this loss and these rows, then what a stored model may make do with."""
    if has_kink(loss):
        return ["bootstrap"]
    # A likelihood without a noise level has no place for precisions.
    modelled = is_gaussian(loss) or (loss.likelihood and facts.even_weights)
    kinds = ["sandwich"]
    if modelled and not facts.groups:
        kinds = ["HC3"] * is_gaussian(loss) + ["classical"]
    return ["HAC"] * (facts.timed and not _is_short_panel(facts)) + kinds


def default_kind(facts: Facts, loss: Loss) -> str:
    """The covariance that is valid for this loss and these rows."""
    return valid_kinds(facts, loss)[0]


def posterior_kind(facts: Facts, loss: Loss) -> str:
    """The inverse Hessian, unless the rows contradict the likelihood that makes it a covariance."""
    if is_gaussian(loss):
        return "HC3" if facts.unequal_noise else "curvature"
    return "curvature" if facts.even_weights else "sandwich"


def posterior_scale(facts: Facts, loss: Loss) -> float:
    """The factor from the objective's inverse Hessian to the covariance of the posterior."""
    return (
        2 * facts.objective / max(1, facts.rows - facts.free)
        if is_gaussian(loss)
        else 1 / facts.rows
    )


def follows_groups(facts: Facts, kind: str) -> bool:
    """Whether this kind of covariance allows for the fit's groups."""
    # One group over time is a single series.
    return kind in ("sandwich", "HAC", "bootstrap") and facts.groups > follows_time(facts, kind)


def follows_time(facts: Facts, kind: str) -> bool:
    """Whether it allows for the fit's times."""
    return bool(facts.times) and (
        kind == "HAC" or (kind == "bootstrap" and not _is_short_panel(facts))
    )


def _is_short_panel(facts: Facts) -> bool:
    return facts.groups > 1 and 0 < facts.times < _SHORT_PANEL


def residual_freedom(facts: Facts, loss: Loss) -> float:
    """Rows less parameters; NaN under a penalty."""
    equations = loss.binary_loss.free_outputs
    return math.nan if facts.penalized else facts.rows - facts.rank * equations


def shortfall(facts: Facts, loss: Loss) -> str | None:
    """Why the fit is no minimizer that errors or a posterior could be centred on, if so."""
    if facts.status == "separation":
        return (
            "the rows show separation, so some coefficients have no finite value. Add a "
            "penalty, such as {'ridge': 'cv'}, and use posterior()"
        )
    if loss.binary_loss.convex is False:
        return "the loss is not convex, so the fit may be one of many. Use a convex loss"
    if facts.status not in ("optimal", "stationary"):
        return (
            f"the fit is {facts.status}, not a certified minimum. Fit with solver='auto'; a loss "
            "of your own must be smooth, or declare its slopes"
        )
    if facts.imputed:
        return (
            f"gaps were imputed in {', '.join(map(repr, facts.imputed[:5]))}, which falsifies "
            'errors. Fit with missing="drop"'
        )
    if not facts.penalized and (facts.rank < facts.columns or facts.rows <= facts.rank):
        return (
            "there are too few rows for the terms. Use a penalty with posterior(), or "
            "selection.split_inference"
        )
    return None


def objection(facts: Facts, loss: Loss, selected: bool) -> str | None:
    """Why no standard error or p-value is valid, and what to do instead; None if they are."""
    if selected:
        return "the columns were selected on these rows. Use selection.split_inference"
    if facts.penalized:
        return (
            "a penalty biases the coefficients. Fit without one; or use posterior() after ridge, "
            "and selection.split_inference after lasso"
        )
    if (reason := shortfall(facts, loss)) is not None:
        return reason
    if facts.groups == 1 and not facts.times:
        return "all rows are in one group. Fit without groups if the rows are independent"
    if facts.tied:
        return (
            "too many rows lie exactly on the loss's kink, or beyond its reach, for the bootstrap "
            "to hold. Use a smooth loss, such as huber or logistic"
        )
    return None
