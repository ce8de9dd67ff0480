"""Extended precision and moments, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from predlearn.linalg import extended, moments

numbers = st.floats(1e-30, 1e30) | st.floats(-1e30, -1e-30)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def rational(pair):
    return sum(Fraction(float(part)) for part in pair)


@given(a=numbers, b=numbers)
def test_sums_and_products_of_floats_are_exact(a, b):
    assert rational(extended.exact_sum(tensor(a), tensor(b))) == Fraction(a) + Fraction(b)
    assert rational(extended.exact_product(tensor(a), tensor(b))) == Fraction(a) * Fraction(b)


@given(a=numbers, b=numbers)
def test_pairs_keep_thirty_digits(a, b):
    left, right = (extended.exact_product(tensor(value), tensor(0.1)) for value in (a, b))
    x, y = rational(left), rational(right)
    assert abs(rational(extended.add(left, right)) - (x + y)) <= 1e-30 * (abs(x) + abs(y))
    assert abs(rational(extended.multiply(left, right)) / (x * y) - 1) <= 1e-30
    assert abs(rational(extended.divide(left, tensor(b))) * Fraction(b) / x - 1) <= 1e-30


@given(values=st.lists(numbers, max_size=20))
def test_a_total_survives_cancellation(values):
    terms = values + [-value * (1 + 2**-40) for value in values]
    total = extended.total((tensor(terms), 0 * tensor(terms)), dim=0)
    assert abs(rational(total) - rational(terms)) <= 1e-27 * sum(map(abs, terms))


@given(
    seed=st.integers(0, 10**6),
    offset=st.sampled_from([0, 1e3, 1e9]),
    unit=st.sampled_from([1e-150, 1.0, 1e150]),
    even=st.booleans(),
)
def test_moments_hold_under_offsets_and_extreme_units(seed, offset, unit, even):
    random = np.random.default_rng(seed)
    column = (random.normal(size=16) + offset) * unit
    weight = np.full(16, 1 / 16) if even else random.multinomial(64, [1 / 16] * 16) / 64
    rows = [
        (Fraction(w), Fraction(x) / Fraction(unit)) for w, x in zip(weight, column, strict=True)
    ]
    mean = sum(w * x for w, x in rows)
    deviation = float(sum(w * (x - mean) ** 2 for w, x in rows)) ** 0.5
    found = moments.column_moments(tensor(column)[:, None], tensor(weight))
    assert [float(part) / unit for part in found] == pytest.approx([float(mean), deviation], 1e-12)


def test_a_constant_has_no_deviation_and_a_gap_no_mean():
    matrix = tensor([[0.1, 1.0], [0.1, np.nan], [0.1, 4.0]])
    mean, deviation = moments.column_moments(matrix, tensor([1 / 3] * 3))
    assert deviation[0] == 0 and mean[1].isnan()
    assert moments.present_means(matrix.numpy(), np.array([2.0, 5, 1])).tolist() == [0.1, 2.0]


@given(rows=st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 4)), min_size=1, max_size=9))
def test_a_weighted_median_is_that_of_repeated_rows(rows):
    values, counts = zip(*rows, strict=True)
    median = moments.weighted_median(tensor(values), tensor(counts))
    assert median == np.median(np.repeat(values, counts))
