"""Generalized linear models and the normal of varying spread, against outside truth."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import predlearn as pr

LOSSES = {1: "poisson", 1.5: "tweedie", 2: "gamma", 3: {"tweedie": {"power": 3}}}


def claims(power, n=400, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"age": random.normal(40, 10, n), "size": random.normal(size=n)})
    X["town"], X["years"] = random.choice(list("abc"), n), random.uniform(0.1, 5, n)
    mean = X["years"] * np.exp(0.02 * X["age"] - 0.4 * X["size"] + 0.5 * (X["town"] == "b") - 1)
    y = {1: random.poisson(mean), 1.5: random.gamma(2 * random.poisson(mean), 0.5)}
    return X, y.get(power, random.gamma(3, mean / 3)), random.uniform(0.5, 2, n)


def dummies(X, **options):
    return pd.get_dummies(X.drop(columns="years"), dtype=float, **options).to_numpy()


@given(st.sampled_from([1, 1.01, 1.5, 1.99, 2, 3]), st.floats(-20, 20), st.floats(1e-6, 1e6))
def test_the_loss_is_half_the_unit_deviance_and_its_derivatives_are_autograds(power, score, target):
    loss = pr.losses.Tweedie(power)
    y = torch.tensor([target, 0.0 if power < 2 else 1.0], dtype=torch.float64)
    scores = torch.full_like(y, score)
    expected = mean_tweedie_deviance(y, scores.exp(), power=power) / 2
    assert float(loss(scores, y).mean()) == pytest.approx(expected, rel=1e-7)
    by_autograd = pr.losses.Loss.derivatives(loss, scores, y)
    for own in (loss.derivatives(scores, y), loss.value_and_slope(scores, y)[1:]):
        torch.testing.assert_close(own, by_autograd[: len(own)], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("power", LOSSES)
def test_coefficients_match_statsmodels(power):
    X, y, weight = claims(power)
    model = pr.ERM(loss=LOSSES[power], offset="log(years)").fit(X, y, weight)
    log = sm.families.links.Log()
    family = sm.families.Tweedie(log, var_power=power) if power > 1 else sm.families.Poisson()
    design = sm.add_constant(dummies(X, drop_first=True))
    peer = sm.GLM(y, design, family, exposure=X["years"], var_weights=weight).fit(tol=1e-13)
    assert model.result_.status == ("optimal" if power <= 2 else "stationary")
    assert model.terms_ == ["age", "size", "town[b]", "town[c]"]
    np.testing.assert_allclose([model.intercept_, *model.coef_], peer.params, rtol=1e-6)
    np.testing.assert_allclose(model.predict(X[X.columns[::-1]]), peer.mu, rtol=1e-6)
    assert 2 * model.risk(X, y, sample_weight=weight) * weight.sum() == pytest.approx(peer.deviance)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_penalized_fits_match_cvxpy(power, penalty):
    X, y, weight = claims(power, 150)
    model = pr.ERM("linear", LOSSES[power], {penalty: 0.02}, offset="log(years)", standardize=False)
    w, b, a = cp.Variable(5), cp.Variable(), 2 - power
    score = dummies(X) @ w + b + np.log(X["years"].to_numpy())
    rising = cp.exp(a * score) / a if a else score
    falling = cp.exp((a - 1) * score) / (a - 1) if power != 1 else score
    size = cp.sum_squares(w) if penalty == "ridge" else cp.norm1(w)
    value = (rising - cp.multiply(y, falling)) @ weight / weight.sum() + 0.02 * size
    cp.Problem(cp.Minimize(value)).solve("CLARABEL")
    assert model.fit(X, y, weight).result_.status == "optimal"
    np.testing.assert_allclose(model.decision_function(X), score.value, atol=2e-4)


def test_scikit_learns_alpha_is_twice_the_ridge_also_on_many_rows():
    X, y, _ = claims(1.5, 30_000)
    x = np.c_[dummies(X), np.random.default_rng(1).normal(size=(len(X), 12))]
    peer = TweedieRegressor(power=1.5, alpha=0.02, solver="newton-cholesky", tol=1e-11).fit(x, y)
    model = pr.ERM("linear", "tweedie", {"ridge": 0.01}, standardize=False).fit(x, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)


def test_a_lasso_path_on_many_heavy_tailed_rows_meets_the_optimality_conditions():
    random = np.random.default_rng(0)
    x = random.standard_t(3, size=(30_000, 14))
    y, grid = random.poisson(np.exp(np.clip(x[:, :4].sum(1) / 4, -3, 3))), np.geomspace(1, 1e-3, 8)
    path = pr.ERM("linear", "poisson", {"lasso": {"grid": grid}}, standardize=False).path(x, y)
    slopes = (np.exp(x @ path.coef.T + path.intercept) - y[:, None]).T @ x / len(y) / grid[:, None]
    assert set(path.status) == {"optimal"} and abs(slopes).max() < 1 + 1e-5
    np.testing.assert_allclose(slopes[path.coef != 0], -np.sign(path.coef[path.coef != 0]), 1e-5)


def test_huge_counts_with_little_noise_are_certified():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 3))
    model = pr.ERM(loss="poisson").fit(x, random.poisson(np.exp(25 + x @ [1, 0, -1])))
    assert model.result_.status == "optimal"
    np.testing.assert_allclose(model.coef_, [1, 0, -1], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e12])
@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_targets_unit_only_moves_the_intercept(power, unit):
    X, y, _ = claims(power)
    plain, scaled = (pr.ERM(loss=LOSSES[power], offset="log(years)") for _ in range(2))
    np.testing.assert_allclose(scaled.fit(X, y * unit).coef_, plain.fit(X, y).coef_, rtol=1e-6)
    assert scaled.result_.status == "optimal"


@pytest.mark.parametrize(
    ("hypothesis", "penalty"),
    [("linear", "lasso"), ("linear", "ridge"), ("linear", "group_lasso"), ("spline", "auto"),
     ("kernel", "auto"), ("polynomial", "ridge"), ("resnet", None), ("perceptron", None)],
)  # fmt: skip
def test_every_hypothesis_learns_rates_and_is_saved(hypothesis, penalty, tmp_path):
    (X, y, _), (new, fresh, _) = claims(1, 300), claims(1, 2000, seed=1)
    model = pr.ERM(hypothesis, "poisson", penalty, offset="log(years)").fit(X, y)
    constant = pr.ERM(loss="poisson", offset="log(years)").fit(X[["years"]], y)
    assert constant.predict(X).sum() == pytest.approx(y.sum())
    assert model.risk(new, fresh) < 0.8 * constant.risk(new, fresh)
    model.save(tmp_path / "model")
    doubled = pr.load(tmp_path / "model").predict(new.assign(years=2 * new["years"]))
    np.testing.assert_allclose(doubled, 2 * model.predict(new))


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("gamma", 0), ("tweedie", -0.5)])
def test_a_target_out_of_range_is_refused_with_its_row(loss, value):
    y = np.array([1, np.nan, 2, value, 3])
    with pytest.warns(pr.DataWarning), pytest.raises(pr.InputError, match=f"{value} at position 3"):
        pr.ERM(loss=loss).fit(np.arange(5.0)[:, None], y)


def test_a_level_without_events_shows_separation():
    X, y, _ = claims(1)
    with pytest.warns(pr.FitWarning, match="separation"):
        pr.ERM(loss="poisson", offset="log(years)").fit(X, y * (X["town"] != "c"))


def test_an_offset_serves_other_losses_too():
    X, y, _ = claims(1)
    design, years = sm.add_constant(dummies(X, drop_first=True)), X["years"].to_numpy()
    logistic = sm.GLM(y > 0, design, sm.families.Binomial(), offset=years / 2).fit()
    model = pr.ERM(loss="logistic", offset="years / 2").fit(X, y > 0)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], logistic.mu, rtol=1e-6)
    by_position = pr.OLS(offset=4).fit(x := np.c_[design[:, 1:], years], y)
    expected = sm.OLS(y - years, design).fit().fittedvalues + years
    np.testing.assert_allclose(by_position.predict(x), expected)


@pytest.mark.parametrize(
    ("offset", "change", "message"),
    [("log(years)", 0.0, "where years = 0"), ("years", np.nan, "where years = nan"),
     ("town", 1.0, "needs numbers"), ("log(yeras)", 1.0, "Did you mean 'years'"),
     (np.ones(400), 1.0, "add those to X")],
)  # fmt: skip
def test_a_bad_offset_is_named(offset, change, message):
    X, y, _ = claims(1)
    X.loc[7, "years"] = change
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(loss="poisson", offset=offset).fit(X, y)


@pytest.mark.parametrize(("rows", "unit"), [(300, 1), (300, 1e6), (300, 1e-6), (40_000, 1e4)])
def test_gaussian_reaches_the_maximum_likelihood(rows, unit):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 6))
    y = 3 + X[:, 0] + np.exp(0.8 * X[:, 1]) * random.standard_t(8, rows)
    model, design = pr.ERM(loss="gaussian").fit(X, y * unit), sm.add_constant(X)

    def negative_log_likelihood(theta):
        return -stats.norm.logpdf(y, design @ theta[:7], np.exp(design @ theta[7:])).mean()

    best = optimize.minimize(negative_log_likelihood, np.zeros(14))
    assert model.result_.status == "stationary"
    assert model.objective_ - np.log(unit) == pytest.approx(best.fun, abs=1e-8)
    np.testing.assert_allclose(model.predict(X) / unit, design @ best.x[:7], atol=2e-3)
