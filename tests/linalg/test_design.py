"""Every kind of design acts as the dense matrix that it stands for."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from predlearn.linalg.design import Design, StandardizedView


def make(kind, rows, random):
    """A design, and its matrix in NumPy."""
    raw = random.normal(size=(rows, 30))
    if kind == "dense":
        return Design(torch.from_numpy(raw)), raw
    center, scale = random.normal(size=30), random.uniform(0.5, 2, 30)
    center += 1e6 * (kind == "far")
    raw = raw * scale + center
    columns = {"few": [0, 3, 7], "no_intercept": range(1, 31, 2)}.get(kind, range(31))
    columns = np.array(columns)
    matrix = np.column_stack([np.ones(rows), (raw - center) / scale])[:, columns]
    design = StandardizedView(*map(torch.from_numpy, (raw, center, scale, columns)))
    if kind == "subsample":
        chosen = random.integers(0, rows, rows)
        return design.subsample(torch.from_numpy(chosen), torch.float64), matrix[chosen]
    return design, matrix


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-11 * (1 + np.abs(expected).max()))


KINDS = ["dense", "view", "far", "few", "no_intercept", "subsample"]
#: One row, a small design, and one of several blocks.
ROWS = [1, 40, 18_000]


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6), outputs=st.sampled_from([1, 3]))
def test_products(kind, rows, seed, outputs):
    random = np.random.default_rng(seed)
    design, matrix = make(kind, rows, random)
    theta, y = random.normal(size=(design.width, outputs)), random.normal(size=(rows, outputs))
    assert (design.rows, design.width) == matrix.shape
    close(design.matvec(torch.from_numpy(theta)), matrix @ theta)
    close(design.rmatvec(torch.from_numpy(y)), matrix.T @ y)

    def squared_loss(score, block):
        error = score - torch.from_numpy(y[block])
        return error.square().sum(), 2 * error

    value, gradient, score = design.value_and_grad(torch.from_numpy(theta), squared_loss)
    close(score, matrix @ theta)
    close(value, np.square(matrix @ theta - y).sum())
    close(gradient, 2 * matrix.T @ (matrix @ theta - y))


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("even", [True, False])
def test_gram_matrices_and_norms(kind, rows, even):
    random = np.random.default_rng(rows)
    design, matrix = make(kind, rows, random)
    weights = np.full((2, rows), 0.3) if even else random.poisson(1.0, (2, rows)) / 2
    weight, y = torch.from_numpy(weights[0]), random.normal(size=(rows, 2))
    grams = np.stack([(matrix.T * own) @ matrix for own in weights])
    close(design.gram(weight), grams[0])
    close(design.grams(torch.from_numpy(weights)), grams)
    gram, right = design.normal_equations(weight, torch.from_numpy(y))
    close(gram, grams[0])
    close(right, (matrix.T * weights[0]) @ y)
    close(design.column_squares(weight), grams[0].diagonal())
    close(design.row_squares, np.square(matrix).sum(1))


@pytest.mark.parametrize("kind", KINDS)
def test_parts(kind):
    design, matrix = make(kind, 5000, np.random.default_rng(0))
    rows, columns = torch.tensor([7, 0, 7, 4999]), torch.tensor([0, 2])
    close(design.take(rows).dense(), matrix[rows])
    close(design.dense(slice(3, None, 100)), matrix[3::100])
    close(torch.cat(design.map_rows(lambda block, _: block)), matrix)
    single = design.subsample(rows, torch.float32).dense()
    np.testing.assert_allclose(single, matrix[rows].astype(np.float32), rtol=1e-6)
    assert single.dtype == torch.float32
    close(design.keep(columns).dense(), matrix[:, columns])
