"""A few far values, such as 9999 among 0 to 10, leave the fit to the other rows as it was."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler

import predlearn as pr
from predlearn.hypotheses import Features
from predlearn.hypotheses.far_values import Bulk, _ordinary

#: The row, column and value of each far entry.
FAR = {
    "one": [(0, 0, 9999.0)],
    "repeated": [(0, 0, -1e9), (1, 0, -1e9), (2, 0, -1e9)],
    "mixed": [(0, 0, 1e3), (1, 0, -1e5), (2, 0, 1e9), (0, 1, 9999.0), (5, 1, -999.0)],
}


def wave(X):
    return np.cos(X[:, 0]) + 0.3 * X[:, 1:2].sum(1)


def rows(far, truth=wave, columns=2):
    random = np.random.default_rng(0)
    X, fresh = random.uniform(0, 10, (2, 300, columns))
    y = truth(X) + 0.1 * random.normal(size=300)
    for row, column, value in FAR[far]:
        X[row, column] = value
    return X, y, fresh


def error(model, fresh, truth=wave):
    return np.sqrt(np.mean((model.predict(fresh) - truth(fresh)) ** 2))


@pytest.mark.parametrize("far", FAR)
@pytest.mark.parametrize("hypothesis", ["spline", {"spline": {"derivative": 1}}, "kernel"], ids=str)
def test_far_values_do_not_flatten_a_smoother(hypothesis, far):
    X, y, fresh = rows(far)
    model = pr.ERM(hypothesis).fit(X, y)
    assert error(model, fresh) < 0.1
    assert model.result_.status == "optimal"
    assert "Far values in 'x0'" in model.result_.notes[0]


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_a_far_value_does_not_flatten_the_spline_of_a_lone_feature(loss):
    X, y, fresh = rows("repeated", columns=1)
    assert error(pr.ERM({"spline": {"knots": 30}}, loss).fit(X, y), fresh) < 0.06


@pytest.mark.parametrize("hypothesis", ["spline", "kernel"])
def test_far_values_do_not_flatten_a_classifier(hypothesis):
    X, y, fresh = rows("mixed")
    model = pr.ERM(hypothesis, "logistic").fit(X, y > 1.5)
    assert model.score(fresh, wave(fresh) > 1.5) > 0.93


def test_a_far_code_keeps_its_own_effect_and_survives_saving(tmp_path):
    X, y, fresh = rows("repeated")
    y[:3] = 5 + 0.3 * X[:3, 1]
    pr.ERM("spline", penalty={"roughness": 1e-5}).fit(X, y).save(tmp_path / "model")
    model = pr.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict([[-1e9, 10], [-1e12, 10]]), 8, atol=0.1)
    assert error(model, fresh) < 0.06
    # Next to the other rows it is still a natural spline, linear beyond them.
    steps = np.diff(model.predict([[x0, 5] for x0 in (-4, -3, -2, -1)]))
    np.testing.assert_allclose(steps, steps[0], atol=1e-9)


@pytest.mark.parametrize("hypothesis", ["mlp", "resnet"])
@pytest.mark.parametrize("recipe", ["plain", {"bins": 0, "members": 1}], ids=str)
def test_far_values_do_not_flatten_a_network(hypothesis, recipe):
    X, y, fresh = rows("mixed")
    assert error(pr.ERM({hypothesis: {"recipe": recipe}}).fit(X, y), fresh) < 0.1


def test_a_far_value_does_not_flatten_the_default_network_on_a_wide_table():
    X, y, fresh = rows("one", columns=150)
    assert error(pr.ERM("resnet").fit(X, y), fresh) < 0.2


def test_a_far_value_does_not_flatten_the_perceptron():
    def step(X):
        return np.tanh(X[:, 0] - X[:, 1])

    X, y, fresh = rows("one", step)
    assert error(pr.ERM("perceptron").fit(X, y), fresh, step) < 0.05


def test_a_polynomial_names_the_far_values_that_it_cannot_set_apart():
    [note] = pr.ERM("polynomial").fit(*rows("one")[:2]).result_.notes
    assert "'x0'" in note and "dominate" in note


def ordinary_columns():
    random = np.random.default_rng(0)
    shape = (300, 10)
    normal, uniform, skewed = (
        random.normal(size=shape),
        random.random(shape),
        random.normal(size=shape),
    )
    parts = [normal, uniform, np.exp(skewed), uniform < 0.02, random.poisson(0.3, shape)]
    return np.hstack([*parts, np.exp(skewed) * (uniform < 0.03), np.exp(skewed) * (uniform < 0.3)])


def test_ordinary_columns_have_no_far_values():
    for X in (ordinary_columns(), pr.datasets.concrete()[0].to_numpy()):
        assert not Bulk.of(Features.of(torch.tensor(X))).has_far.any()


def test_the_kernel_on_ordinary_columns_is_kernel_ridge_on_z_scores():
    X = ordinary_columns()[:, [0, 10, 20, 40, 50, 60]]
    y, z = X[:, 0] * X[:, 1], StandardScaler().fit_transform(X)
    ours = pr.ERM({"kernel": {"intercept": False}}, penalty={"ridge": 1 / 300}).fit(X, y)
    theirs = KernelRidge(1.0, kernel="rbf").fit(z, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(z), atol=1e-6)


def test_a_code_among_zeros_and_ones_is_far_and_weights_count_as_repeats():
    x = torch.tensor([[0.0], [1.0], [9999.0]])
    weight = torch.tensor([60, 40, 2])
    for features in (Features.of(x.repeat_interleave(weight, 0)), Features.of(x, weight)):
        bulk = Bulk.of(features)
        assert (bulk.low, bulk.high) == (0, 1)
        assert float(bulk.scale) == pytest.approx(0.24**0.5)


@pytest.mark.parametrize(("hypothesis", "value"), [("spline", 1e6), ("kernel", 1e3)])
def test_a_far_row_whose_target_follows_it_does_not_decide_the_tuning(hypothesis, value):
    X, y, fresh = rows("one")
    X[0] = 5, value
    y[0] = wave(X)[0]
    assert error(pr.ERM(hypothesis).fit(X, y), fresh) < 0.07


@pytest.mark.parametrize("gaps", [0, 60])
@pytest.mark.parametrize("hypothesis", ["spline", "kernel"])
def test_gaps_are_filled_with_the_mean_of_the_ordinary_values(hypothesis, gaps):
    X, y, fresh = rows("one")
    X[1 : 1 + gaps, 0] = np.nan
    model = pr.ERM(hypothesis).fit(X, y)
    gap, mean = model.predict([[np.nan, 5.0], [np.nanmean(X[1:, 0]), 5.0]])
    assert gap == pytest.approx(mean)
    X[0, 0] = np.nan
    assert error(model, fresh) < 1.1 * error(pr.ERM(hypothesis).fit(X, y), fresh)


@pytest.mark.parametrize("count", [45, 120])
@pytest.mark.parametrize("hypothesis", ["spline", "kernel"])
def test_a_code_in_many_rows_does_not_flatten_a_smoother(hypothesis, count):
    X, y, fresh = rows("one")
    X[:count, 0] = -999
    assert error(pr.ERM(hypothesis).fit(X, y), fresh) < 0.2


@pytest.mark.parametrize("count", [12, 300, 5_000])
def test_the_quick_search_misses_no_column_that_sorting_finds(count):
    random, shape = np.random.default_rng(count), (count, 20)
    kinds = [
        random.normal(size=shape), random.standard_cauchy(shape), random.lognormal(0, 2, shape),
        random.poisson(0.7, shape), random.exponential(size=shape) * (random.random(shape) < 0.15),
    ]  # fmt: skip
    x = np.hstack(kinds)
    x[: 1 + count // 100, ::2] += random.uniform(3, 40, 50)
    features = Features.of(torch.tensor(x), torch.tensor(random.uniform(1, 2, count)))
    expected = [not _ordinary(column, features.weight).all() for column in features.x.T]
    assert 10 < sum(expected) < 90
    assert Bulk.of(features).has_far.tolist() == expected
