"""Factors solve their systems, and say when they cannot."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from predlearn.linalg import factors
from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky, Pencil

#: Orders on either side of the switch between libraries.
orders, seeds = st.sampled_from([1, 5, 70]), st.integers(0, 10**6)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@settings(max_examples=10)
@given(order=orders, seed=seeds)
def test_cholesky_is_indifferent_to_the_units_of_columns(order, seed):
    rows, right = normal(seed, 3 * order, order), normal(seed + 1, order, 2)
    unit, gram = 10 ** (10 * normal(seed + 2, order, 1)), rows.T @ rows
    factor = Cholesky.attempt(gram * unit * unit.T)
    assert_close(factor.solve(right * unit) * unit, torch.linalg.solve(gram, right))
    whitener = factor.whitener() * unit.T
    assert_close(whitener @ gram @ whitener.T, torch.eye(order).double())


@pytest.mark.parametrize("order", [3, 70])
def test_a_matrix_without_a_factor_is_refused_or_regularized(order):
    matrix = torch.ones(order, order).double() - 1e-9 * torch.eye(order).double()
    assert Cholesky.attempt(matrix) is None
    assert Cholesky.attempt(matrix * torch.nan) is None
    right = matrix[:, :1]
    assert_close(matrix @ Cholesky.nearest(matrix).solve(right), right, atol=1e-5, rtol=0)


@pytest.mark.parametrize("gap", [1e-2, 1e-5])
def test_the_smallest_eigenvalue_shows_collinearity(gap):
    rows = normal(0, 50, 6)
    rows[:, 5] = rows[:, :5].sum(1) + gap * rows[:, 5]
    rows /= rows.norm(dim=0)
    expected = float(torch.linalg.eigvalsh(rows.T @ rows)[0])
    assert Cholesky.attempt(rows.T @ rows).smallest_eigenvalue() == pytest.approx(expected, 0.01)
    assert factors.is_well_conditioned(Design(rows), torch.ones(50).double()) == (gap > 1e-3)


@settings(max_examples=10)
@given(order=orders, seed=seeds, ratio=st.floats(1e-3, 1e3))
def test_the_pencil_and_qr_solve_a_ridge(order, seed, ratio):
    design, right = Design(normal(seed, 3 * order, order)), normal(seed + 1, order, 2)
    weight, ridge = normal(seed + 2, 3 * order).exp(), torch.arange(order).double()
    gram = design.gram(weight)
    expected = torch.linalg.solve(gram + ratio * ridge.diag(), right)
    assert_close(Pencil.of(gram, ridge).solve(right, 1.0, ratio), expected)
    assert_close(Cholesky.by_qr(design, weight, ratio * ridge).solve(right), expected)


@settings(max_examples=10)
@given(seed=seeds, dependent=st.sets(st.integers(1, 7)), count=st.sampled_from([5, 200]))
def test_dependent_columns_are_found_in_order(seed, dependent, count):
    rows, weight = normal(seed, count, 8), normal(seed + 1, count).exp()
    for column in sorted(dependent):
        rows[:, column] = rows[:, :column] @ normal(seed + column, column)
    expected = [column for column in range(8) if column not in dependent][:count]
    mask = factors.independent_columns(Design(rows), weight, torch.zeros(8).double())
    assert mask.nonzero()[:, 0].tolist() == expected
    assert factors.gram_rank(Design(rows), weight) == len(expected)


def test_a_difference_within_the_rounding_of_the_data_is_no_column():
    rows, weight = normal(0, 100, 2), torch.full((100,), 0.01).double()
    rows[:, 1] = rows[:, 0].float()
    for noise, kept in [(0.0, True), (1e-7, False)]:
        mask = factors.independent_columns(Design(rows), weight, rows.new_full((2,), noise))
        assert mask.tolist() == [True, kept]
