"""Choosing the columns in which a linear problem has one answer and is cheap to solve."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from predlearn.data.features import Features
from predlearn.errors import InputError
from predlearn.hypotheses import FeatureMap, Task
from predlearn.limits import check_entries
from predlearn.linalg import factors
from predlearn.linalg.design import MAX_GRAM, Design
from predlearn.linalg.extended import Pair
from predlearn.linalg.moments import EPSILON
from predlearn.linalg.products import product
from predlearn.linalg.sparse import Matrix, Sparse
from predlearn.linalg.standardized import standardized
from predlearn.linalg.threads import threads_for
from predlearn.linear.problem import Coordinates, LinearProblem, RowBasis, shrinkage_of
from predlearn.penalties import Form, Sum

#: Entries up to which a sparse design may be treated as a dense one, for the sake of its digits.
_AS_DENSE = 2**22


def full_problem(
    hypothesis: FeatureMap, expanded: Matrix, task: Task, penalty: Sum
) -> LinearProblem:
    """The problem on the intercept and those columns of ``expanded`` (n, m) not yet aliased."""
    device = expanded.device
    columns = _with_intercept(~hypothesis.aliased, hypothesis.intercept, device).nonzero()[:, 0]
    center, scale = hypothesis.center.to(device), hypothesis.scale.to(device)
    design = standardized(expanded, center, scale, columns)
    unit = _with_intercept(hypothesis.unit, 0.0, device)
    coordinates = Coordinates(len(unit), columns, unit[columns], hypothesis.intercept)
    loss = task.loss if device.type == "cpu" else copy.deepcopy(task.loss).to(device)
    y, weight = task.y.to(device), task.weight.to(device)
    return LinearProblem(design, y, weight, loss, penalty, coordinates)


def _with_intercept(values: Tensor, first: float, device: torch.device) -> Tensor:
    return torch.cat([values.new_full((1,), first), values]).to(device)


def reduced_problem(
    hypothesis: FeatureMap, expanded: Matrix, features: Features, task: Task, penalty: Sum
) -> LinearProblem:
    """The problem on ``expanded`` (n, m), less the columns that depend on earlier ones."""
    whole, device = full_problem(hypothesis, expanded, task, penalty), expanded.device
    design, weight, coordinates = whole.design, whole.weight, whole.coordinates
    size, columns, intercept = coordinates.size, coordinates.columns, coordinates.intercept
    form = _structure(penalty)
    free = shrinkage_of(form, coordinates).free.nonzero()[:, 0]
    noise = _with_intercept(hypothesis.rounding(features), 0.0, device)[columns]
    plain = isinstance(form.quadratic, float) and not form.kinked
    features_per_row = (design.width - intercept) / design.rows
    conditioned = len(free) <= 1
    too_large = design.is_sparse and design.rows * design.width > _AS_DENSE
    if design.is_sparse and len(free) > (min(MAX_GRAM, design.rows) if too_large else _AS_DENSE):
        raise InputError(
            f"{len(free):,} sparse columns on {design.rows:,} rows are too many to fit without a "
            f"penalty: at most {min(MAX_GRAM, design.rows):,} can be. Use penalty='ridge', with "
            "a strength or with 'cv'."
        )
    by_rows = plain and not (design.matrix_free and task.penalized)
    if by_rows and features_per_row > (1.5 if task.penalized else 1.0):
        norm = hypothesis.unit if task.penalized else hypothesis.standard
        norm = _with_intercept(norm, 0.0, device)[columns]
        design, basis = _row_space(design, weight, norm, None if task.penalized else noise)
        coordinates = Coordinates(size, columns, 1 - basis.intercept[0], intercept, basis)
    elif not (conditioned := conditioned or factors.is_well_conditioned(design.keep(free), weight)):
        kept = _identified(design, weight, free, noise)
        design, coordinates = design.keep(kept.nonzero()[:, 0]), coordinates.keep(kept)
        columns = coordinates.columns

    def exact_rows(rows: slice) -> Pair:
        x = features.x[rows].flatten(1).double()
        high, low = hypothesis.exact_design(x.dense() if isinstance(x, Sparse) else x)
        return high.to(device)[:, columns], low.to(device)[:, columns]

    affordable = coordinates.basis is None and not (too_large and design.matrix_free)
    exact = exact_rows if affordable else None
    return replace(
        whole, design=design, coordinates=coordinates, exact_rows=exact, conditioned=conditioned
    )


def reconditioned(problem: LinearProblem) -> tuple[LinearProblem, Callable[[Tensor], Tensor]]:
    """The problem with orthonormal unpenalized columns if it needs them, and a map back.

    The map takes parameters (..., p, c) to the original columns.

    A Hessian squares the condition number, so it would hide weak directions from a solver and
    from its certificate. On a fold, columns may also have become dependent.
    """
    design, weight = problem.design, problem.weight
    if problem.conditioned:
        return problem, lambda theta: theta
    is_free = shrinkage_of(_structure(problem.penalty), problem.coordinates).free
    free = is_free.nonzero()[:, 0]
    if len(free) <= 1 or factors.is_well_conditioned(design.keep(free), weight):
        return problem, lambda theta: theta
    kept = _identified(design, weight, free, torch.zeros_like(problem.coordinates.unit))
    columns, free = kept.nonzero()[:, 0], is_free[kept].nonzero()[:, 0]
    if design.is_sparse and factors.is_well_conditioned(design.keep(columns[free]), weight):
        return _without(problem, kept)
    if design.is_sparse:
        subject = "Sparse columns that are nearly dependent and have no penalty need a dense matrix"
        check_entries(subject, design.rows, len(columns))
    dense = design.keep(columns).dense().clone()
    upper = factors.triangular_factor(Design(dense[:, free]), weight)
    upper = upper * upper.diagonal().sign().unsqueeze(1)
    dense[:, free] = torch.linalg.solve_triangular(upper, dense[:, free], upper=True, left=False)

    def to_original(theta: Tensor) -> Tensor:
        own = torch.linalg.solve_triangular(upper, theta[..., free, :], upper=True)
        whole = theta.new_zeros(*theta.shape[:-2], design.width, theta.shape[-1])
        return whole.index_copy_(-2, columns, theta.index_copy(-2, free, own))

    coordinates = problem.coordinates.keep(kept)
    return replace(
        problem.reweighted(weight), design=Design(dense), coordinates=coordinates
    ), to_original


def _without(
    problem: LinearProblem, kept: Tensor
) -> tuple[LinearProblem, Callable[[Tensor], Tensor]]:
    def to_original(theta: Tensor) -> Tensor:
        whole = theta.new_zeros(*theta.shape[:-2], len(kept), theta.shape[-1])
        return whole.index_copy_(-2, kept.nonzero()[:, 0], theta)

    return problem.keep(kept), to_original


def _structure(penalty: Sum) -> Form:
    """A penalty without a form is taken to reach every weight."""
    return penalty.structure() or Form(absolute=1.0)


def _identified(design: Design, weight: Tensor, free: Tensor, noise: Tensor) -> Tensor:
    """A mask of all columns but those among ``free`` that depend on earlier ones."""
    independent = factors.independent_columns(design.keep(free), weight, noise[free])
    return torch.ones_like(noise, dtype=torch.bool).index_copy(0, free, independent)


def _row_space(
    design: Design, weight: Tensor, norm: Tensor, noise: Tensor | None
) -> tuple[Design, RowBasis]:
    """A design of about n columns, and their basis, orthonormal for the weights ``norm * theta``.

    Directions outside the span of the rows change no score, so the minimum of a ridge and the
    solution of least norm both lie inside it. Given ``noise``, dependent directions go as well.
    """
    first, factor = int(norm[0] == 0), (1 / norm).masked_fill_(norm == 0, 0.0)
    quick = _by_inner_products(design, factor, weight) if noise is None else None
    rows, mix, reduced = quick or _by_qr(design, factor, weight, noise)
    mix, reduced = pad(mix, (first, 0)), pad(reduced, (first, 0), value=1.0)
    intercept = torch.zeros_like(mix[:1])
    intercept[0, :first] = 1.0
    return Design(reduced), RowBasis(rows, factor.unsqueeze(1), mix, intercept)


def _by_qr(
    design: Design, factor: Tensor, weight: Tensor, noise: Tensor | None
) -> tuple[Design, Tensor, Tensor]:
    """A ``RowBasis``'s ``rows`` and ``mix``, and the design's rows in it."""
    first = int(factor[0] == 0)
    with threads_for(design.width):
        basis, upper = torch.linalg.qr((design.dense() * factor)[:, first:].T)
        basis = pad(basis, (0, 0, first, 0))
        mix = torch.eye(len(upper), dtype=upper.dtype, device=upper.device)
        if noise is not None:
            _, sizes, vectors = torch.linalg.svd(upper.T * weight.sqrt().unsqueeze(1))
            error = (noise * factor).abs() @ (basis @ vectors.T).abs()
            mix = vectors[sizes > error.clamp_min(design.width * EPSILON * float(sizes[0]))].T
    return Design(basis.T.div_(factor.where(factor != 0, 1.0))), mix, upper.T @ mix


def _by_inner_products(
    design: Design, factor: Tensor, weight: Tensor
) -> tuple[Design, Tensor, Tensor] | None:
    """The same by Cholesky, or None if the basis would not be orthonormal."""
    inner, centred = design.row_gram(factor), bool(factor[0] == 0)
    # Centred rows have a weighted sum of 0, so the heaviest adds nothing to their span.
    kept = torch.arange(len(inner), device=inner.device) != (weight.argmax() if centred else -1)
    cholesky = factors.Cholesky.attempt(inner[kept][:, kept])
    if cholesky is None or not cholesky.smallest_eigenvalue() > 1e-3:
        return None
    mix = inner.new_zeros(len(inner), len(inner) - centred)
    mix[kept] = cholesky.whitener().T
    reduced = product(inner, mix)
    if not (reduced.square().sum(1) >= (1 - 1e-10) * inner.diagonal()).all():
        return None
    return design, mix, reduced
