"""A linear fit as a function on tensors, whose result carries gradients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from predlearn import losses
from predlearn.data.labels import class_indices, learn_classes
from predlearn.differentiable.implicit import attach, differentiable_vjp
from predlearn.differentiable.minimum import Minimum, check_smooth, minimize
from predlearn.errors import InputError, InputTypeError, check_flag, check_keys
from predlearn.linalg.moments import column_moments
from predlearn.linalg.standardized import standardized
from predlearn.linalg.threads import single_threaded
from predlearn.linear.problem import Coordinates, LinearProblem
from predlearn.losses import Loss, MarginLoss
from predlearn.losses.base import check_support
from predlearn.objective import risk
from predlearn.penalties import Form, Penalty, Sum


@dataclass(frozen=True)
class LinearFit:
    """A linear model whose coefficients carry gradients.

    Attributes
    ----------
    coef : Tensor of shape (d,), or (c, d) for several scores
        The coefficients.
    intercept : Tensor of shape () or (c,)
        The intercept.
    loss : Loss
        The loss as fitted: for more than two classes, its multiclass form.
    classes : ndarray or None
        A classifier's labels in order.

    Examples
    --------
    >>> import predlearn as pr
    >>> import torch
    >>> X, y = torch.tensor([[-1.0], [1.0]]), torch.tensor([0.0, 4.0])
    >>> fitted = pr.differentiable.fit(X, y)
    >>> fitted.coef, fitted.intercept
    (tensor([2.]), tensor(2.))
    """

    coef: Tensor
    intercept: Tensor
    loss: Loss
    classes: np.ndarray | None = None

    def scores(self, X: Tensor) -> Tensor:
        """``X @ coef.T + intercept``, under autograd.

        Parameters
        ----------
        X : Tensor of shape (n, d)
            The features.

        Returns
        -------
        Tensor of shape (n,) or (n, c)
            The scores.

        Examples
        --------
        >>> import predlearn as pr
        >>> import torch
        >>> X, y = torch.tensor([[-1.0], [1.0]]), torch.tensor([0.0, 4.0])
        >>> pr.differentiable.fit(X, y).scores(3 * X)
        tensor([-4.,  8.])
        """
        x = _checked("X", X, (None, self.coef.shape[-1]), self.coef.device)
        return x.to(self.coef.dtype) @ self.coef.t() + self.intercept

    def risk(self, X: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """The weighted mean loss, without penalties, under autograd.

        Parameters
        ----------
        X : Tensor of shape (n, d)
            The features.
        y : Tensor of shape (n,)
            The targets or class labels.
        sample_weight : Tensor of shape (n,), default=None
            The rows' relative weights.

        Returns
        -------
        Tensor of shape ()
            The risk.

        Examples
        --------
        >>> import predlearn as pr
        >>> import torch
        >>> X, y = torch.tensor([[-1.0], [1.0]]), torch.tensor([0.0, 4.0])
        >>> pr.differentiable.fit(X, y, penalty={"ridge": 1.0}).risk(X, y)
        tensor(1.)
        """
        score = self.scores(X)
        target = _targets(_checked("y", y, (len(score),), score.device), self.loss, self.classes)
        weight = _weights(sample_weight, score)
        return risk(self.loss, score.double(), target, weight).to(score.dtype)


def fit(
    X: Tensor,
    y: Tensor,
    loss: Any = "squared",
    penalty: Mapping[str, Tensor | float] | None = None,
    *,
    sample_weight: Tensor | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> LinearFit:
    """The linear model that ``ERM`` fits, as a function on tensors under autograd.

    Gradients of any order reach the strengths, ``sample_weight``, ``X`` and a numeric ``y``, also
    through the standardization. They come from the optimality conditions by the implicit
    function theorem, not from the solver's steps. Forward mode and ``torch.func`` do not work.

    Parameters
    ----------
    X : Tensor of shape (n, d)
        The features. The work is done in float64 on their device.
    y : Tensor of shape (n,)
        The targets or class labels.
    loss : str, mapping or nn.Module, default="squared"
        A smooth loss. ``huber`` needs its ``delta``.
    penalty : mapping of str to Tensor or float, default=None
        Strengths for ``ridge`` and ``lasso``, each one number or one for each feature (d,). A
        lasso's are all above 0, or all 0.
    sample_weight : Tensor of shape (n,), default=None
        The rows' relative weights.
    intercept : bool, default=True
        Whether there is an intercept. It is never penalized.
    standardize : bool, default=True
        Whether penalties act on standardized coefficients or on raw ones.

    Returns
    -------
    LinearFit
        In the type of ``X``. A coefficient that the lasso holds at 0 has a gradient of 0; where
        one is just entering or leaving, the derivative is one-sided.

    Examples
    --------
    >>> import predlearn as pr
    >>> import torch
    >>> X, y = torch.tensor([[-1.0], [1.0]]), torch.tensor([0.0, 4.0])
    >>> strength = torch.tensor(1.0, requires_grad=True)
    >>> slope = pr.differentiable.fit(X, y, penalty={"ridge": strength}).coef[0]
    >>> slope.item(), torch.autograd.grad(slope, strength)[0].item()  # 2 / (1 + strength)
    (1.0, -0.5)
    """
    x = _checked("X", X, (None, None), None)
    if 0 in x.shape:
        raise InputError(f"X needs rows and columns, but has the shape {tuple(x.shape)}.")
    labels, weight = _checked("y", y, (len(x),), x.device), _weights(sample_weight, x)
    ridge, lasso = _strengths(penalty, x)
    fitted, classes = _loss(loss, labels[weight > 0])
    table = solve_linear(
        x, _targets(labels, fitted, classes), weight, fitted, ridge, lasso,
        check_flag("intercept", intercept), check_flag("standardize", standardize),
    )  # fmt: skip
    floating = isinstance(X, Tensor) and X.is_floating_point()
    table = table.to(X.dtype if floating else torch.float64).T.squeeze(0)
    return LinearFit(table[..., 1:], table[..., 0], fitted, classes)


def solve_linear(
    x: Tensor, y: Tensor, weight: Tensor, loss: Loss, ridge: Tensor, lasso: Tensor,
    intercept: bool, standardize: bool,
) -> Tensor:  # fmt: skip
    """``fit`` on checked float64 tensors: the intercept and the coefficients (1 + d, c)."""
    weight, first = weight / weight.sum(), int(intercept)
    # Constant coordinates: they only help the solver, so nothing is differentiated through them.
    mean, deviation = column_moments(x.detach(), weight.detach())
    center, scale = mean * first, deviation.masked_fill(deviation == 0, 1.0)
    # Products on the raw columns spare a copy and its gradient, where they cancel few digits.
    far = x.is_inference() or bool((center.abs() > 16 * scale).any())
    x, shift = (x - center, torch.zeros_like(center)) if far else (x, center)
    unit = torch.ones_like(scale) if standardize else 1 / scale
    if standardize and (x.requires_grad or weight.requires_grad):
        z = (x - weight @ x) / scale
        unit = torch.where(deviation == 0, 1.0, weight @ z.square()).sqrt()
    quadratic, absolute = (F.pad(s, (first, 0)) for s in (ridge * unit.square(), lasso * unit))
    inputs = (y, weight, quadratic, absolute)

    def raw(theta: Tensor, origin: Tensor) -> Tensor:
        coef = theta[first:] / scale.unsqueeze(1)
        return torch.cat([(theta[:first].sum(0) - origin @ coef).unsqueeze(0), coef])

    def gradient(theta: Tensor, *inputs: Tensor) -> Tensor:
        x, y, weight, quadratic, absolute = inputs

        def objective(theta: Tensor) -> Tensor:
            table, penalty = raw(theta, shift), quadratic @ theta.square() + absolute @ theta.abs()
            return risk(loss, (x @ table[1:] + table[0]).squeeze(1), y, weight) + penalty.sum()

        return differentiable_vjp(objective, theta, None)

    with torch.inference_mode(False), torch.no_grad(), single_threaded():
        given = (part.detach().clone() for part in inputs)
        problem = linear_problem(loss, intercept, x.detach(), shift, scale, *given)
        minimum = Minimum.at(problem, minimize(problem))
        root = minimum.polished()
    theta = attach(root, gradient, minimum.hessian.solve, x, *inputs)
    return loss.identified(raw(theta, center), bool(problem.penalty.terms()))


class _Given(Penalty):
    """A form whose numbers are known already."""

    def __init__(self, quadratic: Tensor, kinked: bool) -> None:
        super().__init__()
        self.quadratic, self.kinked = quadratic, kinked

    def form(self) -> Form:
        return Form(self.strength * self.quadratic, self.strength * self.kinked)


def linear_problem(
    loss: Loss, intercept: bool, x: Tensor, center: Tensor, scale: Tensor, y: Tensor,
    weight: Tensor, quadratic: Tensor, absolute: Tensor,
) -> LinearProblem:  # fmt: skip
    """The problem on ``(x - center) / scale``, with two strengths (p,) for each parameter."""
    first, kinked = int(intercept), bool(absolute.any())
    # A form has one lasso strength, so each feature's own goes into the unit of its weight.
    unit = absolute[first:] if kinked else torch.ones_like(absolute[first:])
    terms = [_Given(quadratic[first:] / unit.square(), kinked)] if kinked or quadratic.any() else []
    columns = torch.arange(1 - first, len(unit) + 1, device=x.device)
    coordinates = Coordinates(len(unit) + 1, columns, F.pad(unit, (first, 0)), intercept)
    design = standardized(x, center, scale, columns)
    return LinearProblem(design, y, weight, loss, Sum(terms), coordinates)


def _loss(spec: Any, labels: Tensor) -> tuple[Loss, np.ndarray | None]:
    loss = losses.resolve(spec)
    check_smooth(loss)
    if loss.needs_residual_scale:
        raise InputError(
            f"Give {type(loss).__name__} its argument, as in {{'huber': {{'delta': 1.0}}}}: the "
            "default comes from a pilot fit, which has no gradient."
        )
    if not isinstance(loss, MarginLoss):
        return loss.to(labels.device), None
    if labels.requires_grad:
        raise InputError("y requires a gradient, but class labels have none.")
    classes = learn_classes(labels.cpu().numpy())
    return loss.for_classes(len(classes)).to(labels.device), classes


def _targets(y: Tensor, loss: Loss, classes: np.ndarray | None) -> Tensor:
    if classes is None or not isinstance(loss, losses.ClassLoss):
        check_support(loss, y.detach())
        return y
    index = class_indices(y.detach().cpu().numpy(), classes)
    return loss.targets(torch.from_numpy(index).to(y.device))


def _weights(sample_weight: Any, rows: Tensor) -> Tensor:
    if sample_weight is None:
        return rows.new_ones(len(rows), dtype=torch.float64)
    weight = _checked("sample_weight", sample_weight, (len(rows),), rows.device)
    if (weight < 0).any() or not weight.any():
        raise InputError("sample_weight must be at least 0 in every row, and above 0 in some.")
    return weight


def _strengths(penalty: Any, x: Tensor) -> list[Tensor]:
    """The ridge's and the lasso's strength for each feature (d,)."""
    if not isinstance(penalty, Mapping | None):
        raise InputError(f"Here a penalty is {{name: strength}} or None, not {penalty!r}.")
    given, strengths = dict(penalty or {}), []
    check_keys("differentiable penalty", given, ["ridge", "lasso"])
    for name in ("ridge", "lasso"):
        value = given.get(name, 0.0)
        per_feature = isinstance(value, list | tuple) or getattr(value, "shape", None)
        shape = (x.shape[1],) if per_feature else ()
        strength = _checked(f"The strength of {name}", value, shape, x.device)
        if (strength < 0).any():
            raise InputError(f"The strength of {name} must be at least 0.")
        strengths.append(strength.expand(x.shape[1]))
    if strengths[1].any() and not strengths[1].all():
        raise InputError("The strength of lasso must be above 0 for every feature, or for none.")
    return strengths


def _checked(
    name: str, values: Any, shape: tuple[int | None, ...], device: torch.device | None
) -> Tensor:
    """``values`` in float64, if they are finite and have the ``shape``; None is any length."""
    try:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    except (TypeError, ValueError, RuntimeError):
        tensor = None
    if tensor is None or tensor.is_complex() or tensor.layout != torch.strided:
        raise InputTypeError(
            f"{name} must be real numbers, such as a dense tensor, not {values!r:.40}. Text, "
            "gaps and 'cv' are for ERM."
        )
    if tensor.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, tensor.shape, strict=True)
    ):
        axes = ", ".join(str(size or letter) for size, letter in zip(shape, "nd", strict=False))
        raise InputError(
            f"{name} must have the shape ({axes}{',' * (len(shape) == 1)}), not "
            f"{tuple(tensor.shape)}."
        )
    # A finite sum settles it in one pass; only one that overflows needs a closer look.
    if not (tensor.detach().sum().isfinite() or tensor.isfinite().all()):
        raise InputError(f"{name} must be finite, but holds NaN or infinity.")
    return tensor.to(device, torch.float64)
