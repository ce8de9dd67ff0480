"""What every penalty offers to objectives and solvers, and sums of penalties."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.components import Component, drop_inherited_claims
from predlearn.errors import InputError, check_integer, check_number
from predlearn.penalties.forms import Form, Layout, added

Strength = float | str


def checked_grid(grid: Sequence[float] | None) -> list[float] | None:
    """Distinct positive strengths, the largest first."""
    if grid is None:
        return None
    if isinstance(grid, str) or not hasattr(grid, "__len__") or len(grid) == 0:
        raise InputError(f"A grid is a list of strengths, not {grid!r}.")
    return sorted({check_number("Each strength of a grid", s) for s in grid}, reverse=True)


class Penalty(Component, nn.Module):
    """The base of all penalties: ``forward(weights)`` is ``strength * measure(weights)``.

    **A subclass must write** ``measure``. With that alone, Lightning trains the model.

    **It may write** ``form``, to get the exact solvers, and ``bind``, to learn which weight belongs
    to which column. A subclass with a ``measure`` of its own loses its parent's form. Penalties add
    up with ``+``.

    Parameters
    ----------
    strength : float or "cv", default=1.0
        The factor before the penalty, at least 0. With ``"cv"``, a fit chooses it by
        cross-validation.
    grid : sequence of float, optional
        The strengths that ``"cv"`` tries. By default, a range that suits the data.
    folds : int, default=5
        The folds of ``"cv"``.

    Attributes
    ----------
    isotropic : bool, default=False
        Whether its value is the same in every orthonormal basis of the weights, which spares a
        kernel an eigendecomposition.

    Examples
    --------
    The elastic net, solved exactly:

    >>> import predlearn as pr
    >>> class ElasticNet(pr.penalties.Penalty):
    ...     def measure(self, weights):
    ...         return weights.abs().sum() + weights.square().sum() / 2
    ...
    ...     def form(self):
    ...         return pr.penalties.Form(quadratic=self.strength / 2, absolute=self.strength)
    >>> model = pr.ERM(penalty=ElasticNet(2.0)).fit([[-1], [1]], [-5, 5])
    >>> model.coef_.round(4), model.result_.status
    (array([2.]), 'optimal')
    """

    #: Whether its value is the same in every orthonormal basis of the weights.
    isotropic = False
    #: Whether it must be measured on the function, as the weights do not give its value.
    on_function = False
    strength: Any
    grid: list[float] | None
    folds: int
    _template = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        drop_inherited_claims(cls, ["forward", "measure"], ["form", "isotropic", "by_row"])

    def __init__(
        self, strength: Strength = 1.0, *, grid: Sequence[float] | None = None, folds: int = 5
    ) -> None:
        super().__init__()
        tuned = isinstance(strength, str) and strength == "cv"
        name = f"The strength of {type(self).__name__}, unless it is 'cv',"
        vars(self).update(
            strength=strength if tuned else check_number(name, strength, zero=True),
            grid=checked_grid(grid),
            folds=check_integer("folds", folds, least=2),
        )
        if grid is not None and not tuned:
            raise InputError("A grid is searched only if the strength is 'cv'.")

    def measure(self, weights: Tensor) -> Tensor:
        """The penalty at strength 1.

        Parameters
        ----------
        weights : Tensor
            The penalized weights, (m,) or (m, outputs).

        Returns
        -------
        Tensor
            One number.
        """
        raise NotImplementedError

    def forward(self, weights: Tensor) -> Tensor:
        return self._chosen_strength() * self.measure(weights)

    def _chosen_strength(self) -> float:
        if self.strength == "cv":
            raise InputError("A strength of 'cv' is chosen by ERM.fit; here it must be a number.")
        return self.strength

    def of_weights(self, weights: Tensor) -> Tensor:
        """For solvers: its value, as far as the weights give it.

        Parameters
        ----------
        weights : Tensor
            The penalized weights, (m,) or (m, outputs).

        Returns
        -------
        Tensor
            One number, which is 0 for a penalty that must be measured on the function.
        """
        return self(weights)

    def form(self) -> Form | None:
        """The penalty as a sum of squares, absolute values and group norms.

        Returns
        -------
        Form or None
            It must equal ``strength * measure(weights)``. None, the default, leaves the problem to
            Lightning.
        """
        return None

    def bind(self, layout: Layout) -> None:
        """Learn how the weights are arranged. A fit calls this before ``measure`` and ``form``.

        Keep tensors as buffers that are not persistent, so that they move to the training device.

        Parameters
        ----------
        layout : Layout
            What the hypothesis says about its weights.
        """

    def terms(self) -> list["Penalty"]:
        """For solvers: the penalties that add up to this one.

        Returns
        -------
        list of Penalty
            Those whose strength is not 0.
        """
        return [self] if self.strength != 0 else []

    def at(self, strength: float) -> "Penalty":
        """For solvers: this penalty at another strength.

        Parameters
        ----------
        strength : float
            The new strength.

        Returns
        -------
        Penalty
            A shallow copy.
        """
        # A path makes hundreds of these, and a module's own copy and setattr are slow.
        other = object.__new__(type(self))
        vars(other).update(vars(self), strength=strength, _buffers=self._buffers.copy())
        return other

    def arguments(self) -> dict[str, Any]:
        tuning = () if self.strength == "cv" else ("grid", "folds")
        return {name: value for name, value in super().arguments().items() if name not in tuning}

    def __add__(self, other: nn.Module) -> "Sum":
        return Sum([*self.terms(), *terms_of(other)])


class SuppliedPenalty(Penalty):
    """A user's module with ``forward(weights)``."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.requires_grad_(False)

    def measure(self, weights: Tensor) -> Tensor:
        value = self.module(weights)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(
                f"A penalty must give one number, but {type(self.module).__name__} did not."
            )
        return value.reshape(())

    def __repr__(self) -> str:
        return repr(self.module)


class Sum(Penalty):
    """Several penalties added, which is what ``+`` gives.

    Parameters
    ----------
    parts : sequence of Penalty, default=()
        The terms, each with its own strength. With none, there is no penalty.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> both = pr.penalties.Sum([pr.penalties.Ridge(1.0), pr.penalties.Lasso(2.0)])
    >>> both(torch.tensor([3.0, -4.0]))
    tensor(39.)
    """

    parts: list[Penalty]

    def __init__(self, parts: Sequence[Penalty] = ()) -> None:
        super().__init__()
        self._modules.update((str(place), part) for place, part in enumerate(parts))
        vars(self).update(parts=list(parts))

    def terms(self) -> list[Penalty]:
        return self.parts

    def measure(self, weights: Tensor) -> Tensor:
        return sum((term.of_weights(weights) for term in self.terms()), weights.new_zeros(()))

    def bind(self, layout: Layout) -> None:
        for term in self.terms():
            term.bind(layout)

    def form(self) -> Form | None:
        return added([term.form() for term in self.terms()])

    def copy(self) -> "Sum":
        """A sum that ``bind`` can change without changing this one.

        Returns
        -------
        Sum
            A sum of copies of the terms.
        """
        return Sum([_copied(term) for term in self.terms()])

    def is_tuned(self) -> bool:
        """Whether any strength is still to be chosen.

        Returns
        -------
        bool
            True if a term has the strength ``"cv"``.
        """
        return any(term.strength == "cv" for term in self.terms())

    def structure(self) -> Form | None:
        """The form with every strength at 1, which shows what is penalized before any is chosen.

        Returns
        -------
        Form or None
            None if a term has no form, or if several have groups.
        """
        return added([term.at(1.0).form() for term in self.terms()])

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)) or "no penalty"


def _copied(term: Penalty) -> Penalty:
    """A built-in penalty replaces its buffers and changes none in place, so it may share them."""
    built_in = type(term).__module__.startswith("predlearn.") and not term._modules
    return term.at(term.strength) if built_in else copy.deepcopy(term)


def check_forms(penalty: Sum, shape: torch.Size | None) -> None:
    """Refuse a user's ``form`` that differs from its measure, which would be certified wrongly.

    ``shape`` is that of the weights, or None if no exact solver can take them.
    """
    for term in penalty.terms():
        if type(term).form.__module__.startswith("predlearn."):
            continue
        if type(term).of_weights is not Penalty.of_weights:
            raise InputError(
                f"{type(term).__name__} acts on the function, so no form in the weights can be "
                "checked against it. Remove its form, or subclass Penalty."
            )
        if shape is None:
            continue
        trial = term.at(0.3)
        weights = torch.arange(1, shape.numel() + 1, dtype=torch.float64).sin().view(shape)
        form = trial.form() if len(weights) else None
        if form is not None and not form(weights).isclose(trial(weights).double(), rtol=1e-5):
            raise InputError(
                f"The form of {type(term).__name__} does not equal strength * measure(weights). "
                "Its factors must include self.strength."
            )


def terms_of(module: nn.Module) -> list[Penalty]:
    """Copies of the penalties that a module adds up; a plain module is one."""
    module = copy.deepcopy(module)
    return module.terms() if isinstance(module, Penalty) else [SuppliedPenalty(module)]
